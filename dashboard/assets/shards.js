// What more shards would gain, and what they would cost.

views.shards = {
  title: "How many shards",
  draw() {
    if (!data.planning) return noTimings();
    const { curve, now, recommendation, assumed, overheads, command } = data.planning;
    const best = curve.find((point) => point.shards === recommendation.shards);
    const cost = (p) =>
      `a wait of ${showSeconds(p.makespan)}, for ${showSeconds(p.machine_seconds)} of machine time`;
    const billed = overheads
      ? "All shards together. Each repeats the start-up, and some imports and fixtures."
      : "All shards together. Start-up and imports are unknown until shardctl runs the suite.";
    const explained =
      `As “${command}” gives them. A worker of a pool counts as a shard. ` +
      "No plan can beat the lower bound. Efficiency is 100% where N shards are N times as fast as one.";
    return [
      figures(
        figure(assumed ? "Assumed" : "Now", showCount(now.shards, "shard"), cost(now)),
        figure("Recommended", showCount(best.shards, "shard"), cost(best)),
      ),
      card("Recommendation", null, recommendationText(), limitList([best, curve.at(-1)])),
      pair(
        card(
          "Wall time",
          "By number of shards. The dashed line is the lower bound.",
          curveChart("makespan", "Wall"),
        ),
        card("Machine time", billed, curveChart("machine_seconds", "Machine")),
      ),
      card("Predictions", explained, predictionTable(curve)),
    ];
  },
};

/** The same words in every view. */
function recommendationText() {
  const { action, reason } = data.planning.recommendation;
  return h("p", { class: "recommendation" }, h("strong", {}, action), reason);
}

/** The planner writes "347 s" for the page's "5 min 47 s". A test's name, in brackets, is left. */
function withPageUnits(limit) {
  return limit.replace(/\(.*|\b(\d{3,}) s\b/gs, (text, seconds) =>
    seconds ? showSeconds(Number(seconds)) : text,
  );
}

function limitList(points) {
  const distinct = points.filter((point, at) => point.limit !== points[at - 1]?.limit);
  const entry = ({ shards, limit }) => [
    h("dt", {}, `What limits ${showCount(shards, "shard")}`),
    h("dd", {}, h("bdi", {}, shorten(withPageUnits(limit), 400))),
  ];
  return h("dl", { class: "limits" }, distinct.map(entry));
}

function curveChart(key, noun) {
  const { curve, recommendation } = data.planning;
  const points = curve.map((p) => ({
    x: Math.log(p.shards) / Math.log(curve.at(-1).shards),
    value: p[key],
    tick: String(p.shards),
    tip: `${showCount(p.shards, "shard")}: ${showSeconds(p[key])}`,
    flag: p.shards === recommendation.shards && "recommended",
    ...(key === "makespan" && { floor: p.lower_bound }),
  }));
  return lineChart(`${noun} time against the number of shards`, points, halfWidth());
}

function predictionTable(curve) {
  const { now, recommendation, assumed } = data.planning;
  const efficiency = (p) => curve[0].makespan / (p.makespan * p.shards) || 0;
  const title = (p) => [
    showNumber(p.shards),
    p.shards === now.shards && !assumed && badge("running", "now"),
    p.shards === recommendation.shards && badge("passed", "recommended"),
  ];
  const columns = [
    { title: "Shards", text: true, cell: title },
    timeColumn("Wall time", (p) => p.makespan),
    timeColumn("Lower bound", (p) => p.lower_bound, true),
    timeColumn("Machine time", (p) => p.machine_seconds),
    {
      title: "Efficiency",
      minor: true,
      cell: (p) => meter(efficiency(p), showShare(efficiency(p), 1)),
    },
  ];
  return h("div", { class: "predictions" }, table("curve", columns, curve));
}
