// One test's own page.

// Each takes the test's name, and gives its cards or nothing.
const TEST_SECTIONS = [
  testHeading,
  testFailures,
  testSlowdown,
  testProfiles,
  testTries,
  testKernels,
  testCosts,
];

views.test = {
  title: "Test",
  under: "tests",
  draw(query) {
    return TEST_SECTIONS.map((section) => section(query.get("id") ?? ""));
  },
};

function testHeading(name) {
  const test = testNamed(name);
  const slower = data.regressions.find((each) => each.test === name);
  const flaky = flakyTests().find((each) => each.test === name);
  const since = slower && `since ${recordOf(slower.run)?.id ?? "a forgotten run"}`;
  return [
    h(
      "div",
      { class: "title" },
      h("h2", {}, h("bdi", { class: "name" }, name)),
      slower && badge("slower", `${showRatio(slower.after / slower.before)} slower ${since}`),
      flaky && badge("flaky", `flaky in ${flaky.flakes} of ${showCount(flaky.runs, "run")}`),
      functionOf(name) !== name &&
        h("a", { href: href("tests", { function: functionOf(name) }) }, "All its parameters"),
    ),
    test &&
      figures(
        figure("Time", showSeconds(test.seconds), `number ${showNumber(test.at + 1)} by time`),
        figure("Median", showSeconds(test.median), showCount(test.samples.length, "sample")),
        figure("p95", showSeconds(test.p95), `longest ${showSeconds(highest(test.samples))}`),
        figure("Share", showShare(test.seconds, totalSeconds()), "of all test time"),
      ),
  ];
}

function testSlowdown(name) {
  const slowdown = slowdownsOfYear().find((each) => each.test === name);
  if (!slowdown) return null;
  const { before, after, weeks, monday } = slowdown;
  const when = monday === null ? "" : `, in the week of ${showDay(monday)}`;
  const change = `From ${showSeconds(before)} to ${showSeconds(after)}${when}. `;
  const rows = weeks.map(([monday, seconds]) => ({ key: monday, monday, seconds }));
  const columns = [weekColumn, timeColumn("Time", (week) => week.seconds)];
  const chart = { label: "Its time by week", value: (week) => week.seconds, flagged: monday };
  return card(
    "Slowed down",
    [change, commitSentence(slowdown)],
    rows.length > 1 &&
      pair(
        weekChart(rows, chart, halfWidth()),
        h("div", {}, table("weeks", columns, rows.toReversed(), 6)),
      ),
  );
}

function testProfiles(name) {
  const cards = data.profiles.map((profile) => {
    const test = testNamed(name, profile);
    return test && samplesCard(profile, test);
  });
  return cards.some(Boolean)
    ? cards
    : empty("The store has no sample of this test, or the test no longer exists.");
}

function samplesCard(profile, test) {
  const samples = test.samples.map((seconds, at) => ({
    value: seconds,
    number: at + 1,
    run: test.runs[at],
    outcome: test.outcomes[at],
    x: test.samples.length > 1 ? at / (test.samples.length - 1) : 0.5,
    tick: String(at + 1),
    tip: `${showSeconds(seconds)}, ${OUTCOMES[test.outcomes[at]]}`,
  }));
  const columns = [
    { title: "Run", text: true, cell: (sample) => runLabel(sample.run) },
    { title: "Sample", cell: (sample) => sample.number, minor: true },
    { title: "Outcome", cell: (sample) => badge(OUTCOMES[sample.outcome]) },
    { title: "Time", cell: (sample) => showSeconds(sample.value) },
  ];
  const memory = test.gpu ? `, peak GPU memory ${showBytes(test.gpu)}` : "";
  return card(
    `On ${profile.name}`,
    `Median ${showSeconds(test.median)}, p95 ${showSeconds(test.p95)}${memory}.`,
    pair(
      lineChart("Samples, oldest first", samples, halfWidth()),
      h("div", {}, table("samples", columns, [...samples].reverse())),
    ),
  );
}

function testCosts(name) {
  const keys = [...(testNamed(name)?.uses ?? []), `import:${fileOf(name)}`];
  const costs = [...data.fixtures, ...data.imports].filter((cost) => keys.includes(cost.key));
  const remark = "Not part of its own time: a worker loads them once for all tests that share them.";
  return costs.length > 0 && card("Its import and fixtures", remark, costTable("costs", costs));
}

/** Where each try of it ran, in the runs that the report has. */
function testTries(name) {
  const rows = data.runs.flatMap((run) => {
    const tries = run.tracks.flatMap((track) => {
      const own = spansOf(track).filter((span) => span.name === name && span.kind !== "import");
      return own.map((span) => ({ ...span, run, track, key: `${track.key} ${span.start}` }));
    });
    return sortBy(tries, (each) => each.number ?? Infinity, false);
  });
  const title = (row) =>
    h(
      "a",
      { class: "link", href: runHref(row.run) },
      h("bdi", {}, shorten(row.run.id, 60)),
      h("small", {}, [row.track.name, showTry(row)].filter(Boolean).join(" · ")),
    );
  const columns = [
    { title: "Run, shard and worker", text: true, cell: title },
    { title: "Outcome", cell: (row) => outcomeBadge(row.outcome ?? row.kind, row.status) },
    timeColumn("Time", (row) => row.own),
  ];
  return rows.length > 0 && card("In the latest runs", null, table("tries", columns, rows, 10));
}

function testFailures(name) {
  return data.runs.map((run) => {
    const incidents = run.incidents.filter((each) => each.name === name);
    if (!incidents.length) return null;
    const list = incidentList(run.attemptIds[0], incidents, 10);
    return h("div", { "data-key": runKey(run) }, card(`Failed tries in ${run.id}`, null, list));
  });
}
