// A run's workers against time. The address has the range in view as `from` and `span`, in
// seconds, so that it stays the same while the run grows.

const LEAST_BAR = 3; // Pixels. Narrower neighbours of one kind are drawn as one bar.
const MOST_ZOOM = 4096; // A browser cannot lay out a much wider element.
const PAN_MILLISECONDS = 120;

/** The key of the one bar that Tab stops at. The arrow keys reach the others. */
let tabStop = null;
let panTimer = null;

function chartEnd(run) {
  const { wall } = run.breakdown;
  // A wild prediction must not squeeze the run into a corner.
  const near = run.tracks.map((track) => track.predicted).filter((seconds) => seconds <= wall * 2);
  // An earlier attempt may have been longer than those that count.
  const ends = run.tracks.map((track) => highest(spansOf(track).map((s) => s.start + s.seconds)));
  const end = highest([wall, ...near, ...ends]) * (hasKilledShard(run) ? 1.15 : 1.02) || 1;
  // The scale of a run in progress changes in a few steps, and not with every result.
  return run.verdict === "running" ? timeTicks(end, 3).at(-1) : end;
}

function rangeOf(query, end) {
  const asked = Number(query.get("span"));
  if (!(asked > 0)) return { from: 0, span: end, end };
  const span = Math.max(Math.min(asked, 1e9), end / MOST_ZOOM);
  return { from: Math.max(Number(query.get("from")) || 0, 0), span, end };
}

/** Shows `wanted` seconds around `centre`. */
function zoomTo(centre, wanted, end) {
  if (wanted >= end * 0.999) return amend({ from: null, span: null });
  const span = Number(Math.max(wanted, end / MOST_ZOOM).toPrecision(6));
  const from = Math.min(Math.max(centre - span / 2, 0), end - span);
  amend({ from: Number(from.toFixed(6)), span });
}

const scrolledFrom = (box, span) => (box.scrollLeft / box.clientWidth) * span;

function zoomButtons({ span, end }) {
  function button(id, label, factor) {
    const centre = () => scrolledFrom(byId("lanes"), span) + span / 2;
    const onclick = () => zoomTo(centre(), span * factor, end);
    // A button that is disabled outright would lose the focus.
    const isSpent = factor > 1 && !route().query.has("span");
    return h("button", { id, onclick, "aria-disabled": String(isSpent) }, label);
  }
  return [
    button("zoom-in", "Zoom in", 1 / 2),
    button("zoom-out", "Zoom out", 2),
    button("zoom-whole", "Whole run", Infinity),
  ];
}

/** Scrolls to the range in the address, unless the reader has come there by scrolling. */
function settleLanes(query) {
  const box = byId("lanes");
  if (!box) return;
  const wanted = panState(box, query);
  if (box.panState === wanted) return;
  box.panState = wanted;
  box.scrollLeft = (Number(query.get("from")) / Number(box.dataset.span)) * box.clientWidth;
}

const panState = (box, query) => [query.get("from"), query.get("span"), box.clientWidth].join();

function onPan({ currentTarget: box }) {
  clearTimeout(panTimer);
  panTimer = setTimeout(() => {
    if (!box.isConnected) return;
    const span = Number(box.dataset.span);
    const from = scrolledFrom(box, span);
    // Scrolling is in whole pixels, and their rounding must not creep into the address.
    if (Math.abs(from - Number(route().query.get("from"))) < span / box.clientWidth) return;
    rewriteAddress({ from: Number(from.toFixed(6)) });
    box.panState = panState(box, route().query);
    draw();
  }, PAN_MILLISECONDS);
}

function lanes(run, range) {
  const { from, span, end } = range;
  const pixels = cardWidth() - 130;
  const length = (seconds) => `${(100 * seconds) / span}cqw`;
  const left = (seconds) => `left:${length(seconds)}`;
  const rows = run.tracks.map((track) => {
    const bars = joinNarrow(track, (LEAST_BAR * span) / pixels);
    return { track, bars: nearRange(bars, range) };
  });
  const all = rows.flatMap((row) => row.bars);
  const stop = all.find((b) => b.key === tabStop) ?? all.find((b) => b.start >= from) ?? all[0];

  function bar(each) {
    const isLink = each.count === 1 && !["startup", "import", "fixture"].includes(each.kind);
    const seconds = each.isOpenEnded ? end - each.start : each.seconds;
    const description = describeSpan(each);
    return h(isLink ? "a" : "button", {
      class: `bar fill ${styleOf(each)}`,
      style: `${left(each.start)};width:${length(seconds)}`,
      href: isLink && href("test", { id: each.name }),
      onclick: !isLink && (() => zoomToBar(each, end)),
      tabindex: each === stop ? 0 : -1,
      "aria-label": description,
      "data-tip": description,
      "data-key": each.key,
    });
  }

  function mark(each) {
    const style = left(each.start + each.seconds);
    return h("b", { class: `mark ${styleOf(each)}`, style, "aria-hidden": "true" }, signOf(each));
  }

  function lane({ track, bars }) {
    const tip = `predicted end: ${showSeconds(track.predicted)}`;
    const attributes = { role: "group", "aria-label": track.name, "data-key": track.key };
    return h(
      "div",
      { class: `lane ${track.isLatest ? "" : "earlier"}`, ...attributes },
      bars.map(bar),
      bars.filter(signOf).map(mark),
      track.predicted > 0 &&
        track.predicted <= end &&
        h("i", { class: "predicted", style: left(track.predicted), "data-tip": tip }),
    );
  }

  const step = timeTicks(span, Math.max(pixels / 110, 3))[1];
  const last = Math.min(from + 2 * span, end - (45 * span) / pixels);
  const ticks = [];
  for (let at = Math.max(Math.floor((from - span) / step), 0); at * step < last; at++) {
    ticks.push(h("span", { style: left(at * step) }, showTick(at * step, step)));
  }
  const chart = h(
    "div",
    { class: "canvas", style: `width:${length(Math.max(end, from + span))}` },
    h("div", { class: "axis" }, ticks),
    rows.map(lane),
  );
  const names = run.tracks.map(({ name }) => h("span", { title: name }, name));
  const box = { id: "lanes", class: "scroll", tabindex: -1, "data-span": span };
  const handlers = { onscroll: onPan, onkeydown: onLaneKey, onfocusin: onBarFocus };
  return h(
    "div",
    { class: "timeline" },
    h("div", { class: "workers" }, names),
    h("div", { ...box, ...handlers }, chart),
  );
}

function zoomToBar({ key, start, seconds }, end) {
  tabStop = key;
  zoomTo(start + seconds / 2, seconds * 1.5, end);
  byId("lanes").querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
}

function onBarFocus({ currentTarget: box, target }) {
  if (!target.matches(".bar")) return;
  box.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  target.tabIndex = 0;
  tabStop = target.dataset.key;
}

function onLaneKey(event) {
  const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const across = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const isShortcut = event.altKey || event.metaKey || event.ctrlKey;
  if (!(along || across) || isShortcut || !event.target.matches(".bar")) return;
  event.preventDefault();
  const [bar, lane] = [event.target, event.target.parentNode];
  const barsOf = (each) => [...(each?.querySelectorAll(".bar") ?? [])];
  let next;
  if (along) {
    const bars = barsOf(lane);
    next = bars[bars.indexOf(bar) + along];
  } else {
    const filled = [...event.currentTarget.querySelectorAll(".lane:has(.bar)")];
    const bars = barsOf(filled[filled.indexOf(lane) + across]);
    next = bars.findLast((each) => each.offsetLeft <= bar.offsetLeft) ?? bars[0];
  }
  next?.scrollIntoView({ block: "nearest", inline: "nearest" });
  next?.focus({ preventScroll: true });
}

/** Those within a screen of the range, and one more on each side for the arrow keys to reach. */
function nearRange(bars, { from, span }) {
  const first = bars.findIndex((bar) => bar.start + bar.seconds >= from - span);
  const last = bars.findLastIndex((bar) => bar.start <= from + 2 * span);
  return first < 0 ? bars.slice(-1) : bars.slice(Math.max(first - 1, 0), last + 2);
}

function joinNarrow(track, least) {
  const bars = [];
  for (const span of spansOf(track)) {
    const last = bars.at(-1);
    const reach = last && span.start + span.seconds - last.start;
    if (last && span.seconds < least && reach < 4 * least && styleOf(last) === styleOf(span)) {
      Object.assign(last, { seconds: Math.max(reach, last.seconds), count: last.count + 1 });
    } else {
      bars.push({ ...span, count: 1, key: `${track.key} ${span.start} ${span.name}` });
    }
  }
  const lastTest = bars.findLast((bar) => bar.kind !== "fixture" && bar.kind !== "import");
  // Nothing says when a test ended whose shard was killed.
  if (lastTest?.kind === "unfinished") lastTest.isOpenEnded = !track.hasEnd;
  return bars;
}

function styleOf({ kind, status }) {
  if (!status) return kind;
  return status === "stands" ? "failure" : "forgiven";
}

function signOf({ kind, outcome, status }) {
  if (kind === "unfinished") return MARKS.unfinished;
  return status ? MARKS[status === "stands" ? outcome : status] : "";
}

function describeSpan(span) {
  const { kind, name, count, seconds, outcome, status, own, predicted } = span;
  if (count > 1) return `${shorten(name, 200)}\nand ${count - 1} more: ${showSeconds(seconds)}`;
  const facts = [outcome ?? kind, status !== "stands" && status, showTry(span)];
  if (kind !== "unfinished") facts.push(showSeconds(own ?? seconds));
  else if (seconds > 0) facts.push(`at least ${showSeconds(seconds)}`);
  if (typeof predicted === "number") facts.push(`predicted ${showSeconds(predicted)}`);
  return `${shorten(name, 200)}\n${facts.filter(Boolean).join(", ")}`;
}

function lanesLegend(run) {
  const swatch = (kind) => h("li", {}, h("i", { class: `fill ${kind}` }), PARTS[kind]);
  const tries = run.incidents.filter((each) => each.is_test);
  const signs = new Set(
    tries.map((each) => (each.status === "stands" ? each.outcome : each.status)),
  );
  if (run.shards.some(wasCutShort)) signs.add("unfinished");
  return h(
    "ul",
    { class: "legend" },
    ["startup", "import", "test", "fixture"].map(swatch),
    [...signs].map((kind) =>
      h("li", {}, badge(kind, kind === "earlier" ? "failed earlier" : kind)),
    ),
    h("li", {}, h("i", { class: "dashes" }), "Predicted end"),
  );
}
