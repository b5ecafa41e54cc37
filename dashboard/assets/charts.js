// Small SVG charts. They are drawn at the size that they are shown at, so text keeps its size.

const NARROW = 860;
const cardWidth = () => Math.max(mainElement().clientWidth - (innerWidth > 600 ? 90 : 50), 200);
const halfWidth = () => (innerWidth > NARROW ? (cardWidth() - 58) / 2 : cardWidth());

/** Round times from 0 to at least `most`, about `count` of them. */
function timeTicks(most, count) {
  const wanted = Math.max(most, 1e-3) / count;
  const unit = wanted >= 3600 ? 3600 : wanted > 30 ? 60 : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(wanted / unit, unit > 1 ? 1 : 0)));
  const sizes = power === 10 && unit < 3600 ? [1, 2, 3, 6, 12] : [1, 2, 5, 10];
  const step = sizes.map((size) => size * power * unit).find((size) => size >= wanted);
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, at) => at * step);
}

/** A dot for a pass, a ring for a skip, a diamond for a flaky pass, a cross for a failure. */
function point(x, y, outcome, r) {
  const attributes = { class: `point ${OUTCOMES[outcome]}` };
  const paths = {
    f: `M${x - r} ${y - r}l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`,
    k: `M${x - r} ${y}l${r} ${-r}l${r} ${r}l${-r} ${r}z`,
  };
  if (outcome in paths) return svg("path", { ...attributes, d: paths[outcome] });
  return svg("circle", { ...attributes, cx: x, cy: y, r: r * 0.8 });
}

function sparkline(test) {
  if (!test?.samples || test.samples.length < 2) return null;
  const { samples, outcomes } = test;
  const most = highest(samples) || 1;
  const places = samples.map((s, at) => [
    4 + (at * 88) / (samples.length - 1),
    22 - (18 * s) / most,
  ]);
  const label = samples.map(showSeconds).join(", ");
  const marked = (at) => outcomes[at] !== "p" || at === samples.length - 1;
  return svg(
    "svg",
    { class: "spark", width: 96, height: 26, role: "img", "aria-label": label, "data-tip": label },
    svg("polygon", { points: `4,24 ${places.join(" ")} 92,24` }),
    svg("polyline", { points: places.join(" ") }),
    places.map(([x, y], at) => marked(at) && point(x, y, outcomes[at], 2.5)),
  );
}

// The scales of a chart's values. Each has the `ticks` up to a highest value, and can `show` one.
const TIME_SCALE = { ticks: (most) => timeTicks(most, 4), show: showTick };
const SHARE_SCALE = {
  ticks(most) {
    const top = [0.04, 0.2, 0.4].find((each) => each >= most) ?? 1;
    return [0, 1, 2, 3, 4].map((at) => (at * top) / 4);
  },
  show: (share) => `${Math.round(share * 100)}%`,
};

/**
 * A value against anything. A point has `x` (0 to 1), `value`, a `tip`, and maybe a `tick` below
 * it, an `outcome`, a `flag` above it, and a `floor` for a second, dashed line. No line leads to
 * one that is `afterGap`.
 */
function lineChart(label, points, width, scale = TIME_SCALE) {
  const [height, left, right, top, bottom] = [240, 62, 30, 26, 28];
  const ticks = scale.ticks(highest(points.map((p) => p.value)));
  const x = (p) => left + 10 + p.x * (width - left - right - 10);
  const y = (value) => height - bottom - (value / ticks.at(-1)) * (height - top - bottom);
  const line = (some, key) => some.map((p) => `${x(p)},${y(p[key])}`).join(" ");
  const radius = Math.max(Math.min(width / points.length / 4, 4.5), 2);
  const stretches = [];
  for (const p of points) {
    if (p.afterGap || !stretches.length) stretches.push([]);
    stretches.at(-1).push(p);
  }
  const text = (at, level, anchor, words) =>
    svg("text", { x: at, y: level, "text-anchor": anchor }, words);
  let free = 0;

  function tick(p) {
    const half = p.tick.length * 3.5 + 4;
    if (!p.tick || x(p) - half < free) return null;
    free = x(p) + half;
    return text(x(p), height - 8, "middle", p.tick);
  }

  const flag = (p) => [
    svg("path", { class: "flag", d: `M${x(p)} ${top - 4}V${y(0)}` }),
    text(x(p), 13, x(p) + p.flag.length * 3.5 > width ? "end" : "middle", p.flag),
  ];
  const target = (p) => svg("circle", { cx: x(p), cy: y(p.value), r: 12, "data-tip": p.tip });
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    ticks.map((value) => [
      svg("path", { class: "grid", d: `M${left} ${y(value)}H${width - right + 10}` }),
      text(left - 8, y(value) + 4, "end", scale.show(value, ticks[1])),
    ]),
    points.map((p) => [tick(p), p.flag ? flag(p) : null]),
    "floor" in points[0] && svg("polyline", { class: "floor", points: line(points, "floor") }),
    stretches.map((some) => svg("polyline", { points: line(some, "value") })),
    points.map((p) => point(x(p), y(p.value), p.outcome ?? "p", radius)),
    svg("g", { class: "targets" }, points.map(target)),
  );
}
