// Tests that have slowed down, and tests that fail by chance.

views.changes = {
  title: "Slowed down and flaky",
  draw() {
    const flaky = flakyTests();
    if (!hasHistory() && !flaky.length) {
      const text =
        "Changes need a history, and no test has two samples. Add more runs to the store.";
      return empty(text, "shardctl run", "shardctl import OLD_FILE NEW_FILE");
    }
    return [regressionsCard(), flakyCard(flaky), paceCard()];
  },
};

const changedTest = {
  title: "Test",
  text: true,
  key: (row) => row.test,
  cell: (row) => (row.isSuite ? h("strong", {}, "The whole suite") : testLink(row.test)),
};
const itsHistory = { title: "History", minor: true, cell: (row) => sparkline(testNamed(row.test)) };

/** The columns that every table of slow-downs begins with. */
function slowdownColumns() {
  const ratio = (row) => row.after / row.before;
  return [
    { ...changedTest, cell: (row) => [changedTest.cell(row), commitLine(row)] },
    timeColumn("Before", (row) => row.before, true),
    timeColumn("After", (row) => row.after),
    { title: "Change", key: ratio, cell: (row) => badge("slower", showRatio(ratio(row))) },
  ];
}

function regressionsCard() {
  const rows = recentSlowdowns();
  const columns = [
    ...slowdownColumns(),
    itsHistory,
    countColumn("Slow runs", (row) => row.samples),
    { title: "Since", minor: true, key: (row) => row.run ?? 0, cell: (row) => runLabel(row.run) },
  ];
  return card(
    "Slowed down",
    "Beyond the test's own noise and the machine's pace. One slow run may yet be an outlier.",
    rows.length ? table("slower", columns, rows, 15) : empty("No test has."),
  );
}

function flakyCard(flaky) {
  const columns = [
    changedTest,
    {
      title: "Flaked in",
      key: (row) => row.flakes,
      cell: (row) => `${row.flakes} of ${showCount(row.runs, "run")}`,
    },
    timeColumn("Time lost", (row) => row.lost, true),
    itsHistory,
    {
      title: "Last in",
      minor: true,
      key: (row) => (row.unmergedRun ? Infinity : (row.last ?? 0)),
      cell: (row) => (row.unmergedRun ? unmergedLabel(row.unmergedRun) : runLabel(row.last)),
    },
  ];
  const none = empty("None was seen. Retries bring them to light.", "shardctl run --retries 2");
  return card(
    "Flaky",
    "Passed on a retry, or both failed and passed on one commit.",
    flaky.length ? table("flaky", columns, flaky, 15) : none,
  );
}

function unmergedLabel(run) {
  const name = h("bdi", {}, shorten(run.id, 60));
  return h("a", { class: "link", href: runHref(run) }, name, h("small", {}, "not merged yet"));
}

function paceCard() {
  // The machines' own measure has shown that the code is to blame.
  if (data.suiteSlowdown) return null;
  const odd = data.records.filter(({ pace }) => pace && Math.abs(Math.log(pace)) > Math.log(1.25));
  const pace = (run) =>
    run.pace > 1 ? `${showRatio(run.pace)} slower` : `${showRatio(1 / run.pace)} faster`;
  const columns = [
    { title: "Run", text: true, cell: (run) => runLabel(run.serial) },
    { title: "The typical test", cell: pace },
  ];
  const remark =
    "Most tests changed together, so it is put down to the machine or to something they all use.";
  return (
    odd.length > 0 &&
    card("Runs at another pace", remark, table("pace", columns, odd.reverse(), 10))
  );
}
