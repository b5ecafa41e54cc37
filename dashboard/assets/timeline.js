// One run: what failed or did not run, and what each worker did.

views.timeline = {
  title: "Runs",
  draw(query) {
    if (data.unjudged && !query.has("run")) return [unjudgedAlert(), otherRunsCard()];
    const run = query.has("run") ? runWithKey(query.get("run")) : leadingRun();
    if (!run) return query.has("run") ? missingRun(query.get("run")) : noRuns();
    // Without its name in the address, the next run to start would take its place.
    if (data.live && query.get("run") !== runKey(run)) rewriteAddress({ run: runKey(run) });
    const range = rangeOf(query, chartEnd(run));
    const content = [
      runFigures(run),
      runningAlert(run),
      run.shards.filter(wasCutShort).map((shard) => cutShortAlert(shard, run)),
      run.incidents.length > 0 &&
        card("What went wrong", null, incidentList("incidents", run.incidents, 10)),
      notRunCard(run),
      card(
        "Timeline",
        "One lane a worker. Tab reaches the bars, and the arrow keys move among them.",
        toolbar(zoomButtons(range)),
        lanes(run, range),
        lanesLegend(run),
      ),
      runningCard(run),
      pair(shardsCard(run), missesCard(run)),
    ];
    return [runChooser(run), h("div", { "data-key": run.id }, content)];
  },
  settle: settleLanes,
  focusAfterOwnLink: () => byId("menu-run"),
};

const describeRun = (run) => `${run.id} · ${showTime(run.time)} · ${run.verdict}`;

function runChooser(run) {
  const options = data.runs.map((each) => [runKey(each), describeRun(each)]);
  const choose = (key) => (location.hash = href("timeline", { run: key }));
  const leading = leadingRun();
  return toolbar(
    menu("Run", "run", options, { chosen: runKey(run), choose }),
    h("small", {}, [run.profile, run.commit?.slice(0, 12)].filter(Boolean).join(" · ")),
    leading?.time > run.time &&
      h("a", { class: "link", href: runHref(leading) }, "There is a newer run"),
  );
}

function missingRun(key) {
  const text =
    `This report has no run “${key.split("~")[0]}”. ` +
    "It holds only the latest runs whose logs it was given.";
  return [empty(text, "shardctl dashboard FOLDER_OF_LOGS"), otherRunsCard()];
}

function otherRunsCard() {
  const link = (run) =>
    h("li", {}, h("a", { class: "link", href: runHref(run) }, describeRun(run)));
  const list = h("ul", {}, data.runs.map(link));
  return data.runs.length > 0 && card("The runs that it has", null, list);
}

/** As the last line of `shardctl merge` has it. */
function summaryOf(run) {
  const counts = {
    ...run.counts,
    flaky: Object.keys(run.flaky).length,
    "not run": run.notRun.length,
    "to go": run.toGo,
  };
  const parts = Object.entries(counts).filter(([, count]) => count > 0);
  const words = parts.map(([kind, count]) => `${showNumber(count)} ${kind}`);
  if (run.filesNotRun.length) words.push(`${showCount(run.filesNotRun.length, "file")} not run`);
  return words.join(", ") || "no tests";
}

/** A killed shard went on for an unknown time after the last line of its logs. */
function showWall(run) {
  return `${hasKilledShard(run) ? "≥ " : ""}${showSeconds(run.breakdown.wall)}`;
}

function runFigures(run) {
  const { wall, parts } = run.breakdown;
  const predicted = highest(run.shards.map((shard) => shard.predicted));
  const results = showNumber(sum(Object.values(run.counts)));
  const workers = showCount(workerCount(run), "worker");
  return figures(
    figure(["Results ", badge(run.verdict)], results, summaryOf(run)),
    figure(
      "Wall time",
      showWall(run),
      predicted ? `predicted ${showSeconds(predicted)}` : "no prediction",
    ),
    figure("In tests", showShare(parts.test, wall), `of the time of ${workers}`),
    figure("Idle", showShare(parts.idle, wall), `${showSeconds(parts.idle)} a worker`),
  );
}

function cutShortAlert({ index, state, underWay }, run) {
  const who = run.shards.length + run.missingShards.length > 1 ? `Shard ${index}` : "The run";
  const what = state === "killed" ? "did not finish" : "was interrupted";
  const link = (name, at) => [
    at ? ", " : " It was running ",
    h("a", { class: "link", href: href("test", { id: name }) }, code(name)),
  ];
  return alertLine(badge("unfinished"), `${who} ${what}.`, underWay.map(link));
}

/** Names the test that has been running longest, which is the one that hangs if any does. */
function runningAlert(run) {
  if (run.verdict !== "running") return null;
  const [longest] = runningTests(run);
  const doing = longest
    ? [" has been in ", code(longest.name), ` for ${showSeconds(longest.seconds)}.`]
    : " is in no test at the moment.";
  const link = h("a", { class: "link", href: runHref(run) }, h("bdi", {}, shorten(run.id, 60)));
  return alertLine(badge("running"), link, doing);
}

function runningCard(run) {
  const rows = runningTests(run);
  const columns = [
    nameColumn("Test", (row) => testLink(row.name)),
    { title: "Worker", cell: (row) => row.place, minor: true },
    timeColumn("So far", (row) => row.seconds),
  ];
  return rows.length > 1 && card("Running now", null, table("running", columns, rows, 10));
}

function notRunCard(run) {
  const rows = [
    ...run.filesNotRun.map(([name, shard]) => ({ name, shard, isFile: true })),
    ...run.notRun.map(([name, shard]) => ({ name, shard })),
  ];
  const underWay = new Set(run.shards.flatMap((shard) => shard.underWay));
  const title = ({ name, isFile }) =>
    isFile
      ? [code(name), h("small", {}, "the whole file")]
      : [underWay.has(name) && badge("unfinished"), testLink(name)];
  const columns = [
    nameColumn("Test", title),
    { title: "Shard", key: (row) => row.shard ?? 0, cell: (row) => row.shard },
  ];
  const remark = "These have no result. Run their shard again, with --resume to skip what passed.";
  return rows.length > 0 && card("Not run", remark, table("unrun", columns, rows, 10));
}

function shardsCard(run) {
  const missing = run.missingShards.map((index) => ({ index, state: "missing", tests: 0 }));
  const rows = sortBy([...run.shards, ...missing], (shard) => shard.state === "finished", true);
  const notes = {
    running: ["running"],
    killed: ["unfinished", "did not finish"],
    interrupted: ["unfinished", "interrupted"],
    missing: ["incomplete", "no log"],
  };
  const title = ({ state, index, host }) => [
    state in notes && badge(...notes[state]),
    index,
    h("small", {}, host),
  ];
  const actual = timeColumn("Actual", (shard) => shard.seconds);
  const columns = [
    { title: "Shard", text: true, cell: title },
    countColumn("Tests", (shard) => shard.tests),
    countColumn("Attempts", (shard) => shard.attempts ?? 0),
    timeColumn("Predicted", (shard) => shard.predicted || undefined),
    {
      ...actual,
      // A killed shard may well have been the slowest.
      key: (shard) => (shard.state === "killed" ? Infinity : actual.key(shard)),
      cell: (shard) => [shard.state === "killed" && "≥ ", actual.cell(shard)],
    },
  ];
  return card("Shards", "Each one's latest attempt.", table("shards", columns, rows, 16));
}

function missesCard(run) {
  const planned = (span) => span.kind === "test" && typeof span.predicted === "number";
  const tracks = run.tracks.filter((track) => track.isLatest);
  const worst = ofObject(run.tracks, () => {
    const tests = tracks.flatMap((track) => spansOf(track).filter(planned));
    return sortBy(tests, (span) => Math.abs(span.own - span.predicted), false);
  });
  const columns = [
    nameColumn("Test", (span) => testLink(span.name)),
    timeColumn("Predicted", (span) => span.predicted),
    timeColumn("Actual", (span) => span.own),
  ];
  const content = worst.length
    ? table("misses", columns, worst, 6)
    : empty("Nothing was predicted.");
  return card("Furthest from the prediction", null, content);
}
