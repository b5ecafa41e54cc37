// Where the time goes: a treemap of the suite, and the slowest imports and fixtures.

const SMALLEST_TILE = 500; // Square pixels. Smaller ones are drawn as one.

views.where = {
  title: "Where the time goes",
  draw(query) {
    if (!testsOf().length) return noTimings();
    const costs = (id, title, remark) =>
      card(title, remark, data[id].length ? costTable(id, data[id]) : noCosts(id));
    return [
      treemapCard(query.getAll("in")),
      pair(
        costs("imports", "Slowest imports", "Every worker that needs the file spends this time."),
        costs("fixtures", "Slowest fixtures", "Set-up and teardown of those that tests share."),
      ),
      perTestFixturesCard(),
    ];
  },
  focusAfterOwnLink: () => document.querySelector(".crumbs a:last-child"),
};

function noCosts(noun) {
  if (data.imports.length) return empty("No shared fixture takes a noticeable time.");
  return empty(`Other tools' files do not time ${noun}. A run does.`, "shardctl run");
}

function perTestFixturesCard() {
  const fixtures = data.planning?.perTestFixtures ?? [];
  const share = ({ share }) => meter(share, showShare(share, 1));
  const columns = [
    nameColumn("Name", (fixture) => code(fixture.name)),
    countColumn("Set-ups", (fixture) => fixture.setups),
    timeColumn("Time", (fixture) => fixture.seconds),
    { title: "Share", key: (fixture) => fixture.share, cell: share },
  ];
  const remark = "All their set-ups and teardowns in the last whole run. Part of the tests' time.";
  return (
    fixtures.length > 0 && card("Per-test fixtures", remark, table("pertest", columns, fixtures, 8))
  );
}

function costTable(id, costs) {
  const columns = [
    nameColumn("Name", (cost) => [code(cost.name), h("small", {}, cost.kind)]),
    countColumn("Tests", (cost) => cost.tests),
    timeColumn("Time", (cost) => cost.seconds),
  ];
  return table(id, columns, costs, 8);
}

/** Folders, file, classes, function and parameters; or the class and name of unittest's form. */
function stepsOf(name) {
  const owner = functionOf(name);
  const [file, ...scopes] = owner.split("::");
  const unittest = !scopes.length && name.match(/^(\S+) \((?:__main__\.)?([\w.]+)\)$/);
  if (unittest) return [unittest[2], unittest[1]];
  return [...file.split("/"), ...scopes, ...(owner === name ? [] : [name.slice(owner.length)])];
}

const allSteps = () => memo("steps", () => testsOf().map((test) => stepsOf(test.name)));

/** What lies directly in a node. A chain of only children counts as one. */
function childrenOf({ path, members }) {
  const steps = allSteps();
  return groupBy(members, (test) => steps[test.at][path.length] ?? "").map((group) => {
    const first = steps[group.members[0].at];
    const shared = (depth) => group.members.every((t) => steps[t.at][depth] === first[depth]);
    let depth = path.length + 1;
    while (depth < first.length && shared(depth)) depth++;
    const name = first.slice(path.length, depth).join(" › ") || first.at(-1);
    return { ...group, name, path: first.slice(0, depth) };
  });
}

function nodeAt(path) {
  const steps = allSteps();
  const members = testsOf().filter((test) => path.every((step, at) => steps[test.at][at] === step));
  const children = childrenOf({ path, members });
  const only = children.length === 1 && members.length > 1 && children[0].path.length > path.length;
  return only ? children[0] : { path, members };
}

const zoomLink = (path) =>
  href(
    "where",
    path.map((step) => ["in", step]),
  );

function nodeLink({ members, path }) {
  return members.length === 1 ? href("test", { id: members[0].name }) : zoomLink(path);
}

function treemapCard(path) {
  const node = nodeAt(path);
  const children = childrenOf(node);
  const [width, height] = [cardWidth(), innerWidth > NARROW ? 460 : 400];
  const crumb = (step, at) => h("a", { href: zoomLink(node.path.slice(0, at)) }, code(step));
  const columns = [
    nameColumn("Name", (child) => h("a", { href: nodeLink(child) }, code(child.name))),
    countColumn("Tests", (child) => child.members.length),
    timeColumn("Time", (child) => child.seconds),
    shareColumn(children),
  ];
  const map = h(
    "div",
    { class: "treemap", style: `height:${height}px` },
    tiles(children, width, height),
  );
  return card(
    "Where the time goes",
    "Area is test time. Choose a folder, file or class to look inside.",
    h("div", { class: "crumbs" }, ["all tests", ...node.path].map(crumb)),
    children.length ? [map, table("tree", columns, children, 8)] : empty("No test is here."),
  );
}

/** The tiles of one level. Those of the top level have a hue each, and hold a second level. */
function tiles(nodes, width, height, nested = false) {
  const whole = sum(nodes.map((node) => node.seconds));
  if (!whole) return null;
  const isLarge = (node) => (node.seconds / whole) * width * height >= SMALLEST_TILE;
  const shown = nodes.filter(isLarge);
  const rest = sum(nodes.slice(shown.length).map((node) => node.seconds));
  if (rest > 0)
    shown.push({ name: `${showNumber(nodes.length - shown.length)} more`, seconds: rest });
  return squarify(shown, width, height).map((box, at) => tile(shown[at], box, nested ? null : at));
}

function tile(node, { x, y, width, height }, rank) {
  const top = rank !== null;
  const opens = top && node.members?.length > 1 && width > 110 && height > 80;
  const facts = `${showSeconds(node.seconds)} · ${showShare(node.seconds, totalSeconds())}`;
  const label = h(
    node.members ? "a" : "span",
    {
      class: opens ? "label open" : "label",
      href: node.members && nodeLink(node),
      tabindex: top ? null : -1,
      "aria-label": `${shorten(node.name, 200)}, ${facts}`,
      "data-tip": `${shorten(node.name, 200)}\n${facts}`,
    },
    width > 44 && height > 22 && h("bdi", {}, shorten(node.name, 200)),
    width > 44 && height > 40 && h("small", {}, showSeconds(node.seconds)),
  );
  const place = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
  const hue = top ? `;--hue:var(--${node.members ? `hue${rank % 6}` : "faint"})` : "";
  const inside = opens && tiles(childrenOf(node), width - 8, height - 30, true);
  const attributes = { class: "tile", style: place + hue, "data-key": node.name };
  return h("div", attributes, label, inside && h("div", {}, inside));
}
