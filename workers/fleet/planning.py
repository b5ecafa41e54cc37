"""The jobs that form batches: from what a process has collected, and from what was skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...durations.estimates.history import History
from ...scheduler.engine.batches import Batch, form
from ...scheduler.engine.catalog import Catalog, GroupingRules
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.skips import SkipRecord
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.results.events import Collected, Started, TryResult
from .run_state import RunState


class FleetPlanner:
    """The first view of a run brings all its tests, and a later one those that it alone has."""

    def __init__(self, state: RunState) -> None:
        spec, estimates = state.spec, state.estimates()
        bundling = GroupingRules(spec.together, spec.order.isolate, estimates.done)
        history = History(estimates.suite.seconds)
        self._catalog = Catalog(estimates.suite, history, bundling, estimates.risks)
        self._views: dict[str, ProcessView] = {}
        self._skips = SkipRecord()
        kinds_by_log: dict[str, str] = {}
        for _, entry in state.entries():
            if entry.events and isinstance(entry.events[0], Started):
                kinds_by_log[entry.writer] = entry.events[0].kind
            for result in (event for event in entry.events if isinstance(event, TryResult)):
                self._skips.add_result(kinds_by_log.get(entry.writer, ""), result)
            for kind, test, retry in entry.offered:
                self._skips.add_offer(kind, test, retry)
            if (seen := entry.view) is not None:
                files = [event for event in entry.events if isinstance(event, Collected)]
                view = ProcessView(
                    seen.worker, files, seen.order, ordered=seen.ordered, tiers=seen.tiers
                )
                view.kind = kinds_by_log.get(entry.writer, "")
                self._views[entry.writer] = view
                self._catalog.add(view)
        self._state = state

    def needs_second_view(self, log: str) -> bool:
        return len(self._views) == 1 and self._catalog.needs_second_view(self._view(log))

    def batches(self, log: str, workers: int) -> list[Batch]:
        view = self._view(log)
        return form(self._catalog.tasks(view), workers=workers, ordered=view.ordered)

    def batches_of_skips(
        self, kinds: Mapping[str, WorkerInfo], staff: Sequence[WorkerInfo]
    ) -> list[Batch]:
        views = self._views.values()
        tasks = [task for view in views for task in self._catalog.tasks(view)]
        workers = Counter(worker.kind for worker in staff)
        ordered = any(view.ordered for view in views)
        batches = []
        for kind, own in self._skips.tasks_by_kind(tasks, kinds, workers).items():
            batches += form(own, workers=workers[kind], ordered=ordered)
        return batches

    def _view(self, log: str) -> ProcessView:
        if log not in self._views:  # The server has evicted the log.
            raise self._state.link.lost_run()
        return self._views[log]
