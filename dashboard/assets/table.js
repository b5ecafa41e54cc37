// Tables, and long lists that are shown a part at a time.

const PAGE = 50;

/** How many rows of the list `id` the address asks for. */
const shownRows = (id, page) => Math.max(Number(route().query.get(`${id}rows`)) || 0, page);

/** Lengthens the list `id`, whose rows match `selector`, and moves the focus to the first new one. */
function moreButton(id, shown, total, selector) {
  function onclick({ currentTarget }) {
    const list = currentTarget.previousElementSibling;
    // The browser would follow the button, were that still focused as it moves down the page.
    currentTarget.blur();
    const top = scrollY;
    amend({ [`${id}rows`]: shown * 3 });
    const row = list.querySelectorAll(selector)[shown];
    const target = row?.querySelector("a, summary") ?? list.closest(".card");
    target.focus({ preventScroll: true });
    scrollTo(0, top);
  }
  const label = `Show more (${showNumber(shown)} of ${showNumber(total)})`;
  return total > shown && h("button", { id: `${id}more`, class: "more", onclick }, label);
}

/**
 * A table whose order and length are in the address, under names that begin with `id`.
 * A column has a `title` and a `cell`; a `key` makes it sortable, `text` aligns it left, and
 * `minor` hides it in a narrow window.
 */
function table(id, allColumns, rows, page = PAGE) {
  const columns = allColumns.filter(Boolean);
  const [, flipped, title] = (route().query.get(`${id}sort`) ?? "").match(/^(-?)(.*)$/s);
  const active = columns.find((column) => column.key && column.title === title);
  const rising = active && Boolean(active.text) !== Boolean(flipped);
  const classOf = (column) => `${column.text ? "text" : "number"} ${column.minor ? "minor" : ""}`;

  function heading(column, at) {
    const sort = column === active && !flipped ? `-${column.title}` : column.title;
    const onclick = () => amend({ [`${id}sort`]: sort });
    const order = column === active ? (rising ? "ascending" : "descending") : null;
    const label = column.key ? h("button", { id: `${id}sort-${at}`, onclick }, column.title) : null;
    const attributes = { scope: "col", class: classOf(column), "aria-sort": order };
    return h("th", attributes, label ?? column.title);
  }

  const ordered = active ? sortBy(rows, active.key, rising) : rows;
  const shown = ordered.slice(0, shownRows(id, page));

  function line(row) {
    const cells = columns.map((c) => h("td", { class: classOf(c) }, c.cell(row)));
    return h("tr", { "data-key": row.key ?? row.name ?? row.test }, cells);
  }

  const head = h("thead", {}, h("tr", {}, columns.map(heading)));
  const body = h("tbody", {}, shown.map(line));
  return [
    h("div", { class: "scroll" }, h("table", {}, head, body)),
    moreButton(id, shown.length, rows.length, "tbody tr"),
  ];
}

function sortBy(rows, key, rising) {
  const sign = rising ? 1 : -1;
  return rows
    .map((row) => [key(row), row])
    .sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0))
    .map(([, row]) => row);
}

const nameColumn = (title, cell) => ({ title, cell, text: true, key: (row) => row.name });

function timeColumn(title, key, minor = false) {
  const cell = (row) => (key(row) === undefined ? "" : showSeconds(key(row)));
  return { title, cell, minor, key: (row) => key(row) ?? 0 };
}

function countColumn(title, key, minor = true) {
  return { title, key, minor, cell: (row) => showNumber(key(row)) };
}

function shareColumn(rows, minor = true) {
  const most = highest(rows.map((row) => row.seconds));
  const cell = (row) => meter(row.seconds / most, showShare(row.seconds, totalSeconds()));
  return { title: "Share", cell, minor, key: (row) => row.seconds };
}
