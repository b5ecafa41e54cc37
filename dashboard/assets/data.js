// The report's data, as dashboard/payload.py and dashboard/run_payload.py lay it out.

const data = {};
/**
 * The views, by their names in the address. Each has a `title` and a `draw(query)`, which returns
 * elements made from `data` and the query alone. It may have:
 * - `under`: the view whose tab it belongs to, in place of a tab of its own;
 * - `settle(query)`: called once it is on the screen;
 * - `focusAfterOwnLink()`: an element. A link from the view to itself then keeps the scrolling.
 */
const views = {};
const OUTCOMES = { p: "passed", k: "flaky", f: "failed", s: "skipped" };
let memos = new Map();

async function readEmbedded() {
  const { type, textContent } = byId("data");
  if (type === "application/json") return JSON.parse(textContent);
  const binary = atob(textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** A run whose stamp the page has seen comes without its content. */
function accept(sections) {
  const known = new Map(data.runs?.map((run) => [run.stamp, run]));
  const runs = sections.runs.map((run) => ({ ...known.get(run.stamp), ...run }));
  Object.assign(data, sections, { runs });
  if (sections.names) memos = new Map();
}

/** Computes a value once for each state of the store. */
function memo(key, compute) {
  if (!memos.has(key)) memos.set(key, compute());
  return memos.get(key);
}

/** One row of a profile's columns. */
class Test {
  constructor(profile, at) {
    this.profile = profile;
    this.at = at;
    this.name = data.names[profile.test?.[at] ?? at];
    this.seconds = profile.seconds[at];
    this.median = profile.median[at];
    this.p95 = profile.p95[at];
    this.gpu = profile.gpu[at];
    const pattern = profile.patterns[profile.pattern[at]];
    this.runs = pattern[0];
    this.outcomes = pattern[1];
    this.uses = pattern[2];
  }

  get samples() {
    return JSON.parse(this.profile.samples[this.at]);
  }
}

/** A profile's tests, slowest first. The first profile is the one that the report is about. */
function testsOf(profile = data.profiles[0]) {
  return memo(profile, () => profile.seconds.map((_, at) => new Test(profile, at)));
}

function testNamed(name, profile = data.profiles[0]) {
  const byName = () => new Map(testsOf(profile).map((test) => [test.name, test]));
  return memo(`names of ${profile.name}`, byName).get(name);
}

const totalSeconds = () => memo("total", () => sum(data.profiles[0].seconds));
const hasHistory = () => data.profiles[0].patterns.some(([runs]) => runs.length > 1);
const recordOf = (serial) => data.records.find((record) => record.serial === serial);

const fileOf = (name) => name.split("::", 1)[0];

function functionOf(name) {
  const start = name.indexOf("::");
  const bracket = start < 0 ? -1 : name.indexOf("[", start);
  return bracket < 0 ? name : name.slice(0, bracket);
}

/** Sums tests by a key, the slowest group first. */
function groupBy(tests, keyOf) {
  const groups = new Map();
  for (const test of tests) {
    const name = keyOf(test);
    let group = groups.get(name);
    if (!group) groups.set(name, (group = { name, seconds: 0, members: [] }));
    group.seconds += test.seconds;
    group.members.push(test);
  }
  return [...groups.values()].sort((a, b) => b.seconds - a.seconds);
}

/** The store's flaky tests, with those of the runs that have not been merged into it. */
function flakyTests() {
  const rows = new Map(data.flaky.map((row) => [row.test, { ...row }]));
  for (const run of data.runs.filter((each) => !each.isMerged).reverse()) {
    for (const [test, lost] of Object.entries(run.flaky)) {
      const runs = new Set(testNamed(test)?.runs).size;
      const row = rows.get(test) ?? { test, flakes: 0, runs, lost: 0 };
      const more = { flakes: row.flakes + 1, runs: row.runs + 1, lost: row.lost + lost };
      rows.set(test, { ...row, ...more, unmergedRun: run });
    }
  }
  return [...rows.values()].sort((a, b) => b.flakes - a.flakes || b.lost - a.lost);
}

// Runs

const VERDICTS_WORST_FIRST = ["failed", "running", "incomplete", "passed"];
const derived = new WeakMap();

/** Computes a value once for a part of the data. */
function ofObject(part, compute) {
  if (!derived.has(part)) derived.set(part, compute());
  return derived.get(part);
}

/**
 * Of the suites and lanes that `merge` judges together, the one that needs a look most.
 * There is none if their logs are missing: see `data.unjudged`.
 */
function leadingRun() {
  const rank = (run) => VERDICTS_WORST_FIRST.indexOf(run.verdict);
  const latest = data.runs.filter((run) => run.isLatest);
  return latest.sort((a, b) => rank(a) - rank(b))[0];
}

/** The same shards on the same code get the same id again, so an attempt tells such runs apart. */
const runKey = (run, attempt = run.attemptIds[0]) => `${run.id}~${attempt}`;
const runHref = (run) => href("timeline", { run: runKey(run) });

function runWithKey(key) {
  const matches = (run) => run.id === key || run.attemptIds.some((id) => runKey(run, id) === key);
  return data.runs.find(matches);
}

const workerCount = (run) => run.tracks.filter((track) => track.isLatest).length;
const hasKilledShard = (run) => run.shards.some((shard) => shard.state === "killed");
const wasCutShort = (shard) => shard.state === "killed" || shard.state === "interrupted";

/** The tests that are running now, the longest first. */
function runningTests(run) {
  const tests = run.tracks.flatMap((track) => {
    const [, name, , seconds] = track.spans.findLast(([kind]) => kind === "running") ?? [];
    return name ? [{ key: track.key, name, seconds, place: track.name }] : [];
  });
  return tests.sort((a, b) => b.seconds - a.seconds);
}

function spansOf(track) {
  return ofObject(track, () =>
    track.spans.map((row) => {
      const [kind, name, start, seconds, outcome, own, predicted, number, tries, status] = row;
      return { kind, name, start, seconds, outcome, own, predicted, number, tries, status };
    }),
  );
}
