// Following a served report.

const POLL_MILLISECONDS = 2000;

/** The server sends only what has no `seen` stamp, and drops no run that is being read. */
function changesUrl() {
  const query = new URLSearchParams({ seen: data.historyStamp });
  const open = openIncidents();
  for (const run of data.runs) {
    query.append("seen", run.stamp);
    if (run.incidents.some(({ key }) => open.has(key))) query.append("kept", run.attemptIds[0]);
  }
  const pinned = route().query.get("run");
  if (pinned) query.append("kept", pinned.split("~").at(-1));
  return `changes?${query}`;
}

function shownState() {
  const runs = data.runs.map((run) => [run.stamp, run.isLatest]);
  return JSON.stringify([data.historyStamp, runs, data.unjudged, data.warnings]);
}

function showStatus(text) {
  if (byId("status").textContent !== text) byId("status").textContent = text;
}

async function follow() {
  try {
    const response = await fetch(changesUrl());
    if (!response.ok) throw new Error(await response.text());
    const before = shownState();
    accept(await response.json());
    if (shownState() !== before) keepInPlace(draw);
    showStatus("● Live");
  } catch (error) {
    showStatus(`Not updating: ${error.message}`);
  }
  setTimeout(follow, POLL_MILLISECONDS);
}
