// The parts that views are made of.

function card(title, remark, ...content) {
  const head = h("div", { class: "head" }, h("h2", {}, title), remark ? h("p", {}, remark) : null);
  return h("section", { class: "card", tabindex: -1, "data-key": title }, head, content);
}

function figure(label, value, remark, target) {
  const parts = [h("span", {}, label), h("strong", {}, value), h("small", {}, remark)];
  return h(target ? "a" : "div", { class: "figure", href: target }, parts);
}

const figures = (...each) => h("div", { class: "figures" }, each);
const pair = (...each) => h("div", { class: "pair" }, each);
const toolbar = (...each) => h("div", { class: "toolbar" }, each);
const alertLine = (...each) => h("p", { class: "alert" }, each);

/** Says that there is nothing to show, and which commands would change that. */
function empty(text, ...commands) {
  return h(
    "div",
    { class: "empty" },
    h("p", {}, text),
    commands.map((c) => h("code", {}, c)),
  );
}

function noTimings() {
  const text = "There are no timings yet. Run the suite, or bring the timings of another tool.";
  return empty(text, "shardctl run", "shardctl import .test_durations");
}

function noRuns() {
  const text = "There is no run log. Run the suite, or give the logs of your CI shards.";
  return empty(text, "shardctl run -j auto", "shardctl dashboard FOLDER_OF_LOGS");
}

const MARKS = {
  passed: "✓",
  xpassed: "✓",
  skipped: "○",
  xfailed: "○",
  flaky: "↻",
  earlier: "↷",
  quarantined: "⊘",
  withdrawn: "↩",
  cleared: "↻",
  unfinished: "?",
  running: "▸",
  failed: "✕",
  error: "✕",
  crashed: "‼",
  timeout: "◷",
  incomplete: "!",
  slower: "▲",
};

const badge = (kind, text = kind) =>
  h("span", { class: `badge ${kind}` }, `${MARKS[kind] ?? ""} ${text}`);
const code = (text) => h("bdi", { class: "name" }, breakable(text));

/** A name of bounded length, which wraps between its parts. */
function breakable(text) {
  return shorten(text, 200)
    .split(/(?<=\/|::|[^\W_]_)|(?=\[)/)
    .map((part) => [part, h("wbr")]);
}

/** A test's own name as a link, above its file and class. */
function testLink(name, target = href("test", { id: name })) {
  const cut = functionOf(name).lastIndexOf("::");
  return h(
    "a",
    { class: "test", href: target },
    code(cut < 0 ? name : name.slice(cut + 2)),
    cut < 0 ? null : h("small", {}, h("bdi", {}, breakable(name.slice(0, cut)))),
  );
}

function runLabel(serial) {
  const record = recordOf(serial);
  if (!record) return "a forgotten run";
  const facts = [record.commit?.slice(0, 12), record.time ? showTime(record.time) : null];
  return [h("bdi", {}, shorten(record.id, 60)), h("small", {}, facts.filter(Boolean).join(" · "))];
}

function meter(fraction, text) {
  const bar = h("i", { style: `width:${100 * Math.min(fraction || 0, 1)}%` });
  return h("span", { class: "meter" }, h("span", {}, bar), h("b", {}, text));
}

/** A menu bound to a parameter. `options` are [value, label], the default first. */
function menu(label, name, options, { chosen = route().query.get(name), choose } = {}) {
  choose ??= (value) => amend({ [name]: value });
  const onchange = ({ target }) => choose(target.value);
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen, "data-key": value }, shorten(text, 90)),
  );
  return h("label", {}, label, h("select", { id: `menu-${name}`, onchange }, items));
}
