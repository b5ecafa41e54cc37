// Times by week, and the slow-downs among them.

const WEEK = 7 * 86400;
const FIRST_MONDAY = 4 * 86400;
const WIDEST_GAP = 26 * WEEK; // One run on a wrong clock must not squeeze the year into a corner.

/** Weeks begin on Monday at 00:00 UTC, wherever the reader is. */
const weekOf = (time) => Math.floor((time - FIRST_MONDAY) / WEEK) * WEEK + FIRST_MONDAY;
const dateFormat = (parts) => new Intl.DateTimeFormat([], { ...parts, timeZone: "UTC" });
const DATE_FORMATS = {
  day: { dateStyle: "medium" },
  dayOfMonth: { month: "short", day: "numeric" },
  month: { month: "short" },
  monthOfYear: { month: "short", year: "numeric" },
};

function showDate(time, form) {
  return memo(`dates by ${form}`, () => dateFormat(DATE_FORMATS[form])).format(time * 1000);
}

const showDay = (time) => showDate(time, "day");

const weekColumn = {
  title: "Week of",
  text: true,
  key: (row) => row.monday ?? 0,
  cell: (row) => (row.monday === null ? "" : showDay(row.monday)),
};

/** A few weeks each have their day below them, and of more the first in each month. */
function weekTick(weeks, at) {
  const { monday } = weeks[at];
  if (weeks.at(-1).monday - weeks[0].monday < 12 * WEEK) return showDate(monday, "dayOfMonth");
  const dates = [monday, weeks[at - 1]?.monday].map((time) => new Date(time * 1000));
  if (dates[0].getUTCFullYear() !== dates[1].getUTCFullYear())
    return showDate(monday, "monthOfYear");
  return dates[0].getUTCMonth() === dates[1].getUTCMonth() ? "" : showDate(monday, "month");
}

/** `weeks` have a `monday`, oldest first. The line breaks where one is missing. */
function weekChart(weeks, { label, value, show = showSeconds, scale, flagged }, width) {
  let place = 0;
  const points = weeks.map((week, at) => {
    const step = at ? week.monday - weeks[at - 1].monday : 0;
    place += Math.min(step, WIDEST_GAP);
    return {
      x: place,
      value: value(week),
      afterGap: step > WEEK,
      tick: weekTick(weeks, at),
      tip: `Week of ${showDay(week.monday)}: ${show(value(week))}`,
      flag: week.monday === flagged && "slowed down",
    };
  });
  for (const p of points) p.x = place ? p.x / place : 0.5;
  return lineChart(label, points, width, scale);
}

/** Those that the store's samples show, in the form of the trend's. The whole suite's is first. */
function recentSlowdowns() {
  return memo("recent slow-downs", () => {
    const weeks = new Map(data.trend.recentWeeks);
    const suite = data.suiteSlowdown ? [{ ...data.suiteSlowdown, isSuite: true }] : [];
    return [...suite, ...data.regressions].map((slowdown) => {
      const record = recordOf(slowdown.run);
      return {
        ...slowdown,
        monday: record?.time ? weekOf(record.time) : null,
        first_slow_commit: record?.commit,
        weeks: weeks.get(slowdown.test) ?? [],
      };
    });
  });
}

/** One for each test. The samples know a recent one's commits better than the weeks do. */
function slowdownsOfYear() {
  const recent = recentSlowdowns();
  const isListed = among(recent);
  return [...recent, ...data.trend.slowdowns.filter(({ test }) => !isListed({ name: test }))];
}

/** In the form that `git log` takes. A click selects all of it. */
function commitRange({ last_fast_commit: fast, first_slow_commit: slow }) {
  if (!slow) return null;
  const from = fast && fast !== slow ? [`${fast.slice(0, 12)}..`, h("wbr")] : null;
  return h("bdi", { class: "name commits" }, from, slow.slice(0, 12));
}

function commitLine(slowdown) {
  const range = commitRange(slowdown);
  return range && h("small", {}, "began in ", range);
}

function commitSentence(slowdown) {
  const range = commitRange(slowdown);
  return range && ["It began in ", range, "."];
}
