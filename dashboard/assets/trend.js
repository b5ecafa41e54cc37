// A year of the suite: its time, its wait, its flaky rate, and the tests that slowed down.

const showRate = (rate) => `${Math.round(rate * 100)}%`;

const TREND_MEASURES = [
  {
    label: "Test time",
    remark: "The tests' own time added up, in each week's median run.",
    value: (week) => week.seconds,
    show: showSeconds,
  },
  {
    label: "Wait",
    remark: "The slowest shard's wall time, in each week's median run.",
    value: (week) => week.wait,
    show: showSeconds,
  },
  {
    label: "Flaky rate",
    remark: "The share of a week's runs in which a test failed and then passed.",
    value: (week) => week.flaky_rate,
    show: showRate,
    scale: SHARE_SCALE,
  },
];

views.trend = {
  title: "Trend",
  draw(query) {
    const { series } = data.trend;
    if (!series.length) {
      const text =
        "There is no trend yet. Each complete run that saves its timings adds to it; imports do not.";
      const slowdowns = slowdownsOfYear().length > 0 && slowdownsCard();
      return [empty(text, "shardctl run", "shardctl merge"), slowdowns];
    }
    const wanted = query.get("of") ?? seriesKey(series[0]);
    const shown = series.find((each) => seriesKey(each) === wanted);
    if (!shown) {
      return [seriesMenu(wanted), empty("The trend has no such suite. Choose one above.")];
    }
    const [time, wait, flaky] = TREND_MEASURES;
    const chart = (measure, width) =>
      card(measure.label, measure.remark, weekChart(shown.weeks, measure, width));
    return [
      series.length > 1 && seriesMenu(wanted),
      figures(TREND_MEASURES.map((measure) => trendFigure(measure, shown.weeks))),
      shown.weeks.length > 1
        ? [chart(time, cardWidth()), pair(chart(wait, halfWidth()), chart(flaky, halfWidth()))]
        : empty("The trend has one week so far. Its charts begin with the second."),
      slowdownsCard(),
      weeksCard(shown.weeks),
    ];
  },
  // Another suite may come to lead while the reader looks at this one.
  settle(query) {
    const [first] = data.trend.series;
    if (data.live && first && !query.has("of")) rewriteAddress({ of: seriesKey(first) });
  },
};

const seriesKey = ({ suite, lane, selection }) => [suite, lane ?? "", selection].join("~");

function seriesName({ suite, lane, selection }) {
  const tests = selection === "." ? "" : selection;
  return [suite, lane && `${lane} lane`, tests].filter(Boolean).join(" · ") || "All tests";
}

function seriesMenu(chosen) {
  const options = data.trend.series.map((each) => [seriesKey(each), seriesName(each)]);
  if (!options.some(([key]) => key === chosen)) options.unshift([chosen, "Choose…"]);
  return toolbar(menu("Suite", "of", options, { chosen }));
}

function trendFigure({ label, value, show }, weeks) {
  const [first, last] = [weeks[0], weeks.at(-1)];
  const apart = showCount((last.monday - first.monday) / WEEK, "week");
  const earlier = first !== last && h("small", {}, `${show(value(first))}, ${apart} before`);
  return figure(label, show(value(last)), [`week of ${showDay(last.monday)}`, earlier]);
}

function slowdownsCard() {
  const rows = slowdownsOfYear();
  const history = ({ weeks }) =>
    sparkline({ samples: weeks.map(([, seconds]) => seconds), outcomes: "p".repeat(weeks.length) });
  const columns = [
    ...slowdownColumns(),
    { title: "By week", minor: true, cell: history },
    { ...weekColumn, text: false, minor: true },
  ];
  return card(
    "Slowed down in the year",
    "Of all suites, the recent ones first. A test's page has its times by week.",
    rows.length ? table("slower", columns, rows, 10) : empty("No test has."),
  );
}

function weeksCard(weeks) {
  const measure = ({ label, value, show }) => ({
    title: label,
    key: value,
    cell: (week) => show(value(week)),
  });
  const commit = (week) => week.commit && h("bdi", { class: "name" }, week.commit.slice(0, 12));
  const columns = [
    weekColumn,
    ...TREND_MEASURES.map(measure),
    countColumn("Runs", (week) => week.runs),
    countColumn("Tests", (week) => week.tests),
    { title: "Last commit", minor: true, cell: commit },
  ];
  const rows = weeks.map((week) => ({ ...week, key: week.monday })).reverse();
  const list = h("div", { class: "weeks" }, table("weeks", columns, rows, 6));
  return card("By week", "Complete runs only.", list);
}
