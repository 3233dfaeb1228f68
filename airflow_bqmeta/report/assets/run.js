// A task's tab: that run's findings, failures first.

function runSite(data) {
  const byName = new Map(data.tables.map((table) => [table.table, table]));
  return {
    ...data,
    built: data.at,
    stale: data.runs_again,
    endedOf: () => [],
    names: [...byName.keys()],
    has: (name) => byName.has(name),
    statusOf: (name) => byName.get(name).status,
    problemsOf: (name) => data.problems.filter((finding) => finding.table === name),
    open: async (name) => byName.get(name),
  };
}

function runBanner(site) {
  const { summary, waiting, at } = site;
  if (waiting) {
    const tables = plural(new Set(site.problems.map((finding) => finding.table)).size, "table");
    return banner("waiting", `Waiting for ${tables}`, `It began on ${moment(waiting.since, at)}, and gives up on ${moment(waiting.until, at)}. The figures are from its worker's last look.`);
  }
  const judged = `${plural(summary.tables, "table")} checked`;
  const problems = problemBanner(site, [judged]);
  if (problems) return problems;
  if (summary.ok) return banner(site.stale ? "old" : "ok", "Nothing failed", judged);
  return summary.learning ? banner("learning", "Still learning what is normal", judged) : banner("skipped", summary.skipped ? "Nothing failed, but every check was skipped" : "This run judged nothing");
}

// For a table that passed: the checks that have a figure to show.
function telling({ findings }) {
  const charted = findings.filter((finding) => ["freshness", "growth", "load"].includes(finding.check));
  return charted.length ? charted : findings;
}

function runView(site) {
  const troubled = new Set(site.problems.map((finding) => finding.table));
  const others = site.tables.filter((table) => !troubled.has(table.table)).flatMap(telling);
  const unlisted = (site.summary.fail || 0) + (site.summary.unknown || 0) - site.problems.length;
  return [
    site.runs_again && banner("waiting", "This task will run again", "Below is its earlier result. This page updates itself."),
    runBanner(site),
    site.problems.length > 0 && findingCards("problems", site.problems, site),
    unlisted > 0 && h("p.faint", `${plural(unlisted, "more problem")} did not fit in what a task may store. Its log lists them all.`),
    others.length > 0 && [site.problems.length > 0 && h("h2.section", "Other tables"), findingCards("others", others, site)],
    site.left_out > 0 && h("p.faint", `A task stores the charts of its ${plural(site.tables.length, "worst table")}; ${whole(site.left_out)} more were judged.`),
  ];
}
