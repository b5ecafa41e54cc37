// What went wrong in a run, each with its output behind a disclosure.

/** Explains each status under which a failure does not fail the run. */
const STATUS_NOTES = {
  quarantined: "It is quarantined, so it does not fail the run.",
  flaky: "A later try passed, so it does not fail the run.",
  withdrawn: "It says nothing about the test, and was withdrawn:",
  cleared: "It did not happen when its shard ran again.",
  earlier: "A later try of this test counts, or the code has changed since.",
};

const openIncidents = () => new Set(route().query.get("open")?.split(",") ?? []);

/** Only a failure that fails the run is red. */
function outcomeBadge(outcome, status) {
  if (!status || status === "stands") return badge(outcome);
  if (status === "incomplete") return badge(status);
  return badge(status, status === "earlier" ? `${outcome} earlier` : `${status}: ${outcome}`);
}

const showTry = ({ number, tries }) => (tries > 1 ? `try ${number} of ${tries}` : "");

function incidentList(id, incidents, page) {
  const open = openIncidents();
  const count = shownRows(id, page);
  // One that is being read stays, however many more serious ones arrive.
  const shown = incidents.filter((each, at) => at < count || open.has(each.key));
  const items = shown.map((each) => incidentItem(each, open.has(each.key)));
  return [
    h("div", { class: "incidents" }, items),
    moreButton(id, count, incidents.length, "details"),
  ];
}

function incidentItem(incident, isOpen) {
  const { key, name, message } = incident;

  function onclick(event) {
    event.preventDefault();
    const open = openIncidents();
    if (!open.delete(key)) open.add(key);
    amend({ open: [...open].join(",") });
  }

  const origin = [showTry(incident), incident.place].filter(Boolean).join(" · ");
  const summary = h(
    "summary",
    { onclick },
    outcomeBadge(incident.outcome, incident.status),
    name ? code(name) : h("bdi", {}, message),
    h("span", { class: "origin" }, origin),
    name ? h("small", {}, h("bdi", {}, message)) : null,
  );
  const attributes = { class: "incident", "data-key": key, open: isOpen };
  return h("details", attributes, summary, isOpen && incidentDetails(incident));
}

function incidentDetails({ name, is_test, status, reason, output, message }) {
  const note = STATUS_NOTES[status];
  return [
    h("pre", { tabindex: 0 }, output || message || "No output."),
    note && h("p", {}, `${note} ${reason}`),
    is_test &&
      route().view !== "test" &&
      h("a", { href: href("test", { id: name }) }, "This test's history"),
  ];
}
