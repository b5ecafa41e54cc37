// Why CI is slow, and what to fix first.

const PARTS = {
  test: "Tests",
  startup: "Start-up",
  import: "Imports",
  fixture: "Fixtures",
  retry: "Retries",
  other: "Between tests",
  idle: "Idle",
  unknown: "After a kill",
};

views.overview = {
  title: "Overview",
  draw() {
    const run = leadingRun();
    const latest = data.runs.filter((each) => each.isLatest);
    if (!testsOf().length && !run) return [unjudgedAlert(), noTimings()];
    return [
      headline(run),
      unjudgedAlert(),
      latest.map(troubleAlert),
      latest.map(runningAlert),
      suiteSlowdownAlert(),
      pair(adviceCard(), h("div", {}, wallTimeCard(run), slowestCard())),
    ];
  },
};

function headline(run) {
  const { planning, regressions, suiteSlowdown } = data;
  const flaky = flakyTests();
  const tests = `${showCount(testsOf().length, "test")} on ${data.profiles[0].name}`;
  // The suite's slow-down includes its tests'.
  const slowed = suiteSlowdown ? [suiteSlowdown] : regressions;
  const added = `${showSeconds(sum(slowed.map((each) => each.after - each.before)))} added`;
  const lost = sum(flaky.map((each) => each.lost));
  const known = (count, remark) =>
    count || hasHistory() ? [showNumber(count), remark] : ["–", "needs more runs"];
  return figures(
    figure("Total test time", showSeconds(totalSeconds()), tests, "#tests"),
    lastRunFigure(run) ?? predictedFigure(planning.now),
    suiteSlowdown
      ? figure("Slowed down", "The suite", added, "#changes")
      : figure("Slowed down", ...known(regressions.length, added), "#changes"),
    figure(
      "Flaky",
      ...known(flaky.length, `${showSeconds(lost)} lost to failed tries`),
      "#changes",
    ),
  );
}

function lastRunFigure(run) {
  const label = (verdict) => ["Last run ", badge(verdict)];
  const named = (id, remark) => (id ? [h("bdi", {}, shorten(id, 60)), h("br"), remark] : remark);
  if (data.unjudged) return figure(label("incomplete"), "–", named(data.unjudged.id, "no results"));
  if (!run) return null;
  return figure(label(run.verdict), showWall(run), named(run.id, summaryOf(run)), runHref(run));
}

function unjudgedAlert() {
  return data.unjudged && alertLine(badge("incomplete"), data.unjudged.reason);
}

/** Says why a run is not green where no failed test explains it. */
function troubleAlert(run) {
  const [first, ...others] = run.problems;
  if (!first) return null;
  const more = others.length ? `, and ${showCount(others.length, "other problem")}` : "";
  const link = h("a", { class: "link", href: runHref(run) }, shorten(first, 300) + more);
  return alertLine(badge(run.verdict), link);
}

function suiteSlowdownAlert() {
  const slowdown = recentSlowdowns().find((each) => each.isSuite);
  if (!slowdown) return null;
  const { before, after } = slowdown;
  const text =
    `The whole suite has slowed down from ${showSeconds(before)} to ${showSeconds(after)}, ` +
    "and its machines do not explain that.";
  const link = h("a", { class: "link", href: href("changes") }, text);
  return alertLine(badge("slower", showRatio(after / before)), link, " ", commitSentence(slowdown));
}

function predictedFigure({ shards, makespan, lower_bound }) {
  const label = `Predicted on ${showCount(shards, "shard")}`;
  const remark = `no plan can beat ${showSeconds(lower_bound)}`;
  return figure(label, showSeconds(makespan), remark, "#shards");
}

function adviceCard() {
  const title = "What would shorten CI most";
  if (!data.planning) return card(title, null, noTimings());
  const { advice, now, assumed, estimatedSavings } = data.planning;
  const basis = assumed
    ? `Assuming ${showCount(now.shards, "shard")}; give yours with --shards.`
    : `On ${showCount(now.shards, "shard")}, counting each worker as one.`;
  const remark = `${basis} Each saving is by itself, from a predicted ${showSeconds(now.makespan)}.`;
  const sign = estimatedSavings ? "≈ −" : "−";
  const item = (each) =>
    h(
      "li",
      { "data-key": each.action },
      h(
        "a",
        { href: href(each.view, each.query) },
        h("strong", {}, each.action),
        each.subject ? code(each.subject) : null,
        h("small", {}, each.reason),
      ),
      meter(each.saves / advice[0].saves, sign + showSeconds(each.saves)),
    );
  const list = h("ol", { class: "advice" }, advice.map(item));
  return card(
    title,
    remark,
    h("a", { class: "shard-advice", href: href("shards") }, recommendationText()),
    advice.length ? list : empty("No single change to the tests would save much."),
  );
}

function wallTimeCard(run) {
  const title = "Where the last run went";
  if (!run) return card(title, null, noRuns());
  const { wall, parts } = run.breakdown;
  const kinds = Object.keys(PARTS).filter((kind) => kind !== "unknown" || parts.unknown > 0);
  const slice = (kind) =>
    h("i", { class: `fill ${kind}`, style: `flex:${parts[kind] / wall}`, "data-tip": PARTS[kind] });
  const entry = (kind) =>
    h(
      "li",
      {},
      h("i", { class: `fill ${kind}` }),
      PARTS[kind],
      h("b", {}, showSeconds(parts[kind])),
      h("small", {}, showShare(parts[kind], wall)),
    );
  return card(
    title,
    `The average of ${showCount(workerCount(run), "worker")}, over ${showWall(run)}.`,
    h("div", { class: "stack", "aria-hidden": "true" }, kinds.filter((k) => parts[k]).map(slice)),
    h("ul", { class: "parts" }, kinds.map(entry)),
  );
}

function slowestCard() {
  const tests = testsOf();
  if (!tests.length) return null;
  let count = 0;
  for (let left = totalSeconds() / 2; left > 0 && count < tests.length; count++)
    left -= tests[count].seconds;
  const columns = [
    { title: "Test", text: true, cell: (test) => testLink(test.name) },
    hasHistory() && { title: "History", cell: sparkline, minor: true },
    { title: "Time", cell: (test) => showSeconds(test.seconds) },
  ];
  const remark = `Half of the time is in ${showCount(count, "test")}.`;
  return card("Slowest tests", remark, table("top", columns, tests.slice(0, 4)));
}
