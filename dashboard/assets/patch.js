// Updating the page in place. A view is drawn anew, and only the differences reach the screen.
// An element that stays keeps its focus, scroll and selection, and a click that has begun on it.

/**
 * The children by what they are: the tag with its `data-key`, id or first class, and a count among
 * equals. So anything in a list that can grow or be reordered needs a `data-key`.
 */
function childrenByIdentity(parent) {
  const counts = new Map();
  const children = new Map();
  for (const node of parent.childNodes) {
    const name = node.dataset?.key ?? (node.id || node.classList?.[0]) ?? "";
    const kind = `${node.nodeName} ${name}`;
    const count = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, count);
    children.set(`${count} ${kind}`, node);
  }
  return children;
}

/** Makes the children of `shown` equal to those of `fresh`, which is used up. */
function patchChildren(shown, fresh) {
  const leftOver = childrenByIdentity(shown);
  const wanted = [];
  for (const [identity, node] of childrenByIdentity(fresh)) {
    const kept = leftOver.get(identity);
    leftOver.delete(identity);
    if (kept) patchNode(kept, node);
    wanted.push(kept ?? node);
  }
  for (const node of leftOver.values()) node.remove();
  arrange(shown, wanted);
}

/** A node that is moved loses its state, so the others move around one that is in use. */
function arrange(parent, wanted) {
  let next = parent.firstChild;
  for (const node of wanted) {
    const isAhead = () => next?.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === next || (node.parentNode === parent && isInUse(node) && isAhead())) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

function isInUse(node) {
  const { anchorNode } = getSelection();
  return node.open || node.contains(document.activeElement) || node.contains(anchorNode);
}

function patchNode(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  const { value } = fresh;
  // Text that is still being composed is in no address yet, so only a new address replaces it.
  const hasNewText = shown.getAttribute("value") !== fresh.getAttribute("value");
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames()) {
    const text = fresh.getAttribute(name);
    if (shown.getAttribute(name) !== text) shown.setAttribute(name, text);
  }
  if (fresh.handlers || shown.handlers) listen(shown, fresh.handlers ?? {});
  patchChildren(shown, fresh);
  const takesValue = shown.nodeName === "SELECT" || (shown.nodeName === "INPUT" && hasNewText);
  if (takesValue && shown.value !== value) shown.value = value;
}

/** Patches `main`. If the focus was on something that is gone, it stays in the same card. */
function patchView(main, content) {
  const holders = [];
  for (let node = document.activeElement; main.contains(node); node = node.parentNode) {
    holders.push(node);
  }
  patchChildren(main, h("main", {}, content));
  const nearest = holders.find(
    (node, at) => node.isConnected && (at === 0 || node.hasAttribute("tabindex")),
  );
  if (nearest && nearest !== document.activeElement) nearest.focus({ preventScroll: true });
}
