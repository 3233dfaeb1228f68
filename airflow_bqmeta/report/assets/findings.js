// Findings as cards, with what lies behind them: the job, the recovery statement, the tables that follow.

const isProblem = (finding) => finding.status === "fail" || finding.status === "unknown";
const statusOf = (finding) => (finding.accepted ? "accepted" : finding.status === "fail" && finding.severity === "warn" ? "warn" : finding.status);

function tableName(name, site) {
  const project = site.projects?.length === 1 ? `${site.projects[0]}.` : null;
  const short = project && name.startsWith(project) && name !== `${project}*.*` ? name.slice(project.length) : name;
  const cut = short.lastIndexOf(".") + 1;
  const parts = [h("span.faint", short.slice(0, cut)), h("wbr"), short.slice(cut)];
  return site.has(name) ? h("a.name", { href: tableHref(name) }, parts) : h("span.name", parts);
}

const isMuted = (group) => group.findings.every((finding) => finding.muted);

// Gathers findings by table, and puts a table under the one that leads its group or explains it.
function folded(findings) {
  const groups = new Map();
  for (const finding of findings) {
    if (!groups.has(finding.table)) groups.set(finding.table, { table: finding.table, findings: [], followers: [] });
    groups.get(finding.table).findings.push(finding);
  }
  function sourceOf(group) {
    const problems = group.findings.filter(isProblem);
    const leads = problems.map((finding) => finding.under || (!finding.since && finding.context?.upstream));
    const source = leads.length && leads.every(Boolean) && groups.get(leads[0]);
    return source && isMuted(source) === isMuted(group) ? source : undefined;
  }
  function rootOf(group) {
    const seen = new Set([group]);
    for (let at = group, next; ; at = next) {
      if (!(next = sourceOf(at))) return at;
      if (seen.has(next)) return group; // a loop explains nothing
      seen.add(next);
    }
  }
  const roots = [];
  for (const group of groups.values()) {
    const root = rootOf(group);
    if (root === group) roots.push(group);
    else root.followers.push(group);
  }
  const isOver = (group) => !isProblem(group.findings[0]) || Boolean(group.findings[0].accepted);
  return roots.sort((a, b) => isMuted(a) - isMuted(b) || isOver(a) - isOver(b));
}

const joined = (parts, mark) => parts.filter(Boolean).map((part, i) => [i > 0 && mark, part]);

function jobWords({ id, url, user, dag, task, invocation }) {
  return joined([id && outsideLink(h("code", id), url), user && `run by ${user}`, dag && `DAG ${dag}`, task && `task ${task}`, invocation && `dbt invocation ${invocation}`], " · ");
}

const someOf = (names, total) => [joined(names, ", "), total > names.length && ` and ${whole(total - names.length)} more`];
const exposureLinks = (exposures) => exposures.map(({ name, url }) => outsideLink(name, url));

// As an alert says it. It takes a failure's context, or a table's reach.
function reachWords({ exposure_count, exposures = [], reader_count, view_count = 0, views = [], table_count = 0 }, site) {
  const part = (total, noun, names = []) => total > 0 && [plural(total, noun), names.length > 0 && [" (", someOf(names.slice(0, 3), total), ")"]];
  const parts = [
    part(exposure_count, "dbt exposure", exposureLinks(exposures)),
    part(reader_count, "reader"),
    part(view_count, "view", views.map((name) => tableName(name, site))),
    part(table_count - view_count, view_count ? "other table" : "table"),
  ].filter(Boolean);
  return parts.length > 0 && parts.map((words, i) => [i > 0 && (i < parts.length - 1 ? ", " : " and "), words]);
}

function recoveryStatement({ statement, until }, site) {
  const text = h("pre", { tabindex: 0 }, statement);
  const lapsed = until && Date.parse(until) < Date.parse(site.built || site.at);
  const limit = until ? `, which ${lapsed ? "worked" : "works"} until ${moment(until, site.at)}` : "";
  return h("details.detail", h("summary", h("b", "The recovery statement"), limit), text, h("p.faint", "This copies the last good state into a new table. It has not been run."));
}

const decisionWords = ({ by, reason }) => [by && `by ${by}`, reason && `(${reason})`].filter(Boolean).join(" ");

function findingBody(finding, site) {
  const { job, recovery, upstream, mended } = finding.context || {};
  const reach = reachWords(finding.context || {}, site);
  const message = job?.url && window.top === window ? finding.message.replace(` (${job.url})`, "") : finding.message;
  const since = finding.since && `Open since ${moment(finding.since, site.at)} (${between(finding.since, site.built)})`;
  return h(
    "div.finding",
    h("p", h("span.check", finding.check), message),
    since && h("p.detail", since, finding.recovered && ". The last snapshot looks healthy; the next run will close it."),
    finding.muted?.reason && h("p.detail", h("b", "Muted "), `by ${finding.muted.by} until ${moment(finding.muted.until, site.at)}: ${finding.muted.reason}`),
    finding.accepted && h("p.detail", h("b", "Accepted "), `${decisionWords(finding.acceptance)} on ${moment(finding.accepted, site.at)}. The next run ends its incident.`),
    mended && h("p.detail", h("b", "Needs a rebuild: "), "its source ", tableName(mended, site), " has been repaired."),
    upstream && h("p.detail", h("b", "Because of "), tableName(upstream, site)),
    reach && h("p.detail", h("b", "Reaches "), reach),
    job && h("p.detail", h("b", "Job "), jobWords(job)),
    recovery && recoveryStatement(recovery, site),
  );
}

function followerList(followers, site) {
  const line = (group) => h("li", { title: group.findings[0].message }, tableName(group.table, site), h("span.faint", ` · ${group.findings[0].message}`));
  const areBelow = followers.every((group) => group.findings[0].context?.upstream);
  const [number, isOne] = [plural(followers.length, areBelow ? "table" : "more table"), followers.length === 1];
  const summary = areBelow ? h("summary", h("b", `${number} downstream`), ` ${isOne ? "is" : "are"} affected by this`) : h("summary", h("b", number), ` ${isOne ? "has" : "have"} the same cause`);
  return h("details.detail.followers", { open: followers.length <= 3 && "" }, summary, inPages(`below ${followers[0].table}`, followers, 20, line, h("ul")));
}

// The cards' charts that are on their way. The page's height is not final until they have come.
const comingCharts = new Set();

function findingCard(group, site) {
  const [worst] = group.findings;
  const past = h("div");
  if (site.has(group.table)) {
    past.style.minHeight = "166px"; // so that the page does not move when the chart comes
    const draw = (table) => chartFor(worst, { ...table, findings: [...group.findings, ...table.findings] }, site.at);
    const coming = site.open(group.table).then(draw, (error) => h("p.detail", error.message)).then((chart) => (chart ? show(past, chart) : past.remove()));
    comingCharts.add(coming);
    coming.finally(() => comingCharts.delete(coming));
  }
  const status = site.waiting && statusOf(worst) === "fail" ? "waiting" : statusOf(worst) === "ok" && site.stale ? "old" : statusOf(worst);
  const heading = h("h3", checkBadge(status), isMuted(group) && badge("muted"), tableName(group.table, site));
  const body = h("div", heading, worst.cause && h("p", h("b", `${worst.cause}.`)), group.findings.map((finding) => findingBody(finding, site)), group.followers.length > 0 && followerList(group.followers, site), findingActions(group.findings, site, group.followers));
  return h(`article.card.incident.${status}`, body, h("div.evidence", group.findings.map(missChart), site.has(group.table) && past));
}

const findingCards = (key, findings, site) => inPages(key, folded(findings), 10, (group) => findingCard(group, site), h("div.stack"));
