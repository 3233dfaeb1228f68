// One table's page. It says what `bqmeta explain` says.

const RECENT_LOADS = 14;

const tile = (label, value, note, attributes) =>
  h(attributes ? "a.tile" : "div.tile", attributes || {}, h("span.label", label), h("strong", value), note && h("span.faint", note));

function consoleUrl(name) {
  const [, project, d, t] = name.match(/^(.*)\.([^.]*)\.([^.]*)$/);
  const place = /\*$|YYYY|UNIXTIME/.test(t) ? { page: "dataset" } : { t, page: "table" };
  return `https://console.cloud.google.com/bigquery?${new URLSearchParams({ project, p: project, d, ...place })}`;
}

function tableFacts(table, site) {
  if (!table.last_modified || table.status === "skipped" || table.type === "VIEW") return null;
  const due = table.schedule.next_due;
  return h(
    "div.tiles",
    tile("Rows", whole(table.rows), table.shards && `in ${plural(table.shards, "shard")}`),
    tile("Size", bytes(table.size_bytes)),
    tile("Last written", moment(table.last_modified, site.at), `${between(table.last_modified, site.at)} before this check`),
    due && tile("Next write due by", moment(due, site.at), Date.parse(due) < Date.parse(site.at) && "overdue"),
  );
}

function recentLoads(table) {
  const isInside = ({ value, range }) => range[0] <= value && value <= range[1];
  const mark = (load) => (load.warned ? badge("warn", "Unusual") : badge("fail", "Failed"));
  const verdict = (load) => (load.failed ? mark(load) : h("span.whole", load.range ? (isInside(load) ? "In range" : "Passed") : "Not judged"));
  const span = (range) => (range ? `${whole(range[0])} to ${whole(range[1])}` : "–");
  const rows = loadsOf(table).slice(-RECENT_LOADS).reverse().map((load) => [
    h("span.whole", longDay(load.day)),
    whole(load.value),
    span(load.range),
    span(load.limits),
    [verdict(load), load.inferred && h("span.faint", " (inferred)"), load.note && h("span.faint", ` · ${load.note}`)],
  ]);
  return rows.length > 0 && card("Recent loads", grid(["Day", `>${sentence(table.growth.quantity)}`, ">Usual", ">No error", "Result"], rows));
}

function howJudged(table) {
  const rules = table.rules.map((rule) => [h("code", `${rule.key}: ${rule.value}`), `${rule.rule ? `Rule ${rule.rule}` : "dbt"} (${rule.origin})`]);
  return card(
    "How it is judged",
    h("dl", h("dt", "Loads"), h("dd", table.growth.summary), h("dt", "Schedule"), h("dd", table.schedule.summary)),
    rules.length ? grid(["Setting", "Comes from"], rules) : h("p.faint", "No rule matches this table, so the defaults apply."),
  );
}

function lineageCard({ inputs, writer, reach, has_jobs }, site) {
  const names = (tables) => tables.map((name) => tableName(name, site));
  const line = (total, noun, some) => total > 0 && h("p", `${plural(total, noun)}: `, someOf(some, total));
  const lines = [line(reach.exposure_count, "dbt exposure", exposureLinks(reach.exposures)), line(reach.reader_count, "reader", reach.readers), line(reach.table_count, "table", names(reach.tables))];
  const noWriter = has_jobs ? "No job shows one." : "No jobs were read, so who writes and who reads it is not known.";
  return card(
    "Lineage",
    h(
      "dl",
      h("dt", "Inputs"), h("dd", inputs.length ? joined(names(inputs), ", ") : "None is known."),
      h("dt", "Writer"), h("dd", writer ? joined([whoWords(writer, writer), ...jobOnly(writer)], " · ") : noWriter),
      h("dt", "Reach"), h("dd", lines.some(Boolean) ? lines : "Nothing is known to depend on it."),
    ),
  );
}

const whoWords = (job, { by_hand }) => job.user && `${job.user}${by_hand ? " (by hand)" : ""}`;
const jobOnly = (job) => jobWords({ ...job, user: null }).map(([, words]) => words);

function columnWords({ name, before, after }) {
  return before && after ? `${name} from ${before} to ${after}`.replaceAll(" NULLABLE", "") : `${name} ${after ? "added" : "dropped"}`;
}

// A column that no change fills is left out.
function changesCard({ table, changes }, site) {
  if (!changes?.length) return null;
  const figure = (rows) => rows !== null && whole(rows);
  const columns = [
    ["When", (change) => h("span.whole", !change.is_exact && "by ", moment(change.at, site.at))],
    ["Change", (change) => h("span.whole", sentence(change.change), change.inferred && h("span.faint", " (inferred)"))],
    [">Rows before", (change) => figure(change.rows_before)],
    [">After", (change) => figure(change.rows_after)],
    [">Added", ({ rows_added: rows }) => (rows < 0 ? h("b", `−${whole(-rows)}`) : rows ? `+${whole(rows)}` : figure(rows))],
    ["Columns", ({ columns: all }) => all.length > 0 && someOf(all.slice(0, 5).map(columnWords), all.length)],
    ["Who", (change) => change.job && whoWords(change.job, change)],
    ["Job", ({ job }) => job && jobOnly(job).length > 0 && jobWords({ ...job, user: null })],
  ].filter(([, cell]) => changes.some(cell));
  const rows = changes.map((change) => columns.map(([, cell]) => cell(change)));
  return card("Recent changes", grid(columns.map(([label]) => label), rows), h("p.detail", "To list them all, run ", h("code", `bqmeta log '${table}'`)));
}

async function tableView(text, site) {
  const [named, back] = [site.has(text) ? [text] : site.names.filter((own) => isNameOf(own, text)), h("a.back", { href: "#" }, "← Back")];
  if (named.length !== 1) {
    const similar = named.length ? named : site.names.filter(nameFinder(text));
    const links = similar.length > 0 && ["Similar names: ", someOf(similar.slice(0, 5).map((own) => tableName(own, site)), similar.length)];
    return [back, banner("unknown", named.length ? "Several tables have this name" : "There is no such table here", text, links)];
  }
  const [name] = named;
  const table = await site.open(name).catch((error) => error);
  if (table instanceof Error) return [back, banner("unknown", `The charts of ${name} are not here`, table.message)];
  const problems = site.problemsOf(name);
  const current = [...problems, ...site.endedOf(name)];
  const taken = new Set(current.map((finding) => finding.check));
  const blind = problems.some((finding) => finding.check === "access") || site.statusOf(name) === "old";
  const findings = [...current, ...table.findings.filter((finding) => !taken.has(finding.check))];
  const aged = (status) => (status === "ok" && (site.stale || blind) ? "old" : status);
  const followers = folded(site.problems).find((group) => group.table === name)?.followers || [];
  const [loads, ...others] = [loadChart(table, site.at, { height: 240 }), arrivalChart({ ...table, findings }, site.at), sizeChart(table, site.at)];
  const slices = sliceChart(table, 200);
  return [
    back,
    h("div.heading", h("h1", name), (site.view === "run" ? checkBadge : badge)(aged(site.statusOf(name))), window.top === window && outsideLink("Open in BigQuery", consoleUrl(name))),
    site.stale && site.view === "health" && staleBanner(site),
    card(
      null,
      findings.map((finding) => h("div.verdict", checkBadge(aged(statusOf(finding))), findingBody(finding, site), missChart(finding))),
      followers.length > 0 && followerList(followers, site),
      findingActions(problems, site),
    ),
    tableFacts(table, site),
    slices && card(null, slices),
    loads && card(null, loads),
    h("div.pair", others.map((chart) => chart && card(null, chart))),
    h("div.pair", howJudged(table), site.lineage?.[name] && lineageCard(site.lineage[name], site)),
    recentLoads(table),
    changesCard(table, site),
    recordCard(site, name),
  ];
}
