// The list of every table. Its search, filters and order are in the address.

const STATUS_ORDER = Object.keys(STATUSES);
const PATTERN_WORDS = { rolling: "rows come and go", steady: "no regular loads", unknown: "" };
const SCHEDULE_WORDS = { business: "business days", weekdays: "set weekdays", intraday: "many a day", interval: "every few days", none: "no schedule", learning: "" };
const COLUMNS = [
  ["Status", "status", (table) => STATUS_ORDER.indexOf(table.status)],
  ["Table", "name", (table) => table.name],
  [">Rows", "rows", (table) => -(table.rows ?? -1)],
  [">Size", "size", (table) => -(table.size ?? -1)],
  ["Last written", "written", (table) => table.written || ""],
  ["Recent loads"],
  ["Pattern"],
];

function tableCells(table, site) {
  const hasData = table.rows !== null && table.status !== "skipped";
  const pattern = [PATTERN_WORDS[table.pattern] ?? table.pattern, SCHEDULE_WORDS[table.schedule] ?? table.schedule];
  return [
    badge(table.status === "ok" && site.stale ? "old" : table.status),
    [tableName(table.name, site), site.muted.has(table.name) && [" ", badge("muted")]],
    hasData ? whole(table.rows) : "–",
    hasData ? bytes(table.size) : "–",
    hasData ? moment(table.written, site.at) : table.written ? "–" : "gone",
    sparkline(table.spark) || "–",
    h("span.faint", (hasData && pattern.filter(Boolean).join(", ")) || "–"),
  ];
}

function tableList(site) {
  const [results, total] = [h("div"), h("span.faint", { "aria-live": "polite" })];
  const asked = (key) => placeNow().get(key) || "";

  function set(key, value) {
    const place = placeNow();
    value ? place.set(key, value) : place.delete(key);
    replacePlace(place);
    keep({ shown: { ...kept().shown, tables: 0 } });
    refresh();
  }

  function select(key, label, pairs) {
    const options = pairs.map(([value, text]) => h("option", { value, selected: value === asked(key) && "" }, text));
    return h("select", { "aria-label": label, onchange: (event) => set(key, event.target.value) }, options);
  }

  const statuses = STATUS_ORDER.filter((status) => site.counts[status] || status === asked("status")).map((status) => [status, STATUSES[status === "ok" && site.stale ? "old" : status][0]]);
  const controls = [
    h("input", { type: "search", value: asked("search"), placeholder: "Search tables", "aria-label": "Search tables", oninput: (event) => set("search", event.target.value) }),
    select("status", "Status", [["", "Any status"], ["watched", "Watched"], ...statuses]),
    select("dataset", "Dataset", [["", "Any dataset"], ...[...new Set(site.tables.map((table) => table.dataset))].map((name) => [name, name])]),
  ];

  function refresh() {
    const direction = asked("sort").startsWith("-") ? -1 : 1;
    const sorted = COLUMNS.find(([, key]) => key === asked("sort").replace("-", "")) || COLUMNS[0];
    const [status, dataset, order] = [asked("status"), asked("dataset"), sorted[2]];
    const wanted = status === "watched" ? WATCHED : [status];
    const isSought = nameFinder(asked("search"));
    const compare = (a, b) => (a < b ? -1 : +(a > b));
    const found = site.tables
      .filter((table) => (!status || wanted.includes(table.status)) && (!dataset || table.dataset === dataset) && isSought(table.name))
      .sort((a, b) => direction * compare(order(a), order(b)) || compare(a.name, b.name));
    total.textContent = found.length < site.tables.length ? `${whole(found.length)} of ${whole(site.tables.length)}` : whole(found.length);
    if (!found.length) return show(results, h("p.empty", "No table matches."));
    show(results, longGrid("tables", COLUMNS.map(([label]) => label), found, (table) => tableCells(table, site), 50));
    results.querySelector("table").classList.add("list");
    results.querySelectorAll("th").forEach((cell, i) => COLUMNS[i][1] && makeSorter(cell, COLUMNS[i], COLUMNS[i] === sorted && direction));
  }

  function makeSorter(cell, [label, key], direction) {
    const rising = direction > 0 === !label.startsWith(">");
    function onclick() {
      set("sort", direction > 0 ? `-${key}` : key);
      results.querySelector("[aria-sort] button").focus();
    }
    fill(cell, { "aria-sort": direction && (rising ? "ascending" : "descending") }, []);
    show(cell, h("button", { type: "button", onclick }, cell.textContent, direction && (rising ? " ↑" : " ↓")));
  }

  refresh();
  return h("section.card.every-table", h("div.toolbar", h("h2", "Tables ", total), controls), results);
}
