"""Everything that went wrong in a run, each with what the verdict has made of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, get_args

from ..scheduler.digest import digest
from ..scheduler.results.events import Problem, TryResult, Uncollected
from ..scheduler.results.runlog import Log
from ..scheduler.results.runs import SuiteRun
from ..scheduler.results.verdict import Verdict, cannot_be_collected
from .outputs import longest_output, shortened, without_escapes
from .timeline import place_names

Status = Literal["incomplete", "stands", "quarantined", "flaky", "withdrawn", "cleared", "earlier"]
"""In the order of the list, where the few reasons for an incomplete run must not hide behind many
failures. An earlier failure has given way to a later try or to other code."""


@dataclass
class Incident:
    key: str
    """It stays the same while the run goes on."""
    name: str
    """A test's or a file's. A problem of the run has none."""
    outcome: str
    status: Status
    message: str
    output: str
    place: str
    is_test: bool = False
    number: int = 1
    """Which of the test's `tries` in this run it was, over all attempts."""
    tries: int = 1
    reason: str = ""
    """Why it was withdrawn."""


class Tries:
    """Each try's number, and what became of those that failed."""

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._reasons = {id(result): reason for result, reason in verdict.withdrawn}
        self._flaky = {id(result) for results in verdict.flaky.values() for result in results}
        self._by_test: dict[str, list[TryResult]] = defaultdict(list)
        for attempt in verdict.run.attempts:
            for result in sorted(attempt.all(TryResult), key=attrgetter("retry", "time")):
                self._by_test[result.test].append(result)

    def count(self, test: str) -> int:
        return len(self._by_test[test])

    def number(self, result: TryResult) -> int:
        return next(n for n, each in enumerate(self._by_test[result.test], 1) if each is result)

    def reason(self, failure: TryResult) -> str:
        return self._reasons.get(id(failure), "")

    def status(self, failure: TryResult) -> Status:
        if self._verdict.results.get(failure.test) is failure:
            return "quarantined" if failure.quarantined else "stands"
        if id(failure) in self._reasons:
            return "withdrawn"
        return "flaky" if id(failure) in self._flaky else "earlier"


def incidents_of(verdict: Verdict, tries: Tries) -> list[Incident]:
    """In the order of `Status`, and a test's tries together."""
    places = place_names(verdict.run)
    by_name = defaultdict(list)
    for incident in (*_problems(verdict, places), *_failed_tries(verdict.run, tries, places)):
        incident.message = without_escapes(incident.message)
        incident.output = without_escapes(incident.output)
        by_name[incident.name or incident.key].append(incident)
    groups = [sorted(group, key=lambda i: (_rank(i), i.number)) for group in by_name.values()]
    groups.sort(key=lambda group: _rank(group[0]))
    incidents = [incident for group in groups for incident in group]
    most = longest_output([len(incident.output) for incident in incidents])
    for incident in incidents:
        incident.output = shortened(incident.output, most)
    return incidents


def _rank(incident: Incident) -> int:
    return get_args(Status).index(incident.status)


def _failed_tries(run: SuiteRun, tries: Tries, places: dict[str, str]) -> Iterator[Incident]:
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
    """What belongs to no test. The verdict's own findings are in no log, and so have no place."""
    logged: dict[str, tuple[Problem | Uncollected, Log]] = {}
    for log in verdict.run.logs:
        for event in log.events:
            if isinstance(event, Problem | Uncollected):
                logged[_in_words(event)] = event, log

    def incident(event: Problem | Uncollected, status: Status) -> Incident:
        words = _in_words(event)
        place = places[logged[words][1].started.writer] if words in logged else ""
        name = event.name if isinstance(event, Uncollected) else ""
        message = f"cannot be collected: {event.message}" if name else event.message
        key = digest(words, status)[:10]
        return Incident(key, name, "error", status, message, event.detail, place)

    for error in verdict.errors:
        yield incident(error, "stands")
    for problem in verdict.problems:
        yield incident(problem, "stands" if problem.failure else "incomplete")
    for words in verdict.cleared:
        yield incident(logged[words][0] if words in logged else Problem(message=words), "cleared")


def _in_words(event: Problem | Uncollected) -> str:
    return event.message if isinstance(event, Problem) else cannot_be_collected(event)
