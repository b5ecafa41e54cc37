"""From what xdist's workers have collected to the tasks that they are handed."""

from __future__ import annotations

from collections.abc import Sequence

from ..durations.ids import class_of, file_of, function_of
from ..scheduler.engine.dispatch import Task
from ..scheduler.engine.gpu_sharing import Admission
from ..scheduler.engine.tasks import TaskMaker
from ..scheduler.planning.share import Share
from ..scheduler.results.views import View, Views
from .xdist_link import Link


class _ByScope(TaskMaker):
    def _unit(self, test: str) -> str:
        return class_of(test) or file_of(test)


class Work:
    """The tests of the first worker, bundled as the groups, ``--dist`` and the plan ask."""

    def __init__(
        self, share: Share, links: Sequence[Link], admission: Admission, dist: str
    ) -> None:
        first, *others = links
        keep = "file" if dist == "loadfile" else share.plan.rules.keep
        kind = _ByScope if dist == "loadscope" and keep != "file" else TaskMaker
        self._maker = kind(share.suite, share.history, keep=keep, isolate=None)
        self._maker.learn(first.collections)
        self._admission, self._first = admission, first.slot
        self._disputed = _disputed(first, others)
        self._maker.suite.whole.update(self._disputed)
        self.costs = self._maker.costs
        own = {test for collected in first.collections for test in collected.tests}
        bundles = self._maker.bundle(test for test in first.order if test in own)
        self.tasks = [self.task(tests) for tests in bundles]

    def task(self, tests: Sequence[str]) -> Task:
        task = self._maker.task(tests)
        if self._disputed and not self._disputed.isdisjoint(map(function_of, tests)):
            task.allowed = frozenset([self._first])
        elif task.memory:
            task.allowed = self._admission.roomy(task.needs, task.memory) or None
        return task


def _disputed(first: Link, others: Sequence[Link]) -> set[str]:
    """Functions whose ids another worker lacks, or means other cases by."""
    views, disputed = Views(), set()
    for collected in first.collections:
        views.offer(View(collected, first))
    for link in others:
        theirs = {collected.file: collected for collected in link.collections}
        for ours in first.collections:
            other = theirs.get(ours.file)
            if other is None or (other.tests, other.values) != (ours.tests, ours.values):
                view = View(other, link) if other else None
                functions = set(map(function_of, ours.tests))
                disputed |= {f for f in functions if not (view and views.agrees(view, f))}
    return disputed
