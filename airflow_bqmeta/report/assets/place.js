// Where the reader is. The address holds what can be linked to, and the history entry holds the rest.

// In Airflow's frame, the address that people see and copy is Airflow's.
const host = window.frameElement ? parent : window;

// Once the menu's page has loaded, Airflow copies the frame's address over its own.
const isHealth = (address) => address.pathname.endsWith("/health");
if (host !== window && isHealth(location)) history.replaceState(null, "", location.pathname + host.location.search + host.location.hash);

// What Airflow's address asks for. After Back, the frame's own address may be that of another run.
function queryNow() {
  const query = new URL(window.frameElement?.src || location.href).searchParams;
  const chosen = new URLSearchParams(host.location.search);
  for (const key of ["history", "region_id", "region_index"]) chosen.has(key) ? query.set(key, chosen.get(key)) : query.delete(key);
  return String(query);
}

const placeNow = () => new URLSearchParams(host.location.hash.slice(1));
const addressOf = (hash) => host.location.href.split("#")[0] + hash;
const isOurs = () => host === window || host.location.pathname.includes("/plugin/bqmeta");
const hashOf = (place) => `#${String(new URLSearchParams(place)).replace(/=(?=&|$)/g, "")}`;
const tableHref = (name) => hashOf({ table: name });

const kept = () => host.history.state?.bqmeta || {};

let followed = host.location.href;

function goTo(address, state, method = "pushState") {
  host.history[method]({ ...host.history.state, bqmeta: state }, "", address);
  if (address) followed = host.location.href;
}

const keep = (changes, address) => goTo(address, { ...kept(), ...changes }, "replaceState");
const replacePlace = (place) => keep({}, addressOf(hashOf(place)));

const FOCUSABLE = "main :is(a, button, input, select, summary, [tabindex])";
const focusable = () => [...document.querySelectorAll(FOCUSABLE)];

// Until the next view is drawn, the one on the screen belongs to another history entry.
let isLeaving = false;

function keepView() {
  if (isLeaving) return;
  const opened = [...document.querySelectorAll("main details")].map((details) => details.open);
  keep({ scroll: scrollY, focus: focusable().indexOf(document.activeElement), opened });
}

function restoreView() {
  const { scroll = 0, focus = -1, opened = [] } = kept();
  document.querySelectorAll("main details").forEach((details, i) => (details.open = opened[i] ?? details.open));
  focusable()[focus]?.focus({ preventScroll: true });
  scrollTo(0, scroll);
  isLeaving = false;
}

// `draw` is called whenever the place has changed.
function followPlace(draw) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-place]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.matches(".back") && kept().hasEarlier) return host.history.back();
    keepView();
    isLeaving = true;
    goTo(addressOf(link.dataset.place), { hasEarlier: true });
    draw().then(() => document.querySelector("main").focus({ preventScroll: true }));
  });
  const onPop = () => {
    followed = host.location.href;
    isLeaving = true;
    if (isOurs()) draw();
  };
  host.addEventListener("popstate", onPop);
  // Airflow's own changes of the address fire no event.
  setInterval(() => {
    if (host.location.href === followed) return;
    const before = new URL(followed);
    // Its copy of the frame's first address can come after the reader has typed or clicked.
    if (isHealth(host.location) && !isHealth(before)) keep({}, host.location.pathname + before.search + before.hash);
    else onPop();
  }, 200);
  addEventListener("pagehide", (event) => event.persisted || host.removeEventListener("popstate", onPop));
  let timer;
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(keepView, 150);
  });
  host.addEventListener("beforeunload", () => window.frameElement?.isConnected !== false && isOurs() && keepView());
  if (host === window) history.scrollRestoration = "manual";
}
