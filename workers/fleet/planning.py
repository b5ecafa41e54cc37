"""The job that forms batches from the tests that one process has collected."""

from __future__ import annotations

from ...durations.history import History
from ...scheduler.engine.batches import Batch, form
from ...scheduler.engine.catalog import Bundling, Catalog
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.results.events import Collected
from .run_state import RunState


class Planning:
    """The first view of a run brings all its tests, and a later one those that it alone has."""

    def __init__(self, state: RunState, log: str) -> None:
        spec, estimates = state.spec, state.estimates()
        bundling = Bundling(spec.together, spec.order.isolate, estimates.done)
        self._catalog = Catalog(estimates.suite, History(estimates.suite.seconds), bundling)
        self._views: dict[str, ProcessView] = {}
        self._log = log
        for _, entry in state.entries():
            if (seen := entry.view) is not None:
                files = [event for event in entry.events if isinstance(event, Collected)]
                view = ProcessView(seen.worker, files, seen.order, ordered=seen.ordered)
                self._views[entry.writer] = view
                self._catalog.add(view)

    def needs_second_view(self) -> bool:
        return len(self._views) == 1 and self._catalog.needs_second_view(self._views[self._log])

    def batches(self, workers: int) -> list[Batch]:
        view = self._views[self._log]
        return form(self._catalog.tasks(view), workers=workers, ordered=view.ordered)
