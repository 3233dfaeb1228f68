// The health page: the verdict, coverage, open incidents, mutes, and every table.

const WATCHED = ["ok", "old", "fail", "warn", "accepted"];

function healthSite(data) {
  const tables = data.tables.map(([dataset, table, status, rows, size, written, pattern, schedule, spark, part, source]) => (
    { name: `${dataset}.${table}`, dataset, status, rows, size, written, pattern, schedule, spark, part, source }
  ));
  const byName = new Map(tables.map((table) => [table.name, table]));
  const parts = new Map();
  const ofTable = (findings, name) => {
    const dataset = byName.get(name)?.dataset || name;
    const names = [name, `${dataset}.*`, dataset.replace(/[^.]*$/, "*.*")];
    return findings.filter((finding) => names.includes(finding.table) && finding.check !== "policy");
  };
  return {
    ...data,
    tables,
    muted: new Set(data.problems.filter((finding) => finding.muted).map((finding) => finding.table)),
    names: [...byName.keys()],
    has: (name) => byName.has(name),
    statusOf: (name) => byName.get(name).status,
    problemsOf: (name) => ofTable(data.problems, name),
    endedOf: (name) => ofTable(data.ended, name),
    // A served page takes its time from the server's clock, since the reader's may be wrong.
    now: () => new Date(data.is_live ? Date.parse(data.built) + Date.now() - data.readAt : Math.max(Date.now(), Date.parse(data.built))).toISOString(),
    get stale() {
      return Boolean(data.stopped) || Date.parse(this.now()) - Date.parse(data.at) > data.allowed_seconds * 1000;
    },
    async open(name) {
      const { part, source } = byName.get(name);
      if (part === null) throw new Error(`In a warehouse this large, a healthy table may have no charts. Run: bqmeta explain ${name}`);
      const key = `${source} ${part}`;
      if (!parts.has(key)) parts.set(key, chartsOf(data, source, part).then((text) => (text ? unpack(text) : [])));
      const table = (await parts.get(key).catch((error) => { parts.delete(key); throw error; })).find((own) => own.table === name);
      if (!table) throw new Error("A newer run has replaced its charts. The page will update itself.");
      return table;
    },
  };
}

const stoppedBanner = (site) =>
  banner("warn", `The ${site.is_monitors ? "monitor" : "snapshot task"} has stopped`, `${site.stopped} This page shows its last result, of ${moment(site.at, site.now())}, and no later changes.`);

const staleBanner = (site) =>
  site.stopped ? stoppedBanner(site) : banner(
    "warn",
    `The last snapshot is ${between(site.at, site.now())} old`,
    `This page shows the state on ${moment(site.at, site.now())}, and no later changes. ` +
      (site.is_live || Date.parse(site.built) - Date.parse(site.at) > site.allowed_seconds * 1000 ? "If the monitor should be running, it has stopped." : "Run bqmeta report again."),
  );

// The counts are those of Slack and of the task's log. Gives null if there is no problem.
function problemBanner(site, more = []) {
  const { datasets, tables, warnings, unread, idle_rules, muted, scratch } = site.problem_counts;
  const failing = [datasets && plural(datasets, "dataset"), tables && plural(tables, "table")].filter(Boolean).join(" and ");
  const rest = (...parts) => [...parts, muted && `${whole(muted)} muted`, scratch && `${plural(scratch, "scratch table")} with a warning`, ...more].filter(Boolean).join(" · ");
  const blind = [unread && `${whole(unread)} could not be checked`, idle_rules && `${plural(idle_rules, "rule")} matching no table`];
  const warned = warnings && plural(warnings, "warning");
  if (failing) {
    const causes = folded(site.problems.filter((finding) => !finding.muted && statusOf(finding) === "fail"));
    const areGrouped = site.view === "health"; // a task's own findings have no incidents
    const explained = areGrouped && causes.reduce((sum, cause) => sum + cause.followers.length, 0);
    const verb = (site.stale ? ["was", "were"] : ["is", "are"])[+(datasets + tables > 1)];
    return banner("fail", `${failing} ${verb} failing${explained ? `, from ${plural(datasets + tables - explained, "cause")}` : ""}`, rest(warned, ...blind));
  }
  if (unread || idle_rules) return banner("unknown", "Not everything could be checked", rest(warned, ...blind));
  if (warnings) return banner("warn", `${plural(warnings, "table")} ${warnings > 1 ? "have" : "has"} a warning`, rest());
  if (scratch) return banner("skipped", muted ? "Every open problem is muted, or in a scratch table" : "Only scratch tables have a warning", rest());
  return muted ? banner("muted", "Every open problem is muted", rest()) : null;
}

function verdictBanner(site) {
  const { counts } = site;
  const learning = counts.learning && `${whole(counts.learning)} still learning`;
  const more = [counts.accepted && `${whole(counts.accepted)} accepted`, counts.ok && `${whole(counts.ok)} ${site.stale ? "passed then" : "healthy"}`, learning];
  const problems = problemBanner(site, more);
  if (problems || site.stale || site.notices.length) return problems;
  if (site.problems.length) return banner("accepted", "Every open problem is accepted", "The next run ends their incidents.");
  const unsure = [learning, site.unprotected.length && `${whole(site.unprotected.length)} not protected`].filter(Boolean).join(" · ");
  if (counts.ok) return banner("ok", unsure ? "Nothing is failing" : `${counts.ok > 1 ? "All " : ""}${plural(counts.ok, "watched table")} ${counts.ok > 1 ? "are" : "is"} healthy`, unsure);
  if (learning) return banner("learning", "Still learning what is normal", "Rules with explicit limits apply already. Each table's page says how many more days it needs.");
  return banner("skipped", "No table is being watched", "The snapshots found no table that the policy covers.");
}

function coverage(site) {
  const count = (...statuses) => statuses.reduce((sum, status) => sum + (site.counts[status] || 0), 0);
  const choice = (status) => ({ href: hashOf({ tables: "", status }) });
  const failing = count("fail", "warn");
  return h(
    "div.tiles",
    tile("Watched", whole(count(...WATCHED)), failing ? `${whole(failing)} with a problem` : "with enough history", choice("watched")),
    tile("Not protected", whole(site.unprotected.length), "a fault could go unseen", site.unprotected.length > 0 && { href: "#unprotected" }),
    tile("Learning", whole(count("learning")), "too little history", choice("learning")),
    tile("Unreadable", whole(count("unknown")), "could not be checked", choice("unknown")),
    tile("Skipped", whole(count("skipped")), "such as views", choice("skipped")),
    tile("Excluded", whole(site.excluded), "in watched datasets"),
  );
}

function mutesCard(site) {
  const when = (iso) => (iso ? moment(iso, site.built) : "–");
  const cells = (mute) => [h("code", mute.pattern), mute.only?.join(", ") || "all", mute.reason, mute.by || "–", when(mute.from), when(mute.until), muteActions(mute, site)];
  return card("Mutes", longGrid("mutes", ["Tables", "Checks", "Reason", "By", "From", "Until", ""], site.mutes, cells));
}

function unprotectedCard(site, size) {
  const cells = ({ table, checks, reach, rule }) => [
    tableName(table, site),
    Object.entries(checks).map(([check, why]) => h("p", h("span.check", check), why)),
    reachWords(reach, site) || "–",
    h("code.copy", `- ${rule}`),
  ];
  const help = h("p.faint", "These tables have no freshness or no growth check that could fail. Those with the greatest reach come first. To protect one, add its line to ", h("code", "rules"), ". Each age exceeds the table's longest silence, so shorten it if you can.");
  return card("Not protected", help, longGrid("unprotected", ["Table", "Why", "Reach", "Rule"], site.unprotected, cells, size));
}

function healthView(site) {
  const notices = site.notices.map((text) => banner("unknown", "Part of this page is old or missing", text));
  const incidents = site.problems.length > 0 && [h("h2.section", "Open incidents"), findingCards("problems", site.problems, site)];
  if (!site.at) {
    const help = ["No snapshot has been recorded in the last 100 days. Run ", h("code", "bqmeta snapshot"), " or the monitoring DAG, and this page fills in."];
    const lead = incidents ? banner("unknown", "No snapshot could read a dataset") : banner("learning", "There is no snapshot yet", help);
    return [lead, notices, incidents];
  }
  return [site.stale && staleBanner(site), notices, verdictBanner(site), coverage(site), incidents, site.mutes.length > 0 && mutesCard(site), recordCard(site), site.unprotected.length > 0 && unprotectedCard(site, 5), site.tables.length > 0 && tableList(site)];
}
