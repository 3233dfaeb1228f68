// The record: the incidents of the last week, as `bqmeta incidents` lists them.

const uptimeOf = (table) => `${Math.floor(table.uptime * 1000) / 10}%`;

function recordRow(incident, site, withName) {
  const state = incident.ending ? sentence(incident.ending.replace("_", " ")) : "Open";
  const table = site.record.byTable.get(incident.table);
  return h(
    "tr",
    h("td", moment(incident.opened_at, site.built)),
    withName && h("td", tableName(incident.table, site)),
    h("td", incident.check, incident.severity === "warn" && " (warning)"),
    h("td", between(incident.opened_at, incident.resolved_at || site.record.summary.until)),
    h("td", state, incident.muted && " (muted)"),
    withName && h("td.number", uptimeOf(table)),
    h("td.wide.faint", incident.message),
  );
}

// With a name, of that table alone.
function recordCard(site, name) {
  if (!site.record) return null;
  site.record.byTable ||= new Map(site.record.tables.map((table) => [table.table, table]));
  const incidents = site.record.incidents.filter((incident) => !name || incident.table === name);
  const title = "Incidents in the last 7 days";
  if (!incidents.length) return card(title, h("p.faint", "No run recorded one."));
  const headings = ["Opened", !name && "Table", "Check", "Lasted", "State", !name && "Uptime", "What was seen"];
  const [body, more] = inPages(incidents, 10, (incident) => recordRow(incident, site, !name), h("tbody"));
  const head = h("thead", h("tr", headings.filter(Boolean).map((text) => h(text === "Uptime" ? "th.number" : "th", text))));
  const uptime = name && h("p.faint", `Uptime: ${uptimeOf(site.record.byTable.get(name))}`);
  return card(title, uptime, h("div.scrolls", h("table.record", head, body)), more);
}
