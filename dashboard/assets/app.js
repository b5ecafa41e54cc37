// Navigation, theme and tooltips.

const UNKNOWN_VIEW = {
  title: "Not found",
  draw: () => empty("This report has no such view. Choose one above."),
};

let tipOwner = null;

function wantedView() {
  const { view } = route();
  return Object.hasOwn(views, view) ? views[view] : UNKNOWN_VIEW;
}

/** Shows the view in the address, by changing only what differs from the screen. */
function draw({ afresh = false } = {}) {
  const [view, main] = [wantedView(), mainElement()];
  const content = [
    h("h1", { class: "unseen" }, view.title),
    data.warnings.map((warning) => alertLine(badge("incomplete", "warning"), warning)),
    view.draw(route().query),
  ];
  if (afresh) main.replaceChildren(...present(content));
  else patchView(main, content);
  main.dataset.view = route().view;
  view.settle?.(route().query);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === href(view.under ?? route().view) ? "page" : null;
  }
  document.title = `${view.title} · ${printable(data.title)} · shardctl`;
  if (!tipOwner?.isConnected) byId("tip").hidden = true;
}

/** Shows another entry of the browser's history: a new one, or one that the reader has left. */
function arrive() {
  const staysInView = mainElement().dataset.view === route().view;
  if (currentEntry !== null) savePlace();
  const place = enterEntry();
  const focusAfterOwnLink = staysInView && wantedView().focusAfterOwnLink;
  const top = scrollY;
  dropRoomToScroll();
  draw({ afresh: true });
  if (place) {
    restorePlace(place);
  } else if (focusAfterOwnLink) {
    scrollTo(0, top);
    focusAfterOwnLink()?.focus({ preventScroll: true });
  } else {
    scrollTo(0, 0);
    if (document.activeElement === document.body) mainElement().focus({ preventScroll: true });
  }
}

function showTip(event) {
  const tip = byId("tip");
  tipOwner = event.target.closest?.("[data-tip]");
  tip.hidden = !tipOwner;
  if (!tipOwner) return;
  tip.textContent = tipOwner.dataset.tip;
  const box = tipOwner.getBoundingClientRect();
  const [x, y] = [event.clientX ?? box.left, event.clientY ?? box.bottom - 12];
  tip.style.left = `${Math.max(Math.min(x + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${y + tip.offsetHeight + 30 > innerHeight ? y - tip.offsetHeight - 8 : y + 18}px`;
}

function onKey(event) {
  if (event.key === "Escape") byId("tip").hidden = true;
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  if (route().view !== "tests") {
    history.pushState(null, "", "#tests");
    arrive();
  }
  byId("search")?.focus();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
  stored("localStorage", "theme", dataset.theme);
}

async function start() {
  const theme = stored("localStorage", "theme");
  if (theme) document.documentElement.dataset.theme = theme;
  // The browser would scroll before the view is drawn.
  history.scrollRestoration = "manual";
  mainElement().replaceChildren(empty("Loading…"));
  accept(await readEmbedded());
  const tabs = Object.entries(views).filter(([, view]) => !view.under);
  const links = tabs.map(([name, view]) => h("a", { href: href(name) }, view.title));
  document.querySelector("nav").append(...links);
  showStatus(data.live ? "● Live" : showTime(data.written));
  byId("status").classList.toggle("written", !data.live);
  byId("theme").addEventListener("click", switchTheme);
  addEventListener("popstate", arrive);
  addEventListener("pagehide", savePlace);
  addEventListener("keydown", onKey);
  for (const type of ["pointermove", "pointerdown", "wheel", "keydown", "focusin"]) {
    addEventListener(type, noteInput, { passive: true });
  }
  addEventListener("pointermove", showTip);
  addEventListener("focusin", showTip);
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width !== innerWidth) draw();
    width = innerWidth;
  });
  arrive();
  if (data.live) follow();
}

start();
