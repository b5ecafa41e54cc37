// The address holds all of a view's state, as in #tests?q=conv&sort=p95.

function route() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view: view || "overview", query: new URLSearchParams(query) };
}

function href(view, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return query ? `#${view}?${query}` : `#${view}`;
}

/** Changes parameters of this view, without a new entry in the browser's history. */
function rewriteAddress(changes) {
  const { view, query } = route();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(history.state, "", href(view, query));
}

/** Changes parameters of this view, and shows the result. */
function amend(changes) {
  rewriteAddress(changes);
  draw();
}
