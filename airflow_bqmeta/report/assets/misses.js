// A failure's own figures as bars: the limit, what was seen, and the miss. It needs no history.

const spanText = (seconds) => (seconds < 60 ? `${Math.round(seconds)}s` : lasting(seconds));
const percent = (rate) => `${rate > 0 ? "+" : ""}${(rate * 100).toFixed(1)}%`;
const isNumber = (value) => typeof value === "number";

// Each row is [kind, label, figure, from, to], on one scale.
function bars(title, rows) {
  const ends = rows.flatMap((row) => row.slice(3));
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const share = (value) => `${(100 * value) / (most - least || 1)}%`;
  function row([kind, label, figure, from, to]) {
    const bar = h(`i.${kind}`);
    Object.assign(bar.style, { left: share(Math.min(from, to) - least), width: share(Math.abs(to - from)) });
    return [h("span.faint", label), h("span.track", bar), h(`b.${kind}`, figure)];
  }
  return h("figure.miss", h("figcaption", h("b", title)), h("div.bars", rows.map(row)));
}

// `limit` is [label, figure]. `spellMiss` formats the difference, if that needs another format.
function against(title, seen, [label, limit], spell = whole, spellMiss = spell) {
  return bars(title, [
    ["limit", label, spell(limit), 0, limit],
    ["value", "Seen", spell(seen), 0, seen],
    ["gap", seen > limit ? "Over by" : "Short by", spellMiss(Math.abs(seen - limit)), limit, seen],
  ]);
}

// `moments` are [kind, label, time]; the miss runs from one time to another.
function timeline(title, moments, [label, from, to], now) {
  const at = (iso) => Date.parse(iso) / 1000;
  const rows = moments.filter(([, , iso]) => iso).sort((a, b) => at(a[2]) - at(b[2]));
  return bars(title, [...rows.map(([kind, name, iso]) => [kind, name, moment(iso, now), at(iso), at(iso)]), ["gap", label, spanText(at(to) - at(from)), at(from), at(to)]]);
}

function lateness({ observed, expected, at }) {
  const written = ["value", "Last write", observed.last_modified];
  const hasPassed = (iso) => iso && Date.parse(iso) <= Date.parse(at);
  const isUnwritten = expected.since && Date.parse(observed.last_modified) < Date.parse(expected.since);
  const isDue = isUnwritten || observed.partitions || expected.schedule;
  const ages = [["Limit", expected.max_age_seconds], ["Warning after", expected.warn_after_seconds]];
  const age = ages.find(([, limit]) => limit <= observed.age_seconds);
  if (isDue && hasPassed(expected.by)) return timeline("The missed deadline", [written, ["limit", "Due by", expected.by], ["value", "Checked", at]], ["Late by", expected.by, at], at);
  if (age) return against("Time since the last write", observed.age_seconds, age, spanText);
  if (isUnwritten) return timeline("The awaited write", [written, ["limit", "Counts from", expected.since], ["limit", "Due by", expected.by]], ["Too early by", observed.last_modified, expected.since], at);
  if (observed.added_rows < expected.min_rows) return against("New rows", Math.max(observed.added_rows, 0), ["Awaited", expected.min_rows]);
  return hasPassed(observed.last_modified) && timeline("Time with no new data", [written, ["value", "Checked", at]], ["Silent for", observed.last_modified, at], at);
}

function brokenLoad({ observed, expected }) {
  if (observed.skipped_rows > expected.max_skipped_rows) return against("Skipped rows", observed.skipped_rows, ["At most", expected.max_skipped_rows]);
  if (observed.duration_seconds > expected.max_duration_seconds) return against("The job's time", observed.duration_seconds, ["At most", expected.max_duration_seconds], spanText);
  const rows = observed.rows ?? (observed.error ? 0 : undefined);
  return rows < expected.min_rows && against("Rows written", rows, ["At least", expected.min_rows]);
}

function outOfRange({ observed, expected, severity }) {
  const seen = observed.growth ?? observed.rows;
  const ranges = [[expected.low, expected.high], [expected.warn_low, expected.warn_high]];
  const [low, high] = ranges.find(([least, most]) => seen < least || seen > (most ?? seen)) || ranges[+(severity === "warn")];
  return against("growth" in observed ? "Rows added" : "Rows", seen, seen < low ? ["At least", low] : ["At most", high ?? low]);
}

function outOfBand({ observed: { rate }, expected }) {
  const [low, high] = [expected.lowest_rate - expected.margin, expected.highest_rate + expected.margin];
  return against("Growth rate", rate, rate < low ? ["At least", low] : ["At most", high], percent, (points) => `${(points * 100).toFixed(1)} points`);
}

function builtEarly({ observed: { built, input_loaded }, at }) {
  const input = input_loaded ? ["limit", "Input came", input_loaded] : ["limit", "No input yet", at];
  return timeline("The order of the build", [["value", "Built", built], input], [input_loaded ? "Too early by" : "Too early by over", built, input[2]], at);
}

function missChart(finding) {
  const { observed: seen = {}, expected: wanted = {}, at } = finding;
  if (finding.status !== "fail") return null;
  const figures = { ...finding, observed: seen, expected: wanted };
  if (seen.columns) return h("figure.miss", grid(["Column", "Was", "Is"], Object.keys(seen.columns).map((name) => [h("code", name), wanted.columns[name] ?? "not there", h("b.gap", seen.columns[name] ?? "gone")])));
  if (seen.built) return builtEarly(figures);
  if (seen.expires) return timeline("Its expiration time", [["value", "Checked", at], ["limit", "Expires", seen.expires]], ["Time left", at, seen.expires], at);
  if (seen.state) return brokenLoad(figures);
  if (seen.last_modified) return lateness(figures);
  if (seen.last_rows) return against("Rows", 0, ["Last seen", seen.last_rows]);
  if (isNumber(wanted.margin)) return outOfBand(figures);
  if (isNumber(wanted.low)) return outOfRange(figures);
  if (isNumber(seen.level)) return against("Its level, in rows", seen.level, ["Weeks ago", wanted.typical]);
  if (isNumber(wanted.bytes_per_row)) return against("Bytes in a row", seen.bytes_per_row, ["Usual", wanted.bytes_per_row]);
  if (isNumber(wanted.min_rows)) return against("Rows", seen.rows, ["At least", wanted.min_rows]);
  return isNumber(wanted.rows) && against(seen.partition ? `Rows in ${seen.partition}` : "Rows", seen.rows, ["Should have", wanted.rows]);
}
