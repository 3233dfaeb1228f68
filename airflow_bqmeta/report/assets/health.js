// The health page: the verdict, coverage, open incidents, mutes, and every table.

const STATUS_ORDER = Object.keys(STATUSES);
const NO_FILTER = { text: "", status: "", dataset: "", column: 0, direction: 1 };
const SCHEDULE_WORDS = { business: "business days", weekdays: "set weekdays", intraday: "many a day", interval: "every few days", none: "no schedule", learning: "" };

function healthSite(data) {
  const tables = data.tables.map(([dataset, table, status, rows, size, written, pattern, schedule, spark], place) => (
    { name: `${dataset}.${table}`, dataset, status, rows, size, written, pattern, schedule, spark, place }
  ));
  const byName = new Map(tables.map((table) => [table.name, table]));
  const parts = new Map();
  return {
    ...data,
    tables,
    muted: new Set(data.problems.filter((finding) => finding.muted).map((finding) => finding.table)),
    has: (name) => byName.has(name),
    statusOf: (name) => byName.get(name).status,
    problemsOf(name) {
      const { dataset } = byName.get(name);
      const names = [name, `${dataset}.*`, dataset.replace(/[^.]*$/, "*.*")];
      return data.problems.filter((finding) => names.includes(finding.table) && finding.check !== "policy");
    },
    async open(name) {
      const { place, status } = byName.get(name);
      const part = Math.floor(place / data.part_size);
      if (!parts.has(part)) parts.set(part, unpack(document.getElementById(`part-${part}`)));
      return { ...(await parts.get(part))[place % data.part_size], status };
    },
  };
}

const staleBanner = (site) =>
  banner(
    "warn",
    `The last snapshot is ${between(site.at, site.built)} old`,
    `This page shows how things stood on ${moment(site.at, site.built)}, and knows nothing of what came after. If the monitor should be running, it has stopped.`,
  );

function verdictBanner(site) {
  const { counts } = site;
  const loud = site.problems.filter((finding) => !finding.muted);
  const names = (status) => new Set(loud.filter((f) => statusOf(f) === status).map((f) => f.table));
  const tablesIn = (name) => (name.endsWith(".*") && site.tables.filter((table) => `${table.dataset}.*` === name).length) || 1;
  const subjects = (status) => [...names(status)].reduce((sum, name) => sum + tablesIn(name), 0);
  const [failing, blind, warned] = ["fail", "unknown", "warn"].map(subjects);
  const muted = site.problems.length - loud.length;
  const rest = [
    failing && blind && `${whole(blind)} could not be checked`,
    (failing || blind) && warned && plural(warned, "warning"),
    muted && `${whole(muted)} muted`,
    counts.ok && site.problems.length && `${whole(counts.ok)} ${site.stale ? "passed then" : "healthy"}`,
    counts.learning && `${whole(counts.learning)} still learning`,
  ].filter(Boolean).join(" · ");
  if (failing) {
    const causes = folded(loud.filter((finding) => statusOf(finding) === "fail")).length;
    const tense = site.stale ? ["was", "were"] : ["is", "are"];
    return banner("fail", `${plural(failing, "table")} ${tense[+(failing > 1)]} failing${causes < failing ? `, from ${plural(causes, "cause")}` : ""}`, rest);
  }
  if (blind) return banner("unknown", "Not everything could be checked", rest);
  if (warned) return banner("warn", `${plural(warned, "table")} ${warned > 1 ? "have" : "has"} a warning`, rest);
  if (muted) return banner("muted", "Every open problem is muted", rest);
  if (site.stale || site.notices.length) return null;
  if (counts.ok) return banner("ok", counts.learning ? "Nothing is failing" : `${counts.ok > 1 ? "All " : ""}${plural(counts.ok, "watched table")} ${counts.ok > 1 ? "are" : "is"} healthy`, rest);
  if (counts.learning) return banner("learning", "Still learning what is normal", "Rules with explicit limits apply already. Each table's page says how many more days it needs.");
  return banner("skipped", "No table is being watched", "The snapshots found no table that the policy takes in.");
}

function coverage(site) {
  const count = (...statuses) => statuses.reduce((sum, status) => sum + (site.counts[status] || 0), 0);
  const choice = (status) => ({ href: "#tables", onclick: () => (site.filter = { ...NO_FILTER, status }) });
  const failing = count("fail", "warn");
  return h(
    "div.tiles",
    tile("Watched", whole(count("ok", "fail", "warn")), failing ? `${whole(failing)} with a problem` : "fully judged", choice("watched")),
    tile("Learning", whole(count("learning")), "too little history", choice("learning")),
    tile("Unreadable", whole(count("unknown")), "could not be checked", choice("unknown")),
    tile("Skipped", whole(count("skipped")), "views and external tables", choice("skipped")),
    tile("Excluded", whole(site.excluded), "besides whole datasets"),
  );
}

const mutesCard = (site) =>
  card("Mutes", grid(["Tables", "Checks", "Reason", "By", "From", "Until"], site.mutes.map((mute) => [h("code", mute.pattern), mute.only?.join(", ") || "all", mute.reason, mute.by || "–", mute.from ? moment(mute.from, site.built) : "–", moment(mute.until, site.built)])));

const COLUMNS = [
  ["Status", (table) => STATUS_ORDER.indexOf(table.status)],
  ["Table", (table) => table.name],
  ["Recent loads"],
  ["Pattern"],
  ["Last written", (table) => table.written || ""],
  ["Rows", (table) => -(table.rows ?? -1), ".number"],
  ["Size", (table) => -(table.size ?? -1), ".number"],
];

function tableRow(table, site) {
  const hasData = table.written && table.status !== "skipped";
  const pattern = [table.pattern !== "unknown" && table.pattern, SCHEDULE_WORDS[table.schedule] ?? table.schedule];
  return h(
    "tr",
    h("td", badge(table.status === "ok" && site.stale ? "old" : table.status)),
    h("td.wide", tableName(table.name, site), site.muted.has(table.name) && [" ", badge("muted")]),
    h("td", sparkline(table.spark)),
    h("td.faint", (hasData && pattern.filter(Boolean).join(", ")) || "–"),
    h("td", hasData ? moment(table.written, site.at) : table.written ? "–" : "gone"),
    h("td.number", hasData ? whole(table.rows) : "–"),
    h("td.number", hasData ? bytes(table.size) : "–"),
  );
}

function tableList(site) {
  const filter = (site.filter ||= { ...NO_FILTER });
  const [results, total] = [h("div"), h("span.faint", { "aria-live": "polite" })];
  const set = (changes) => { Object.assign(filter, changes); refresh(); };
  const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));
  const select = (key, label, pairs) => h("select", { "aria-label": label, onchange: (event) => set({ [key]: event.target.value }) }, options(pairs));
  const statuses = ["fail", "unknown", "warn", "learning", "ok", "skipped"].map((status) => [status, `${STATUSES[status][0]} (${whole(site.counts[status] || 0)})`]);
  const controls = {
    text: h("input", { type: "search", placeholder: "Search tables", "aria-label": "Search tables", oninput: (event) => set({ text: event.target.value }) }),
    status: select("status", "Status", [["", "Any status"], ["watched", "Watched"], ...statuses]),
    dataset: select("dataset", "Dataset", [["", "Any dataset"], ...[...new Set(site.tables.map((table) => table.dataset))].map((name) => [name, name])]),
  };

  function heading([label, key, kind = ""], column) {
    const sorted = filter.column === column;
    const onclick = () => set({ column, direction: sorted ? -filter.direction : 1 });
    const rising = filter.direction > 0 === !kind;
    return h(`th${kind}`, { "aria-sort": sorted && (rising ? "ascending" : "descending") }, key ? h("button", { type: "button", onclick }, label, sorted && (rising ? " ↑" : " ↓")) : label);
  }

  function refresh() {
    for (const [key, control] of Object.entries(controls)) if (control.value !== filter[key]) control.value = filter[key];
    const words = filter.text.toLowerCase().split(/\s+/);
    const wanted = filter.status === "watched" ? ["ok", "fail", "warn"] : [filter.status];
    const key = COLUMNS[filter.column][1];
    const compare = (a, b) => (a < b ? -1 : +(a > b));
    const found = site.tables
      .filter((table) => (!filter.status || wanted.includes(table.status)) && (!filter.dataset || table.dataset === filter.dataset))
      .filter((table) => words.every((word) => table.name.toLowerCase().includes(word)))
      .sort((a, b) => filter.direction * compare(key(a), key(b)) || compare(a.name, b.name));
    const [body, more] = inPages(found, 50, (table) => tableRow(table, site), h("tbody"));
    total.textContent = found.length < site.tables.length ? `${whole(found.length)} of ${whole(site.tables.length)}` : whole(found.length);
    show(results, found.length ? [h("div.scrolls", h("table.list", h("thead", h("tr", COLUMNS.map(heading))), body)), more] : h("p.empty", "No table matches."));
  }

  refresh();
  return h("section.card.every-table", h("div.toolbar", h("h2", "Tables ", total), Object.values(controls)), results);
}

function healthView(site) {
  const notices = site.notices.map((text) => banner("unknown", "Part of this page is missing", text));
  const incidents = site.problems.length > 0 && [h("h2.section", "Open incidents"), findingCards(site.problems, site)];
  if (!site.at) {
    const help = ["No snapshot has been recorded in the last 100 days. Run ", h("code", "bqmeta snapshot"), " or the monitoring DAG, and this page fills in."];
    const lead = incidents ? banner("unknown", "No snapshot could read a dataset") : banner("learning", "There is no snapshot yet", help);
    return [lead, notices, incidents];
  }
  return [site.stale && staleBanner(site), notices, verdictBanner(site), coverage(site), incidents, site.mutes.length > 0 && mutesCard(site), recordCard(site), site.tables.length > 0 && tableList(site)];
}
