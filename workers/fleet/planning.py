"""The job that turns what the surveys found into batches of tests."""

from __future__ import annotations

from ...durations.history import History
from ...durations.ids import file_of
from ...scheduler.engine.batches import Source, form
from ...scheduler.engine.tasks import TaskMaker
from ...scheduler.results.events import Collected, Uncollected
from ...scheduler.results.views import signatures
from .ledger import Ledger, Sequel


def plan_batches(ledger: Ledger, workers: int) -> Sequel:
    collections: dict[str, Collected] = {}
    sources: dict[str, Source] = {}
    broken = set()
    for _, entry in ledger.entries():
        for event in entry.events:
            if isinstance(event, Collected) and event.file not in collections:
                collections[event.file] = event
                sources[event.file] = Source(entry.writer, signatures(event))
            elif isinstance(event, Uncollected) and event.outcome == "error":
                broken.add(event.name)
    for file in sources.keys() & set(map(file_of, broken)):
        sources[file].broken = True
    spec, estimates = ledger.spec, ledger.estimates()
    suite, order = estimates.suite, spec.order
    maker = TaskMaker(suite, History(suite.seconds), keep=order.keep, isolate=order.isolate)
    maker.learn(list(collections.values()))
    files = [file for file in dict.fromkeys([*spec.walked.share, *sources]) if file in sources]
    tests = [test for file in files for test in collections[file].tests]
    batches = form(maker, tests, sources, workers=workers, done=estimates.done)
    seconds = sum(batch.seconds for batch in batches)
    return Sequel(last=batches, failures=len(broken), seconds=seconds)
