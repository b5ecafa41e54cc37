// Every test: search, sort and filter.

const OPERATOR_PARTS = ["operator", "dtype", "family", "device"];

function among(list) {
  const names = new Set(list.map((each) => each.test));
  return (test) => names.has(test.name);
}

// Each is a label, and a function that makes the filter.
const FILTERS = {
  second: ["Over 1 s", () => (test) => test.seconds > 1],
  minute: ["Over 1 min", () => (test) => test.seconds > 60],
  slower: ["Slowed down", () => among(data.regressions)],
  flaky: ["Flaky", () => among(flakyTests())],
  failed: ["Failed last time", () => (test) => test.outcomes.endsWith("f")],
  gpu: ["Using GPU memory", () => (test) => test.gpu > 0],
};

/** The parameters that links narrow the list by, each with its label and its filter. */
const NARROWINGS = {
  file: [(name) => `file: ${name}`, (name) => (test) => fileOf(test.name) === name],
  function: [(name) => `function: ${name}`, (name) => (test) => functionOf(test.name) === name],
  least: [
    (seconds) => `at least ${showSeconds(Number(seconds) || 0)}`,
    (seconds) => (test) => test.seconds >= Number(seconds),
  ],
  planned: [() => "in the plan", plannedFilter],
};
for (const part of OPERATOR_PARTS) {
  const filter = (name) => (test) => data.operators?.[part][test.at] === name;
  NARROWINGS[part] = [(name) => `${part}: ${name}`, filter];
}

function plannedFilter() {
  const unplanned = new Set(data.unplanned);
  return (test) => !unplanned.has(test.at);
}

const narrowingsIn = (query) => Object.keys(NARROWINGS).filter((name) => query.has(name));

function searchBox(query) {
  const search = ({ target, isComposing }) => isComposing || amend({ q: target.value, rows: null });
  return h("input", {
    id: "search",
    type: "search",
    value: query.get("q") ?? "",
    placeholder: "Search tests  ( / )",
    "aria-label": "Search tests",
    spellcheck: "false",
    oninput: search,
    oncompositionend: search,
  });
}

views.tests = {
  title: "Slowest tests",
  draw(query) {
    if (!testsOf().length) return noTimings();
    const tests = matching(query);
    const seconds = sum(tests.map((test) => test.seconds));
    const summary = [showCount(tests.length, "test"), showSeconds(seconds)];
    const filters = Object.entries(FILTERS).map(([value, [label]]) => [value, label]);
    return card(
      "Slowest tests",
      "Time is what the planner expects next: the median of the last three passes.",
      toolbar(
        searchBox(query),
        menu("Show", "only", [["", "All tests"], ...filters]),
        menu("Parameters", "fold", [
          ["", "Listed"],
          ["yes", "Summed"],
        ]),
        narrowingsIn(query).map(chip),
        h("output", {}, [...summary, showShare(seconds, totalSeconds())].join(" · ")),
      ),
      tests.length
        ? testTable(query.has("fold") ? summedByFunction(tests) : tests)
        : empty("No test matches."),
    );
  },
};

function chip(name) {
  if (name === "planned" && !data.unplanned.length) return null;
  const [label] = NARROWINGS[name];
  const onclick = () => amend({ [name]: null });
  const attributes = { title: "Remove this filter", "data-key": name, onclick };
  return h("button", attributes, `${shorten(label(route().query.get(name)), 70)} ✕`);
}

function matching(query) {
  let tests = testsOf();
  const words = (query.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) {
    const lower = memo("lower case", () => testsOf().map((test) => test.name.toLowerCase()));
    for (const word of words) tests = tests.filter((test) => lower[test.at].includes(word));
  }
  for (const name of narrowingsIn(query)) {
    const [, filter] = NARROWINGS[name];
    tests = tests.filter(filter(query.get(name)));
  }
  const only = query.get("only");
  return Object.hasOwn(FILTERS, only) ? tests.filter(FILTERS[only][1]()) : tests;
}

/** One row for each function, with the sums of its cases. */
function summedByFunction(tests) {
  const owners = memo("functions", () => testsOf().map((test) => functionOf(test.name)));
  return groupBy(tests, (test) => owners[test.at]).map((group) => {
    if (group.members.length === 1) return group.members[0];
    const column = (key) => group.members.map((test) => test[key]);
    const [median, p95, gpu] = [sum(column("median")), sum(column("p95")), highest(column("gpu"))];
    return Object.assign(group, { median, p95, gpu });
  });
}

function testTable(rows) {
  const [slower, flaky] = [among(data.regressions), among(flakyTests())];
  const title = (row) =>
    row.members
      ? testLink(`${row.name}[${row.members.length} cases]`, href("tests", { function: row.name }))
      : [
          slower(row) && badge("slower"),
          flaky(row) && badge("flaky"),
          row.outcomes.endsWith("f") && badge("failed"),
          row.outcomes.endsWith("s") && badge("skipped"),
          testLink(row.name),
        ];
  const gpu = { title: "GPU memory", key: (row) => row.gpu, cell: (row) => showBytes(row.gpu) };
  const columns = [
    nameColumn("Test", title),
    timeColumn("Time", (row) => row.seconds),
    hasHistory() && timeColumn("Median", (row) => row.median, true),
    hasHistory() && timeColumn("p95", (row) => row.p95, true),
    shareColumn(rows),
    hasHistory() && { title: "History", cell: sparkline, minor: true },
    data.profiles[0].gpu.some(Boolean) && { ...gpu, minor: true },
  ];
  return table("", columns, rows);
}
