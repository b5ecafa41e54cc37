"""Everything that went wrong in a run, and how the verdict counts each of those incidents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, get_args

from ..scheduler.digest import digest
from ..scheduler.results.events import Problem, TryResult, Uncollected
from ..scheduler.results.runs import SuiteRun
from ..scheduler.results.verdict import Verdict, cannot_be_collected
from .outputs import output_limit, shortened, without_escapes
from .timeline import place_names

IncidentStatus = Literal[
    "incomplete", "stands", "quarantined", "flaky", "withdrawn", "cleared", "earlier"
]
"""How the verdict counts an incident, in the order in which the page lists them.

The few reasons for an incomplete run come first, so that many failures cannot hide them.
``earlier`` is a failure that no longer counts, because of a later try or a change to the code.
"""


@dataclass
class Incident:
    """A failed try of a test, a file that cannot be collected, or a problem of the run."""

    key: str
    """Identifies the incident to the page. It does not change while the run goes on."""
    name: str
    """The test or the file. It is empty for a problem of the run."""
    outcome: str
    status: IncidentStatus
    message: str
    output: str
    place: str
    """The shard, attempt and worker, in words."""
    is_test: bool = False
    number: int = 1
    """1 for the test's first try in this run, counted over all attempts."""
    tries: int = 1
    reason: str = ""
    """Why the failure was withdrawn, if it was."""


class TryIndex:
    """Numbers the tries of each test, and tells how the verdict counts those that failed."""

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        # These go by id(), because two tries can have equal results.
        self._reasons = {id(result): reason for result, reason in verdict.withdrawn}
        self._flaky: set[int] = set()
        for failures in verdict.flaky.values():
            self._flaky.update(map(id, failures))
        self._by_test: dict[str, list[TryResult]] = defaultdict(list)
        for attempt in verdict.run.attempts:
            for result in sorted(attempt.all(TryResult), key=attrgetter("retry", "time")):
                self._by_test[result.test].append(result)

    def count(self, test: str) -> int:
        return len(self._by_test[test])

    def number(self, result: TryResult) -> int:
        numbered = enumerate(self._by_test[result.test], start=1)
        return next(number for number, other in numbered if other is result)

    def reason(self, failure: TryResult) -> str:
        return self._reasons.get(id(failure), "")

    def status(self, failure: TryResult) -> IncidentStatus:
        if self._verdict.results.get(failure.test) is failure:
            return "quarantined" if failure.quarantined else "stands"
        if id(failure) in self._reasons:
            return "withdrawn"
        return "flaky" if id(failure) in self._flaky else "earlier"


def incidents_of(verdict: Verdict, tries: TryIndex) -> list[Incident]:
    """Return the run's incidents, in the order and with the output that the page shows."""
    places = place_names(verdict.run)
    incidents = _sorted([*_problems(verdict, places), *_failed_tries(verdict.run, tries, places)])
    for incident in incidents:
        incident.message = without_escapes(incident.message)
        incident.output = without_escapes(incident.output)
    limit = output_limit([len(incident.output) for incident in incidents])
    for incident in incidents:
        incident.output = shortened(incident.output, limit)
    return incidents


def _sorted(incidents: list[Incident]) -> list[Incident]:
    """Sort by `IncidentStatus`, but keep the tries of one test together."""
    groups: dict[str, list[Incident]] = defaultdict(list)
    for incident in incidents:
        groups[incident.name or incident.key].append(incident)
    for group in groups.values():
        group.sort(key=lambda incident: (_rank(incident), incident.number))
    ordered = []
    for group in sorted(groups.values(), key=lambda group: _rank(group[0])):
        ordered += group
    return ordered


def _rank(incident: Incident) -> int:
    return get_args(IncidentStatus).index(incident.status)


def _failed_tries(run: SuiteRun, tries: TryIndex, places: dict[str, str]) -> Iterator[Incident]:
    for log in run.logs:
        for index, result in enumerate(log.events):
            if isinstance(result, TryResult) and result.failed:
                yield Incident(
                    key=digest(log.started.writer, index)[:10],
                    name=result.test,
                    outcome=result.outcome,
                    status=tries.status(result),
                    message=result.message,
                    output=result.detail,
                    place=places[log.started.writer],
                    is_test=True,
                    number=tries.number(result),
                    tries=tries.count(result.test),
                    reason=tries.reason(result),
                )


def _problems(verdict: Verdict, places: dict[str, str]) -> Iterator[Incident]:
    """Yield the incidents that belong to no test."""
    # The verdict has only the text of some of them, so find their events and places by that.
    logged_events: dict[str, Problem | Uncollected] = {}
    logged_places: dict[str, str] = {}
    for log in verdict.run.logs:
        for event in log.events:
            if isinstance(event, Problem | Uncollected):
                logged_events[_text_of(event)] = event
                logged_places[_text_of(event)] = places[log.started.writer]

    def incident(event: Problem | Uncollected, status: IncidentStatus) -> Incident:
        text = _text_of(event)
        place = logged_places.get(text, "")  # What the verdict itself has found is in no log.
        name = event.name if isinstance(event, Uncollected) else ""
        message = f"cannot be collected: {event.message}" if name else event.message
        key = digest(text, status)[:10]
        return Incident(key, name, "error", status, message, event.detail, place)

    for error in verdict.errors:
        yield incident(error, "stands")
    for problem in verdict.problems:
        yield incident(problem, "stands" if problem.failure else "incomplete")
    for text in verdict.cleared:
        yield incident(logged_events.get(text, Problem(message=text)), "cleared")


def _text_of(event: Problem | Uncollected) -> str:
    return event.message if isinstance(event, Problem) else cannot_be_collected(event)
