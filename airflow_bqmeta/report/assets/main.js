// Opens the page's data, and shows the view that the address asks for.

const CHARTS_WAIT_SECONDS = 3;
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

function setUpTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const airflow = window.frameElement?.ownerDocument.documentElement;
  const follow = () => (root.dataset.theme = (airflow ? airflow.classList.contains("dark") : system.matches) ? "dark" : "light");
  follow();
  system.addEventListener("change", follow);
  if (airflow) new MutationObserver(follow).observe(airflow, { attributeFilter: ["class"] });
  const flip = () => (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark");
  const half = svg("svg.icon", { viewBox: "0 0 16 16" }, svg("path", { d: CIRCLE }), svg("path.solid", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z" }));
  return !airflow && h("button.theme", { type: "button", onclick: flip, "aria-label": "Switch between light and dark" }, half);
}

function topBar(site, place, themeButton) {
  const tab = (label, href, current) => h("a", { href, "aria-current": current && "page" }, label);
  const sources = site.histories?.length > 1 && h("select", { "aria-label": "History", onchange: (event) => chooseHistory(event.target.value, site) }, site.histories.map((name) => h("option", { selected: name === site.history && "" }, name)));
  const when = site.view === "run" ? "Checked" : site.is_monitors ? "Last run" : "Last snapshot";
  return h(
    "div.bar",
    site.home && h("a", { href: site.home }, "← Airflow"),
    h("span.brand", site.title),
    sources || (site.subtitle ? h("span.faint.scope.whole", site.subtitle) : h("span.faint.scope", site.projects?.join(", "))),
    site.view === "health" && site.at && h("nav", tab("Health", "#", !["tables", "table", "storage"].some((key) => place.has(key))), tab("Tables", "#tables", place.has("tables") || place.has("table")), tab("Storage", "#storage", place.has("storage"))),
    h("span.when", site.at && [h("span.faint", `${when} `), moment(site.at, site.built), site.zone && h("span.faint", ` ${zoneName(site.zone, site.at)}`), site.now && h("span.faint", `, ${between(site.at, site.now())} ago`)]),
    themeButton,
  );
}

// The choice is in the address, and so in each link.
function chooseHistory(history, site) {
  goTo(`${host.location.pathname}?${new URLSearchParams({ history })}`, {});
  site.refresh();
}

function viewOf(site, place) {
  if (site.view === "message") return banner(site.status, site.heading, site.text);
  if (place.has("table")) return tableView(place.get("table"), site);
  if (site.view === "run") return runView(site);
  if (place.has("tables")) return [site.stale && staleBanner(site), tableList(site)];
  if (place.has("unprotected")) return [h("a.back", { href: "#" }, "← Back"), site.stale && staleBanner(site), unprotectedCard(site, 50)];
  return place.has("storage") ? storageView(site) : healthView(site);
}

async function main() {
  const themeButton = setUpTheme();
  const [top, view] = ["top", "view"].map((id) => document.getElementById(id));
  let data = await readData(document);
  let site, drawn, trouble;

  function take(newer) {
    data = newer;
    site = Object.assign({ health: healthSite, run: runSite, message: (same) => same }[data.view](data), { refresh });
  }

  async function draw() {
    const mine = (drawn = { stale: site.stale, trouble });
    const place = placeNow();
    const content = await viewOf(site, place);
    if (kept().scroll) await Promise.race([Promise.allSettled(comingCharts), pause(CHARTS_WAIT_SECONDS)]);
    if (mine !== drawn) return;
    show(top, topBar(site, place, themeButton));
    show(view, trouble && banner("unknown", "This page is not up to date", trouble), content);
    view.classList.toggle("unsure", Boolean(trouble));
    restoreView();
  }

  async function refresh() {
    const before = site;
    try {
      const newer = data.is_live && (await newerData(data));
      if (newer && newer.asked === queryNow()) take(newer);
      trouble = null;
    } catch (error) {
      trouble = error.message;
    }
    if (!drawn || site.asked !== before.asked) return draw();
    if (site !== before || site.stale !== drawn.stale || trouble !== drawn.trouble) {
      keepView();
      return draw();
    }
    top.querySelector(".when").replaceWith(topBar(site, placeNow(), null).querySelector(".when"));
  }

  const follow = () => (data.is_live && data.asked !== queryNow() ? refresh() : draw());
  take({ ...data, asked: String(new URLSearchParams(location.search)) });
  followPlace(follow);
  await follow();
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  for (;;) {
    await pause(LOOK_SECONDS[data.view]);
    if (!document.hidden) await refresh();
  }
}

main().catch((error) => show(document.getElementById("view"), banner("unknown", "This page could not be drawn", String(error))));
