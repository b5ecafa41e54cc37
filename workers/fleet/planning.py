"""The jobs that form batches: from what a process has collected, and from what was skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...durations.estimates.history import History
from ...scheduler.engine.batches import Batch, form_batches
from ...scheduler.engine.catalog import Catalog, GroupingRules
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.skips import SkipRecord
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.results.events import Collected, Started, TryResult
from .records import StreamEntry
from .run_state import RunState


class FleetPlanner:
    """It reads the attempt's log once, and is used for one job.

    The first view of a run brings all its tests, and a later one those that it alone has.
    """

    def __init__(self, state: RunState) -> None:
        spec = state.spec
        estimates = state.estimates()
        grouping = GroupingRules(spec.together, spec.order.isolate, estimates.done)
        history = History(estimates.suite.seconds)
        self._state = state
        self._catalog = Catalog(estimates.suite, history, grouping, estimates.risks)
        self._views: dict[str, ProcessView] = {}
        """By the id of their process's log."""
        self._skips = SkipRecord()
        kinds_by_log: dict[str, str] = {}
        for _, entry in state.entries():
            if entry.events and isinstance(entry.events[0], Started):
                kinds_by_log[entry.writer] = entry.events[0].kind
            self._add_entry(entry, kinds_by_log.get(entry.writer, ""))

    def needs_second_view(self, log: str) -> bool:
        return len(self._views) == 1 and self._catalog.needs_second_view(self._view(log))

    def batches(self, log: str, workers: int) -> list[Batch]:
        """The batches of the tests that this log's view has brought."""
        view = self._view(log)
        return form_batches(self._catalog.tasks(view), workers=workers, ordered=view.ordered)

    def batches_of_skips(
        self, kinds: Mapping[str, WorkerInfo], workers: Sequence[WorkerInfo]
    ) -> list[Batch]:
        """Batches in which each kind of worker tries what the other kinds have skipped."""
        tasks = []
        for view in self._views.values():
            tasks += self._catalog.tasks(view)
        workers_by_kind = Counter(worker.kind for worker in workers)
        ordered = any(view.ordered for view in self._views.values())
        batches = []
        for kind, own_tasks in self._skips.tasks_by_kind(tasks, kinds, workers_by_kind).items():
            batches += form_batches(own_tasks, workers=workers_by_kind[kind], ordered=ordered)
        return batches

    def _add_entry(self, entry: StreamEntry, kind: str) -> None:
        """`kind` is that of the worker whose log the entry belongs to."""
        for event in entry.events:
            if isinstance(event, TryResult):
                self._skips.add_result(kind, event)
        for offered_to, test, retry in entry.offered:
            self._skips.add_offer(offered_to, test, retry)
        stored = entry.view
        if stored is not None:
            collections = [event for event in entry.events if isinstance(event, Collected)]
            view = ProcessView(
                stored.worker, collections, stored.order, ordered=stored.ordered, tiers=stored.tiers
            )
            view.kind = kind
            self._views[entry.writer] = view
            self._catalog.add(view)

    def _view(self, log: str) -> ProcessView:
        if log not in self._views:  # The server has evicted the log.
            raise self._state.link.lost_run()
        return self._views[log]
