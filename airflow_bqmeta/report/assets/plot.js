// The frame that every chart shares: scales, axes, marks and the tooltip. Plain SVG.

function niceTicks(low, high, steps) {
  const rough = (high - low || Math.abs(high) || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const choices = steps || [1, 2, 2.5, 5, 10].map((n) => n * power);
  const step = choices.find((choice) => choice >= rough) || choices.at(-1);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
}

const countTicks = (low, high) => niceTicks(low, high, high - low <= 20 ? [1, 2, 5] : null);

function byteTicks(high) {
  const unit = 1024 ** byteScale(high);
  return niceTicks(0, high / unit).map((tick) => tick * unit);
}

function clockTicks(first, last, room) {
  const step = [1, 5, 15, 60, 180, 360, 720].find((minutes) => (last - first) / minutes <= room) || 1440;
  const minutes = Array.from({ length: Math.floor(last / step) - Math.ceil(first / step) + 1 }, (_, i) => (Math.ceil(first / step) + i) * step);
  return minutes.map((minute) => [minute / 1440, minute % 1440 ? clock(minute) : shortDay(minute / 1440)]);
}

function dayTicks(first, last, width) {
  const room = Math.max(width / 70, 2);
  if (last - first < 2) return clockTicks(first * 1440, last * 1440, room);
  const step = [1, 2, 7, 14, 28].find((days) => (last - first) / days <= room);
  const least = (last - first) / 30 / Math.max(width / 85, 1);
  const months = [1, 2, 3, 4, 6, 12].find((gap) => gap >= least) || 12 * Math.ceil(least / 12);
  const ticks = [];
  for (let day = Math.ceil(first); day <= last; day++) {
    const date = new Date(day * DAY_MS);
    if (step ? (day - 4) % step === 0 : date.getUTCDate() === 1 && (12 * yearOf(day) + date.getUTCMonth()) % months === 0) {
      ticks.push([day, step ? shortDay(day) : `${MONTHS[date.getUTCMonth()]} ${yearOf(day)}`]);
    }
  }
  return ticks;
}

const pathOf = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

const MARKS = {
  seen: (x, y, r) => svg("circle.seen", { cx: x, cy: y, r }),
  inferred: (x, y, r) => svg("circle.inferred", { cx: x, cy: y, r: r + 0.3 }),
  failed: (x, y) => svg("path.failed", { d: `M${x - 4} ${y - 4}l8 8m0-8l-8 8` }),
  late: (x, y) => svg("path.late", { d: `M${x} ${y - 5}l5 9h-10z` }),
  early: (x, y) => MARKS.failed(x, y),
  input: (x, y) => svg("rect.late", { x: x - 3.5, y: y - 3.5, width: 7, height: 7 }),
  range: (x, y) => svg("rect.range", { x: x - 7, y: y - 5, width: 14, height: 10, rx: 2 }),
  limits: (x, y) => svg("rect.limits", { x: x - 7, y: y - 5, width: 14, height: 10, rx: 2 }),
  warned: (x, y) => MARKS.late(x, y),
  deadline: (x, y) => svg("path.deadline", { d: `M${x - 8} ${y}h16` }),
  forecast: (x, y) => svg("path.forecast", { d: `M${x - 8} ${y}h16` }),
};

const legendKey = (mark, label) =>
  h("span", svg("svg", { viewBox: "0 0 16 12", width: 16, height: 12, "aria-hidden": true }, MARKS[mark](8, 6, 2.8)), label);

/**
 * A chart over days, redrawn when its width changes.
 * `draw(x, y)` gives its shapes; each of `points` is {day, value, lines} for the tooltip.
 */
function plot({ title, keys = [], height = 190, days, ticks, label, draw, points }) {
  const tip = h("div.tip", { hidden: "", "aria-live": "polite" });
  const holder = h("div.plot", { tabindex: 0, role: "group", "aria-label": `${title}. The arrow keys show its figures.` }, tip);
  holder.style.height = `${height}px`;
  const [low, high] = [ticks[0], ticks.at(-1)];

  function redraw(width) {
    const left = 12 + 6.6 * Math.max(5, ...ticks.map((tick) => label(tick).length));
    const [right, top, bottom] = [width - 10, 10, height - 24];
    const x = (day) => left + ((day - days[0]) / (days[1] - days[0])) * (right - left);
    const y = (value) => bottom - ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (bottom - top);
    const cursor = svg("circle.cursor", { r: 6, visibility: "hidden" });

    let current = -1;

    function point(event) {
      const box = holder.getBoundingClientRect();
      const distance = (p) => Math.abs(x(p.day) - event.clientX + box.left) + Math.abs(y(p.value) - event.clientY + box.top) / 20;
      tell(points.indexOf(points.reduce((best, p) => (distance(p) < distance(best) ? p : best))));
    }

    function step(event) {
      const next = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: points.length - 1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      tell(Math.min(Math.max(next, 0), points.length - 1));
    }

    function tell(place) {
      const near = points[(current = place)];
      fill(cursor, { cx: x(near.day), cy: y(near.value), visibility: "visible" }, []);
      const [heading, ...rest] = near.lines().filter(Boolean);
      show(tip, h("b", heading), rest.map((line) => h("div", line))).hidden = false;
      const left = x(near.day) + (x(near.day) > width / 2 ? -tip.offsetWidth - 12 : 12);
      tip.style.left = `${Math.max(Math.min(left, width - tip.offsetWidth), 0)}px`;
    }

    // A finger leaves as soon as it has tapped, so its tip stays until the focus moves on.
    function leave(event) {
      if (event.pointerType === "touch") return;
      tip.hidden = true;
      cursor.setAttribute("visibility", "hidden");
    }

    Object.assign(holder, { onpointermove: point, onpointerdown: point, onpointerleave: leave, onblur: leave, onkeydown: step });
    holder.onfocus = () => tip.hidden && holder.matches(":focus-visible") && tell(points.length - 1);
    const picture = svg(
      "svg",
      { width, height, role: "img", "aria-label": title },
      ticks.map((tick) => [
        svg("path.rule", { d: `M${left} ${Math.round(y(tick)) + 0.5}H${right}` }),
        svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, label(tick)),
      ]),
      dayTicks(...days, right - left).map(([day, text]) =>
        svg("text", { x: Math.min(x(day), width - 3 * text.length), y: height - 6, "text-anchor": "middle" }, text),
      ),
      draw(x, y),
      cursor,
    );
    show(holder, picture, tip);
  }

  new ResizeObserver(([entry]) => entry.contentRect.width && redraw(entry.contentRect.width)).observe(holder);
  return h("figure", h("figcaption", h("b", title), h("span.keys", keys.map((key) => key && legendKey(...key)))), holder);
}
