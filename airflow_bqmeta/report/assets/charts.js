// A table's charts. Each gives null when there is nothing to draw.

const SHORTEST_CHART_DAYS = 7;

function chartDays(first, at, most) {
  const last = Math.floor(dayOf(at));
  return [Math.min(Math.max(first, last - most + 1), last - SHORTEST_CHART_DAYS + 1) - 0.6, last + 0.6];
}

const markRadius = (x) => Math.min(Math.max((x(1) - x(0)) / 3.5, 1.6), 3);

function loadsOf({ loads }) {
  // A task's stored charts may be from before there were two ranges.
  const { warn_low = loads.low, warn_high = loads.high, warned = [], notes = {} } = loads;
  return summed(loads.day_steps).map((day, i) => ({
    day,
    value: loads.value[i],
    range: loads.unjudged.includes(i) ? null : [warn_low[i], warn_high[i]],
    limits: loads.unjudged.includes(i) ? null : [loads.low[i], loads.high[i]],
    warned: warned.includes(i),
    failed: loads.failed.includes(i),
    inferred: loads.inferred.includes(i),
    note: notes[i],
  }));
}

// One doubled table would flatten every other day, so a far failure is pinned to the edge.
function loadTicks(loads) {
  const usual = loads.flatMap((load) => [...(load.range || []), ...(load.failed ? [] : [load.value])]);
  const values = loads.map((load) => load.value);
  const [low, high] = [Math.min(...usual), Math.max(...usual)];
  const reach = 1.5 * Math.max(high, -low, 1);
  const near = usual.length ? values.filter((value) => value >= low - reach && value <= high + reach) : values;
  const [least, most] = [Math.min(low, ...near), Math.max(high, ...near)];
  const room = (most - least) * 0.2;
  const floor = least > 0 && (least < most * 0.8 || least === most) ? 0 : least;
  return countTicks(floor - (Math.min(...values) < least ? room : 0), most + (Math.max(...values) > most ? room : 0));
}

function axisLabel(ticks) {
  const distinct = ticks.every((tick) => Number(tick.toPrecision(4)) === tick);
  return distinct ? compact : whole;
}

function sliceChart({ slices }, height) {
  if (!slices?.rows?.length) return null;
  // A task's stored charts may be from when these were hours.
  const starts = slices.second_steps ? summed(slices.second_steps) : summed(slices.hour_steps).map((hour) => hour * 3600);
  const bars = starts.map((start, i) => ({ day: start / 86_400, value: slices.rows[i], failed: slices.failed.includes(i) }));
  const least = Math.min(1, ...bars.slice(1).map((bar, i) => bar.day - bars[i].day));
  const length = { hour: 1 / 24, day: 1, month: 30, year: 365 }[slices.period] ?? least;
  const ticks = countTicks(0, Math.max(...slices.rows, 1));
  const name = (day) => (slices.period === "day" ? longDay(day) : new Date(Math.round(day * DAY_MS)).toISOString().slice(0, { second: 19, month: 7, year: 4 }[slices.period] ?? 16).replace("T", " "));
  return plot({
    title: `Rows in each ${slices.unit} now`,
    keys: [slices.failed.length > 0 && ["failed", "Damaged or missing"]],
    height,
    days: [bars[0].day - length, bars.at(-1).day + length],
    ticks,
    label: axisLabel(ticks),
    points: bars.map((bar) => ({ ...bar, lines: () => [name(bar.day) + (bar.failed ? " · failed" : ""), `Rows: ${whole(bar.value)}`] })),
    draw: (x, y) =>
      bars.map(({ day, value, failed }) => {
        const width = Math.min(0.7 * (x(day + length) - x(day)), 28);
        const bar = svg(failed ? "rect.slice.damaged" : "rect.slice", { x: x(day) - width / 2, width, y: y(value), height: y(0) - y(value) });
        return [bar, failed && MARKS.failed(x(day), y(value) - 8)];
      }),
  });
}

function loadChart(table, at, { height, most = 90 } = {}) {
  const all = loadsOf(table);
  if (!all.length) return null;
  const days = chartDays(all[0].day, at, Math.max(most, dayOf(at) - all.at(-Math.min(all.length, 6)).day + 1));
  days[1] = Math.max(days[1], all.at(-1).day + 0.6);
  const loads = all.filter((load) => load.day >= days[0]);
  const ticks = loadTicks(loads);
  const offScale = (load) => load.value < ticks[0] || load.value > ticks.at(-1);
  const lastOff = loads.findLast(offScale);
  const has = (key) => loads.some((load) => load[key]);
  const isTwo = loads.some((load) => String(load.range) !== String(load.limits));
  const hasError = loads.some((load) => load.failed && !load.warned);
  return plot({
    title: sentence(table.growth.quantity),
    keys: [has("range") && ["range", "Usual"], isTwo && ["limits", "No error"], hasError && ["failed", "Failed"], has("warned") && ["warned", "Unusual"], has("inferred") && ["inferred", "Inferred"]],
    height,
    days,
    ticks,
    label: axisLabel(ticks),
    points: loads.map((load) => ({
      ...load,
      lines: () => [
        longDay(load.day) + (load.warned ? " · unusual" : load.failed ? " · failed" : ""),
        `${sentence(table.growth.quantity)}: ${whole(load.value)}`,
        load.range && `Usual: ${whole(load.range[0])} to ${whole(load.range[1])}`,
        isTwo && load.limits && `No error: ${whole(load.limits[0])} to ${whole(load.limits[1])}`,
        load.note && sentence(load.note),
        load.inferred && "Inferred: no snapshot saw it",
      ],
    })),
    draw: (x, y) => [
      ["limits", "range"].map((kind) =>
        loads.map(({ day, [kind]: range }) => {
          const width = x(day + 0.5) - x(day - 0.5);
          return range && svg(`rect.${kind}`, { x: x(day - 0.5), width, y: y(range[1]) - 1, height: y(range[0]) - y(range[1]) + 2 });
        }),
      ),
      svg("path.line", { d: pathOf(loads.map((load) => [x(load.day), y(load.value)])) }),
      loads.map((load) => MARKS[load.warned ? "warned" : load.failed ? "failed" : load.inferred ? "inferred" : "seen"](x(load.day), y(load.value), markRadius(x))),
      lastOff && offScaleNote(lastOff, x, y, days),
    ],
  });
}

function offScaleNote(load, x, y, days) {
  const leftward = load.day > (days[0] + days[1]) / 2;
  const place = { x: x(load.day) + (leftward ? -9 : 9), y: y(load.value) + (load.value < 0 ? -5 : 4), "text-anchor": leftward ? "end" : "start" };
  return svg("text.note", place, `${whole(load.value)} (off the scale)`);
}

// The time of day at which the chart's day begins: midnight, unless the writes lie around that.
function dayStart(clocks) {
  const sorted = [...clocks].sort((a, b) => a - b);
  const gaps = sorted.map((minute, i) => (i ? minute - sorted[i - 1] : minute + 1440 - sorted.at(-1)));
  const widest = gaps.indexOf(Math.max(...gaps));
  return gaps[widest] > Math.max(2 * gaps[0], 480) ? sorted[widest] : 0;
}

function arrivalChart(table, at, { height, most = 90 } = {}) {
  const { arrivals } = table;
  const all = summed(arrivals.minute_steps).map((minute, i) => ({
    day: Math.floor(minute / 1440),
    value: minute % 1440,
    mark: arrivals.late.includes(i) ? "late" : arrivals.inferred.includes(i) ? "inferred" : "seen",
  }));
  if (!all.length) return null;
  const days = chartDays(all[0].day, at, Math.max(most, dayOf(at) - all.at(-Math.min(all.length, 6)).day + 1));
  const writes = all.filter((write) => write.day >= days[0] && write.day <= days[1]);
  const failure = (check) => table.findings.find((finding) => finding.check === check && finding.status === "fail");
  const early = failure("inputs");
  if (early && writes.length) writes.at(-1).mark = "early";
  for (const [iso, mark] of [[failure("freshness")?.expected.by, "failed"], [early?.observed.input_loaded, "input"]]) {
    if (iso && dayOf(iso) >= days[0] && Date.parse(iso) <= Date.parse(at)) writes.push({ day: Math.floor(dayOf(iso)), value: Math.round((dayOf(iso) % 1) * 1440), mark });
  }
  if (!writes.length) return null;
  const hasDeadline = arrivals.deadline !== null;
  const start = dayStart([...writes.map((write) => write.value), ...(hasDeadline ? [arrivals.deadline] : [])]);
  const turned = (minute) => minute + (minute < start ? 1440 : 0);
  for (const write of writes) Object.assign(write, { date: write.day, day: write.day - (write.value < start), value: turned(write.value) });
  if (start) days[0] -= 1;
  const clocks = [...writes.map((write) => write.value), ...(hasDeadline ? [turned(arrivals.deadline)] : [])];
  const has = (mark) => writes.some((write) => write.mark === mark);
  const words = { seen: "Written", late: "Written late,", inferred: "Inferred write", failed: "No write by", early: "Built too early,", input: "Its input came" };
  return plot({
    title: "Arrival time",
    keys: [
      hasDeadline && ["deadline", `Deadline ${clock(arrivals.deadline)}`],
      has("late") && ["late", "Late"],
      has("failed") && ["failed", "Missed"],
      has("early") && ["early", "Too early"],
      has("input") && ["input", "Input"],
      has("inferred") && ["inferred", "Inferred"],
    ],
    height,
    days,
    ticks: niceTicks(Math.max(Math.min(...clocks) - 20, 0), Math.min(Math.max(...clocks) + 20, start + 1440), [15, 30, 60, 120, 180, 240, 360]),
    label: clock,
    points: writes.map((write) => ({ ...write, lines: () => [longDay(write.date), `${words[write.mark]} ${clock(write.value)}`] })),
    draw: (x, y) => [
      hasDeadline && svg("path.deadline", { d: `M${x(days[0])} ${y(turned(arrivals.deadline))}H${x(days[1])}` }),
      writes.map((write) => MARKS[write.mark](x(write.day), y(write.value), writes.length > 200 ? 1.6 : markRadius(x) + 0.4)),
    ],
  });
}

function sizeChart(table, at, { height } = {}) {
  const sizes = summed(table.sizes.size_steps);
  const ends = summed(table.sizes.day_steps).map((day, i) => ({ day, value: sizes[i] * table.sizes.unit }));
  if (!ends.length) return null;
  const days = chartDays(ends[0].day, at, 91);
  const gone = table.findings.find((finding) => finding.observed?.last_seen);
  const until = Math.floor(dayOf(gone ? gone.observed.last_seen : at));
  const steps = ends.flatMap(({ day, value }, i) => [[day - 0.5, value], [(ends[i + 1]?.day ?? until + 1) - 0.5, value]]);
  const ticks = byteTicks(Math.max(...ends.map((end) => end.value), 4));
  return plot({
    title: "Size",
    keys: [gone && ["failed", "Gone"]],
    height,
    days,
    ticks,
    label: (size) => (size ? bytes(size) : "0"),
    points: ends.map((end) => ({ ...end, lines: () => [longDay(end.day), bytes(end.value)] })),
    draw(x, y) {
      const edge = pathOf(steps.map(([day, value]) => [x(day), y(value)]));
      return [
        svg("path.area", { d: `${edge}V${y(0)}H${x(steps[0][0])}z` }),
        svg("path.line.strong", { d: edge }),
        gone && MARKS.failed(x(until + 0.5), y(ends.at(-1).value)),
      ];
    },
  });
}

// The chart that best shows whether a finding is real.
function chartFor(finding, table, at) {
  if (finding.status === "fail" && ["expiry", "schema"].includes(finding.check)) return null;
  const isEmpty = finding.observed?.rows === 0 && !finding.observed.last_modified;
  const best = { freshness: !isEmpty && arrivalChart, inputs: arrivalChart, growth: loadChart, load: loadChart }[finding.check] || sizeChart;
  const options = { height: 140, most: 42 };
  const isOfSlices = finding.observed?.partition || (finding.expected?.min_rows && finding.observed?.partitions);
  return (isOfSlices && sliceChart(table, options.height)) || best(table, at, options) || sizeChart(table, at, options);
}

// `letters` run from a (least) to z (most). A capital marks a failed load.
function sparkline(letters) {
  const bars = { spark: "", failed: "" };
  [...letters].forEach((letter, i) => {
    const [x, height] = [122 - 4 * (letters.length - i), 1 + (parseInt(letter, 36) - 10) * 0.68];
    if (letter < "a") bars.failed += `M${x - 2.5} ${Math.min(19.5 - height, 16)}l5 5m0-5l-5 5`;
    else bars.spark += `M${x} 22v${-height}`;
  });
  const failures = letters.replace(/[a-z]/g, "").length;
  const label = `${plural(letters.length, "recent load")}, ${failures} failed`;
  return letters && svg("svg.sparkline", { width: 124, height: 23, role: "img", "aria-label": label }, svg("path.spark", { d: bars.spark }), svg("path.failed", { d: bars.failed }));
}
