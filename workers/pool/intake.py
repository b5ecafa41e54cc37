"""From a pool's first walk to its backlog: the shard's share, divided among the workers."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ...scheduler.engine.backlog import Backlog
from ...scheduler.engine.gpu_sharing import Admission
from ...scheduler.engine.tasks import TaskMaker
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.planner import make_plan
from ...scheduler.planning.share import Share, groups_of
from ...scheduler.results.events import Collected
from ...scheduler.results.views import View
from ..runs.journal import Journal
from .job import Job
from .slot import Slot


class Intake:
    """Needs a settled share. Opens the journal, and tells each slot which files to import."""

    def __init__(
        self, job: Job, share: Share, slots: Sequence[Slot], journal: Journal, *, keep: Keep | None
    ) -> None:
        """`keep` holds tests on one worker even where the plan does not ask for that."""
        self._job, self._share, self._slots = job, share, slots
        keep, history = keep or share.plan.rules.keep, share.history
        times = {}
        plan = share.plan
        if len(slots) > 1:
            plan = make_plan(
                share.own_suite(), len(slots), keep="file" if job.isolate == "file" else keep
            )
            times = {"predicted": plan.makespan, "lower_bound": plan.lower_bound}
        self._rules = plan.rules
        if job.replay is not None:
            share.files = [file for file in job.replay_files if file in share.files]
        journal.open(share, workers=len(slots), **times)
        self.backlog = Backlog(
            TaskMaker(share.suite, history, keep=keep, isolate=job.isolate),
            {slot.name: history.speeds.get(slot.profile, 1.0) for slot in slots},
            Admission(job.devices, {slot.name: slot.device for slot in slots}),
            retries=job.retries,
            done=job.done,
        )
        if not share.imports_all:
            holders = self._rules.holders(share.files)
            for number, slot in enumerate(slots, 1):
                slot.planned = [f for f in share.files if len(slots) == 1 or number in holders[f]]

    def divide(self, collected: Collected) -> Collected:
        if self._job.replay is None:
            return self._share.divide(collected)
        wanted = set(self._job.replay)
        others = [test for test in collected.tests if test not in wanted]
        tests = [test for test in collected.tests if test in wanted]
        return replace(collected, tests=tests, deselected=collected.deselected + others)

    def add(self, slot: Slot, views: Sequence[View], order: Sequence[str]) -> None:
        """Queue the tests of the files that nobody had imported before."""
        assert slot.process is not None
        self.backlog.maker.costs.update(slot.process.libraries)  # The store may not know them.
        homes: dict[str, str] = {}
        for collected in (view.collected for view in self.backlog.first_views(views)):
            numbers = dict.fromkeys(collected.tests, 1)
            if len(self._slots) > 1:
                everyone = range(1, len(self._slots) + 1)
                groups = groups_of(collected)
                numbers = self._rules.place(collected.tests, holders=everyone, groups=groups)
            homes |= {test: self._slots[number - 1].name for test, number in numbers.items()}
        files = [view.collected.file for view in views]
        self.backlog.dispatcher.has_paid(slot.name, self.backlog.maker.imports_of(files))
        order = order if self._job.replay is None else self._job.replay
        self.backlog.add(
            {test: homes[test] for test in order if test in homes},
            awaiting=not self._share.imports_all and any(each.planned for each in self._slots),
            files=self._share.files,
        )
