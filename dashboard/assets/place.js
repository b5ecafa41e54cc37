// The reader's place in each entry of the browser's history, for Back, Forward and a reload.
// What is open, sorted or zoomed is in the address. This keeps the scrolling and the focus.

const places = new Map();
let currentEntry = null;

/** A sandboxed frame, as some CI systems show artifacts in, refuses all storage. */
function stored(storage, key, value) {
  try {
    if (value === undefined) return JSON.parse(window[storage].getItem(`shardctl ${key}`));
    window[storage].setItem(`shardctl ${key}`, JSON.stringify(value));
  } catch {}
  return null;
}

/** The steps from `main` to an element, which find it again in another drawing of the view. */
function pathTo(element) {
  const path = [];
  for (let node = element; node !== mainElement(); node = node.parentNode) {
    const [identity] = [...childrenByIdentity(node.parentNode)].find(([, each]) => each === node);
    path.unshift(identity);
  }
  return path;
}

function elementAt(path) {
  let node = mainElement();
  for (const identity of path) node = node && childrenByIdentity(node).get(identity);
  return node;
}

/** Call it while the view that is being left is still on the screen. */
function savePlace() {
  const main = mainElement();
  const scrolled = [...main.querySelectorAll("pre, .scroll")].filter(
    (box) => box.scrollTop || box.scrollLeft,
  );
  const place = {
    top: scrollY,
    focus: main.contains(document.activeElement) ? pathTo(document.activeElement) : [],
    boxes: scrolled.map((box) => [pathTo(box), box.scrollLeft, box.scrollTop]),
  };
  places.set(currentEntry, place);
  stored("sessionStorage", currentEntry, place);
}

/** Notes which entry is shown now, and returns its place if the reader has been there. */
function enterEntry() {
  if (!history.state?.entry) history.replaceState({ entry: String(Math.random()) }, "");
  currentEntry = history.state.entry;
  return places.get(currentEntry) ?? stored("sessionStorage", currentEntry);
}

function restorePlace({ top, focus, boxes }) {
  for (const [path, left, down] of boxes) elementAt(path)?.scrollTo(left, down);
  (elementAt(focus) ?? mainElement()).focus({ preventScroll: true });
  scrollTo(0, top);
}

// The reader's place while a served page grows. A browser's own scroll anchoring holds only what is
// at the top of the window, and nothing on a page that is not scrolled.

let usesPointer = false;

function noteInput(event) {
  usesPointer = event instanceof MouseEvent;
}

/** What the reader points at or has focused; else, once they have scrolled, what is mid-window. */
function elementInUse() {
  const main = mainElement();
  const pointed = [...main.querySelectorAll(":hover")].at(-1);
  const focused = document.activeElement;
  const isVisiblePart = (element) => {
    if (!element?.closest("main :is(.card, .figure, .toolbar, .alert)")) return false;
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const used = (usesPointer ? [pointed, focused] : [focused, pointed]).find(isVisiblePart);
  if (used || scrollY === 0) return used;
  const parts = [...main.querySelectorAll(".head, .incident, .lane, tr")];
  return parts.find((part) => part.getBoundingClientRect().bottom > innerHeight / 2);
}

/** Calls `change`, and scrolls by as much as that has moved the element in use. */
function keepInPlace(change) {
  // The element may be gone afterwards, and then the nearest one around it counts.
  const tops = new Map();
  for (let node = elementInUse(); mainElement().contains(node ?? null); node = node.parentNode) {
    tops.set(node, node.getBoundingClientRect().top);
  }
  change();
  const anchor = [...tops.keys()].find((node) => node.isConnected);
  const moved = anchor ? anchor.getBoundingClientRect().top - tops.get(anchor) : 0;
  if (!moved) return;
  const top = scrollY + moved;
  // A page that is shorter than the window could not scroll that far.
  document.documentElement.style.minHeight = `${Math.ceil(top + innerHeight)}px`;
  scrollTo(scrollX, top);
}

function dropRoomToScroll() {
  document.documentElement.style.minHeight = "";
}
