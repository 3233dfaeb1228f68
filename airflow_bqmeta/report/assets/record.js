// The record: the incidents of the last week, as `bqmeta incidents` lists them.

const uptimeOf = (table) => `${Math.floor(table.uptime * 1000) / 10}%`;

function stateWords({ ending, mute, accepted }) {
  const state = accepted ? "Accepted" : ending === "lapsed" ? "Ended" : ending ? sentence(ending.replace("_", " ")) : "Open";
  return [h("span.whole", state, mute && " (muted)"), [accepted, mute].map((own) => own && h("p.faint", decisionWords(own)))];
}

function recordTotal({ summary, tables }, site) {
  const parts = [
    summary.uptime !== null && `Uptime of ${plural(summary.watched, "table")}: ${uptimeOf(summary)}`,
    `${plural(summary.incidents, "incident")} in ${plural(summary.groups, "group")}`,
    summary.median_seconds_to_end !== null && `median time to a group's end: ${lasting(summary.median_seconds_to_end)}`,
  ];
  const worst = tables.slice(0, 3).map((own) => [tableName(own.table, site), ` (${uptimeOf(own)})`]);
  return [h("p", joined(parts, " · ")), h("p.faint", "Lowest uptime: ", joined(worst, ", "))];
}

// It has a row for each group. With `name`, it lists that table's incidents.
function recordCard(site, name) {
  if (!site.record) return null;
  const { incidents, groups, tables } = site.record;
  const firsts = new Map(incidents.map((incident) => [`${incident.group} ${incident.table}`, incident]));
  const checksOf = ({ group }) => [...new Set(incidents.filter((own) => own.group === group).map((own) => own.check))].join(" and ");
  const rows = name ? incidents.filter((incident) => incident.table === name) : groups.map((group) => ({ ...firsts.get(`${group.group} ${group.tables[0]}`), ...group }));
  const title = "Incidents in the last 7 days";
  if (!rows.length) return card(title, h("p.faint", "No run recorded one."));
  const columns = [
    ["Opened", (row) => h("span.whole", moment(row.opened_at, site.built))],
    !name && ["Table", (row) => [tableName(row.table, site), row.tables.length > 1 && ` and ${whole(row.tables.length - 1)} more`]],
    ["Check", (row) => h("span.whole", name ? row.check : checksOf(row), row.severity === "warn" && " (warning)")],
    ["Lasted", (row) => h("span.whole", lasting(row.duration_seconds))],
    ["State", (row) => stateWords(row.resolved_at ? row : { mute: row.mute })],
    ["What was seen", (row) => h("span.faint", row.cause || row.message.replace(/ \(https:\/\/\S+\)/, ""))],
  ].filter(Boolean);
  const total = name ? h("p.faint", `Uptime: ${uptimeOf(tables.find((own) => own.table === name))}`) : recordTotal(site.record, site);
  return card(title, total, longGrid("record", columns.map(([label]) => label), rows, (row) => columns.map(([, cell]) => cell(row))));
}
