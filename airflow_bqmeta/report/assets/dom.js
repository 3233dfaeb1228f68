// Builds elements. Strings become text nodes, so nothing that a user wrote is ever parsed.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes || {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "href" && value.startsWith("#")) [node.href, node.dataset.place] = [addressOf(value), value];
    else if (value !== undefined && value !== null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// `spec` is a tag with its classes, as in "div.card.wide".
function make(create, spec, rest) {
  const [tag, ...classes] = spec.split(".");
  const node = create(tag);
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
  return fill(node, attributes, rest);
}

const h = (spec, ...rest) => make((tag) => document.createElement(tag), spec, rest);
const svg = (spec, ...rest) =>
  make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, rest);

function show(parent, ...children) {
  parent.replaceChildren();
  return fill(parent, null, children);
}

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return JSON.parse(await new Response(stream).text());
}

// Each status has its own shape and word, besides its colour.
const CIRCLE = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13z";
const STATUSES = {
  fail: ["Failing", "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4m0-4.4l-4.4 4.4"],
  unknown: ["Could not check", "M8 1l7 7l-7 7l-7-7zM6.5 6.8a1.5 1.5 0 1 1 1.5 1.5v.5M8 11v.01"],
  warn: ["Warning", "M8 1.8l6.7 12H1.3zM8 6.5v3M8 11.7v.01"],
  accepted: ["Accepted", "M2.5 8.5l3.5 3.5l7.5-8"],
  waiting: ["Waiting", "M4 1.5h8M4 14.5h8M5 1.5c0 5 6 8 6 13M11 1.5c0 5-6 8-6 13"],
  learning: ["Learning", `${CIRCLE}M8 4.5V8l2.3 1.5`],
  ok: ["Healthy", `${CIRCLE}M5.2 8.2l2 2l3.6-4`],
  skipped: ["Skipped", `${CIRCLE}M5.2 8h5.6`],
  old: ["Was healthy", `${CIRCLE}M5.2 8.2l2 2l3.6-4`],
  muted: ["Muted", "M2 6h2.5L8 3v10l-3.5-3H2zM11 6l3.5 4m0-4L11 10"],
};

const icon = (status) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: STATUSES[status][1] }));
const badge = (status, word = STATUSES[status][0]) => h(`span.badge.${status}`, icon(status), word);
// One check, or one task's checks, cannot show that a table is healthy.
const checkBadge = (status) => badge(status, { ok: "Passed", old: "Passed then" }[status]);

const banner = (status, heading, ...text) =>
  h(`section.banner.${status}`, { role: "status" }, icon(status), h("div", h("h1", heading), text.map((line) => line && h("p", line))));

const card = (heading, ...children) => h("section.card", heading && h("h2", heading), children);

// A heading that starts with ">" marks a column of numbers. On a phone, each cell shows its heading.
const cellOf = (tag, heading, ...children) => h(heading.startsWith(">") ? `${tag}.number` : tag, { "data-label": heading.replace(/^>/, "") }, children);
const gridRow = (headings, cells) => h("tr", cells.map((cell, i) => cellOf("td", headings[i], cell)));

function grid(headings, rows) {
  const head = h("tr", headings.map((heading) => cellOf("th", heading, heading.replace(/^>/, ""))));
  const isWide = headings.length > 3 || headings.join("").length > 24;
  return h("div.scrolls", h(isWide ? "table.stacks" : "table", h("thead", head), h("tbody", rows.map((row) => gridRow(headings, row)))));
}

function longGrid(key, headings, items, cells, size = 10) {
  const frame = grid(headings, []);
  return [frame, inPages(key, items, size, (item) => gridRow(headings, cells(item)), frame.querySelector("tbody"))[1]];
}

// Draws the first items, and more each time that the reader asks. `key` names the list in `kept`.
function inPages(key, items, size, draw, holder) {
  let shown = 0;
  function next(count) {
    fill(holder, null, items.slice(shown, shown + count).map(draw));
    shown += count;
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${whole(items.length - shown)} left)`;
  }
  function onclick() {
    const last = holder.lastElementChild;
    next(size * 4);
    keep({ shown: { ...kept().shown, [key]: shown } });
    last.nextElementSibling.querySelector("a")?.focus({ preventScroll: true });
  }
  const button = h("button.more", { type: "button", onclick });
  next(kept().shown?.[key] || size);
  return [holder, button];
}

// Airflow's frame may not open other sites, so there the label is shown without a link.
function outsideLink(label, url) {
  if (!/^https:\/\//.test(url || "")) return label;
  if (window.top !== window) return h("span", { title: url }, label);
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, label);
}
