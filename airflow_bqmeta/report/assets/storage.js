// The storage page. It says what `bqmeta cost` says.

const STACKED_DATASETS = 5;

function stackedChart(storage) {
  const first = dayOf(storage.first_day);
  const others = storage.datasets.slice(STACKED_DATASETS);
  const layers = storage.datasets.slice(0, STACKED_DATASETS).map((own) => [own.dataset, own.daily_bytes]);
  if (others.length) layers.push([plural(others.length, "other dataset"), dailyTotals(others)]);
  const totals = dailyTotals(storage.datasets);
  const figure = plot({
    title: "Storage by dataset",
    height: storage.forecast.length ? 330 : 240,
    days: [first, first + totals.length - 1],
    ticks: byteTicks(Math.max(...totals)),
    label: (size) => (size ? bytes(size) : "0"),
    points: totals.map((value, i) => ({
      day: first + i,
      value,
      lines: () => [`${longDay(first + i)}: ${bytes(value)}`, ...layers.map(([name, sizes]) => `${name}: ${bytes(sizes[i])}`)],
    })),
    draw(x, y) {
      let below = totals.map(() => 0);
      return layers.map(([, sizes], n) => {
        const edge = (heights) => heights.map((height, i) => [x(first + i), y(height)]);
        const floor = edge(below).reverse();
        below = below.map((height, i) => height + sizes[i]);
        return svg(`path.layer.layer-${n}`, { d: `${pathOf([...edge(below), ...floor])}z` });
      });
    },
  });
  figure.append(h("div.keys.below", layers.map(([name], n) => h("span", h(`i.swatch.layer-${n}`), name))));
  return figure;
}

const dailyTotals = (datasets) => datasets[0].daily_bytes.map((_, i) => datasets.reduce((sum, own) => sum + own.daily_bytes[i], 0));

function forecastChart(storage) {
  const [first, last] = [dayOf(storage.first_day), dayOf(storage.last_day)];
  const past = dailyTotals(storage.datasets).map((value, i) => ({ day: first + i, value, lines: () => [longDay(first + i), bytes(value)] }));
  const ahead = storage.forecast.map(({ months, bytes: size }) => ({
    ...size,
    day: last + (months * 365) / 12,
    value: size.likely,
    lines: () => [`In ${months} months`, bytes(size.likely), `${bytes(size.low)} to ${bytes(size.high)}`],
  }));
  return plot({
    title: "Forecast",
    keys: [["forecast", "Likely"], ["range", "Range"]],
    height: 240,
    days: [first, ahead.at(-1).day],
    ticks: byteTicks(Math.max(...past.map((point) => point.value), ahead.at(-1).high)),
    label: (size) => (size ? bytes(size) : "0"),
    points: [...past, ...ahead],
    draw(x, y) {
      const edge = (key) => [[x(last), y(storage.bytes)], ...ahead.map((point) => [x(point.day), y(point[key])])];
      return [
        svg("path.range.smooth", { d: `${pathOf([...edge("high"), ...edge("low").reverse()])}z` }),
        svg("path.line.strong", { d: pathOf(past.map((point) => [x(point.day), y(point.value)])) }),
        svg("path.forecast", { d: pathOf(edge("likely")) }),
        ahead.map((point) => MARKS.seen(x(point.day), y(point.value), 3)),
      ];
    },
  });
}

function forecastCard(storage) {
  if (!storage.forecast.length) return null;
  const ranged = (spell, { low, likely, high }) => [spell(likely), h("div.faint.ends", h("span.whole", spell(low)), " ", h("span.whole", `to ${spell(high)}`))];
  const rows = storage.forecast.map((own) => [h("span.whole", `${own.months} months`), ranged(bytes, own.bytes), ranged(dollars, own.usd_a_month)]);
  return card(null, forecastChart(storage), grid(["In", ">Storage", ">A month"], rows), h("p.detail", storage.forecast_basis));
}

function unqueriedCard({ unqueried_tables: tables, query_projects: projects }, site, key) {
  const cells = (own) => [tableName(own.table, site), bytes(own.bytes), dollars(own.usd_a_month)];
  return card(
    "Large, with no query in these projects in 30 days",
    h("p.faint", `The queries of ${projects.join(", ")} are known. Exports, copies, the Storage Read API and queries in other projects do not show.`),
    tables.length ? longGrid(`${key} unqueried`, ["Table", ">Size", ">A month"], tables, cells) : h("p.empty", "No such table of 1 GiB or more is known."),
  );
}

function storageView(site) {
  const all = [site.storage, ...site.more_storage].filter((storage) => storage?.datasets.length || storage?.notes.length);
  if (!all.length) return banner("learning", "There is no storage to show yet", "It appears once a snapshot has seen a table with data.");
  const projectsOf = (storage) => [...new Set(storage.datasets.map((own) => own.dataset.replace(/\.[^.]*$/, "")))].join(", ");
  const distinct = [...new Map(all.map((storage) => [projectsOf(storage), storage]).reverse())].reverse();
  return [site.stale && staleBanner(site), distinct.map(([projects, storage]) => [distinct.length > 1 && h("h1", projects), storageOf(storage, site, projects)])];
}

function storageOf(storage, site, key) {
  if (storage.bytes === null) return banner("unknown", "Size unknown", ...storage.notes);
  const span = plural(storage.growth_days, "day");
  const growth = storage.growth_days ? `>In ${span}` : ">Growth";
  const year = storage.forecast.at(-1);
  const months = storage.rows_loaded;
  const listed = (heading, items, none, headings, cells) => card(heading, items.length ? longGrid(`${key} ${heading}`, headings, items, cells) : h("p.empty", none));
  const loaders = storage.datasets.filter((own) => months.some(({ month }) => own.rows_loaded[month]));
  const loaded = (own) => months.reduce((sum, { month }) => sum + (own.rows_loaded[month] || 0), 0);
  const everything = { dataset: h("b", "All datasets"), rows_loaded: Object.fromEntries(months.map(({ month, rows }) => [month, rows])) };
  return [
    h(
      "div.tiles",
      tile("Logical storage", bytes(storage.bytes), `${bytes(storage.long_term_bytes)} of it long-term`),
      tile("Estimated cost", dollars(storage.usd_a_month), "a month"),
      storage.growth_days > 0 && tile("Growth", signedBytes(storage.growth_bytes), `in the last ${span}`),
      year && tile(`In ${year.months} months`, dollars(year.usd_a_month.likely), `a month; ${dollars(year.usd_a_month.low)} to ${dollars(year.usd_a_month.high)}`),
    ),
    storage.notes.length > 0 && card(null, storage.notes.map((note) => h("p", note))),
    h("div.pair", storage.growth_days > 0 && card(null, stackedChart(storage)), forecastCard(storage)),
    listed("Datasets", storage.datasets, "", ["Dataset", ">Tables", ">Size", ">Long-term", growth, ">A month"], (own) => [
      own.dataset, whole(own.tables), bytes(own.bytes), own.long_term_bytes ? bytes(own.long_term_bytes) : "–", signedBytes(own.growth_bytes), dollars(own.usd_a_month),
    ]),
    h(
      "div.pair.uneven",
      listed("Largest tables", storage.largest_tables, "No table holds data.", ["Table", ">Size", ">A month"], (own) => [
        tableName(own.table, site), bytes(own.bytes), dollars(own.usd_a_month),
      ]),
      listed("Fastest growers", storage.fastest_growers, "No table has grown.", ["Table", growth, ">Size", ">A month"], (own) => [
        tableName(own.table, site), signedBytes(own.growth_bytes), bytes(own.bytes), dollars(own.usd_a_month),
      ]),
      listed("Large, and unwritten for 90 days", storage.idle_tables, "No table of 1 GiB or more has gone unwritten that long.", ["Table", "Last written", ">Size", ">A month"], (own) => [
        tableName(own.table, site), own.last_modified.slice(0, 10), bytes(own.bytes), dollars(own.usd_a_month),
      ]),
      storage.query_projects?.length > 0 && unqueriedCard(storage, site, key),
    ),
    listed(
      "Rows loaded per month",
      loaders.length ? [everything, ...loaders.sort((a, b) => loaded(b) - loaded(a))] : [],
      "No load has been seen yet.",
      ["Dataset", ...months.map((own) => `>${monthName(own.month)}${own.whole ? "" : ` (${plural(own.days, "day")})`}`)],
      (own) => [own.dataset, ...months.map(({ month }) => whole(own.rows_loaded[month] || 0))],
    ),
    h("p.faint", storage.basis),
  ];
}
