// Two kinds of hardware, side by side.

views.profiles = {
  title: "Profiles",
  draw(query) {
    const profiles = data.profiles.filter((profile) => profile.seconds.length);
    if (profiles.length < 2) {
      const text = "A comparison needs timings from a second kind of hardware in the same store.";
      return empty(text, "shardctl run --profile NAME", "shardctl import --profile NAME FILE");
    }
    const chosen = (key, options) => options.find((p) => p.name === query.get(key)) ?? options[0];
    const first = chosen("a", profiles);
    const others = profiles.filter((profile) => profile !== first);
    const second = chosen("b", others);
    const options = (list) => list.map(({ name }) => [name, name]);
    const total = (p) =>
      figure(p.name, showSeconds(sum(p.seconds)), showCount(p.seconds.length, "test"));
    const pairs = pairUp(first, second);
    const isUnknown = (name) => name && !profiles.some((profile) => profile.name === name);
    const unknown = [query.get("a"), query.get("b")].filter(isUnknown);
    return [
      unknown.map((name) => alertLine(`This report has no profile “${name}”, and shows another.`)),
      figures(profiles.map(total)),
      card(
        "Side by side",
        comparison(pairs, second),
        toolbar(menu("Compare", "a", options(profiles)), menu("with", "b", options(others))),
        pairs.length ? pairTable(pairs, first, second) : empty("They have no test in common."),
      ),
    ];
  },
};

/** test_add_cpu_float32 and test_add_cuda_float32 are one test on two devices. */
function withoutDevice(name) {
  return name.replace(
    /_(cpu|cuda|mps|xpu|xla|hpu)(?![a-z])|(CPU|CUDA|MPS|XPU|XLA|HPU)(?=::|\))/g,
    "",
  );
}

function pairUp(first, second) {
  const twins = new Map(testsOf(second).map((test) => [withoutDevice(test.name), test]));
  return testsOf(first).flatMap(({ name, seconds }) => {
    const twin = testNamed(name, second) ?? twins.get(withoutDevice(name));
    return twin ? [{ name, a: seconds, b: twin.seconds }] : [];
  });
}

function relative({ a, b }) {
  if (!a || !b) return "";
  if (Math.max(a / b, b / a) < 1.05) return "as fast";
  return b < a ? `${showRatio(a / b)} faster` : `${showRatio(b / a)} slower`;
}

function comparison(pairs, second) {
  // Tests under 10 ms time pytest, not the hardware.
  const ratios = pairs.filter(({ a, b }) => Math.min(a, b) > 0.01).map(({ a, b }) => b / a);
  const typical = ratios.length
    ? ` The typical one is ${relative({ a: 1, b: middle(ratios) })} on ${second.name}.`
    : "";
  return `${showCount(pairs.length, "test")} in common.${typical}`;
}

function pairTable(pairs, first, second) {
  const most = highest(pairs.map(({ a, b }) => Math.max(a, b)));
  const side = (key, { name }) => ({
    title: shorten(name, 40),
    key: (row) => row[key],
    cell: (row) => meter(row[key] / most, showSeconds(row[key])),
  });
  const columns = [
    nameColumn("Test", (row) => testLink(row.name)),
    side("a", first),
    side("b", second),
    { title: "Difference", minor: true, key: ({ a, b }) => b / a || 0, cell: relative },
  ];
  return table("pairs", columns, pairs);
}
