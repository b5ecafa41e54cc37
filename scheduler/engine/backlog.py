"""The work of one pool: what is still to run, and what a result means for it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ...durations.ids import file_of, function_of
from ..results.events import Result
from ..results.views import View, Views
from .dispatch import Dispatcher, Task
from .gpu_sharing import Admission
from .health import FATAL, PASSES, Health
from .tasks import TaskMaker

OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|_ALLOC_FAILED")


@dataclass
class Rulings:
    """What the end of a batch asks of the pool."""

    voided: list[tuple[Result, str]] = field(default_factory=list)
    """Results that say nothing about their tests, with the reason."""
    broken: str | None = None
    """A worker that fails tests which pass elsewhere."""


class Backlog:
    def __init__(
        self,
        maker: TaskMaker,
        speeds: Mapping[str, float],
        admission: Admission,
        *,
        retries: int = 0,
        done: Collection[str] = (),
    ) -> None:
        self.maker, self.admission = maker, admission
        self.dispatcher = Dispatcher(speeds, maker.costs)
        self.health = Health()
        self.order: dict[str, int] = {}
        """Every test to run, with its place in pytest's order."""
        self.failed: set[str] = set()
        """Tests that have failed for good."""
        self.refusals: dict[str, str] = {}
        """Tests whose needs no worker can meet, and why."""
        self._retries, self._done = retries, done
        self._views = Views()
        self._waiting: dict[str, str] = {}
        self._task_of: dict[str, Task] = {}
        self._sequence_of: dict[str, list[str]] = {}
        self._failures: Counter[str] = Counter()
        self._fatal: dict[str, set[int]] = {}

    def __bool__(self) -> bool:
        return bool(self.dispatcher or self._waiting)

    def first_views(self, views: Sequence[View]) -> list[View]:
        """Those of a process's views that are the first of their files."""
        first = [view for view in views if self._views.offer(view)]
        self.maker.learn([view.collected for view in first])
        return first

    def add(self, homes: Mapping[str, str], *, awaiting: bool, files: Sequence[str]) -> None:
        """Queue tests, in pytest's order, for their workers.

        While `awaiting` other workers' files, groups are held back: they may have members there.
        Those are then put in the order of `files`.
        """
        held, self._waiting = self._waiting, {}
        waiting = {**held, **homes}
        place = {file: at for at, file in enumerate(files)}
        queued = set()
        for tests in self.maker.bundle(waiting):
            if awaiting and any(self.maker.group_of(test) is not None for test in tests):
                self._waiting |= {test: waiting[test] for test in tests}
            elif open_tests := [test for test in tests if test not in self._done]:
                if tests[0] in held:
                    tests.sort(key=lambda test: place.get(file_of(test), 0))
                if self.maker.depend_on_order(tests):
                    self._sequence_of |= dict.fromkeys(tests, tests)
                else:
                    tests = open_tests
                queued.update(tests)
                self.dispatcher.add(waiting[tests[0]], [self._task(tests)])
        self.order |= {test: at for at, test in enumerate(waiting) if test in queued}
        self.dispatcher.arrange()

    def verify(
        self, batch: list[Task], views: Mapping[str, View], alive: Mapping[Any, str]
    ) -> list[Task]:
        """The tasks that a process can run, given its own views. `alive` has the pool's processes.

        A function whose ids differ here goes back to the process that they came from. If that
        is gone, or none of it has been handed out, this process runs all of it under its own ids.
        """
        fit = []
        pending = list(reversed(batch))
        while pending:
            task = pending.pop()
            functions = dict.fromkeys(map(function_of, task.tests))
            odd = next((f for f in functions if not self._views.agrees(views[file_of(f)], f)), None)
            if odd is None:
                fit.append(task)
                continue
            source = self._views.source(odd)
            whole = set(source.tests_of(odd)) <= set(task.tests)
            view = views[file_of(odd)]
            if source.process in alive and not (whole and view.tests_of(odd)):
                task.allowed = frozenset([alive[source.process]])
                self.dispatcher.add(None, [task], first=True)
            elif not task.retry or view.tests.issuperset(task.tests):
                pending = [other for other in pending if not _within(other, odd)]
                pending += self._adopt(task, odd, view)
        return fit

    def note(self, result: Result) -> None:
        """Fill in what the process that ran a test does not know about it."""
        if task := self._task_of.get(result.test):
            # Another worker may skip what has failed on the first. That must not overrule it.
            result.retry = 0 if result.outcome == "skipped" else task.retry
            result.predicted = round(self.maker.suite.seconds[result.test], 6)

    def end_batch(
        self, worker: str, batch: list[Task], results: Mapping[str, Result], unstarted: set[str]
    ) -> Rulings:
        """`results` has the last try of each test; `unstarted` the tests that never began."""
        rulings = Rulings()
        self.dispatcher.finished(worker, {test: r.seconds for test, r in results.items()})
        crowded = self.admission.was_crowded(worker)
        self.admission.release(worker)
        for result in results.values():
            latest = self._task_of.get(result.test)
            if latest is None or (latest.retry > result.retry and result.outcome != "skipped"):
                continue
            if result.failed and crowded and OUT_OF_MEMORY.search(result.message):
                rulings.voided.append((result, "it ran out of GPU memory beside other tests"))
                self._repeat(result.test, alone=True)
            else:
                self._take(worker, result, rulings)
        rest = [
            self._task(tests, like=task)
            for task in batch
            if (tests := [t for t in task.tests if t in unstarted and self._task_of[t] is task])
        ]
        self.dispatcher.add(worker, rest, first=True)
        self._accuse(worker)
        return rulings

    def retire(self, worker: str) -> None:
        self.admission.release(worker)
        self.dispatcher.retire(worker)
        trial = self.health.trial
        if trial and (trial.suspect == worker or self.dispatcher.workers == [trial.suspect]):
            self.drop_trial()

    def drop_trial(self) -> bool:
        """Let the suspect go on without a second opinion. False if there is no suspect."""
        if self.health.trial is None:
            return False
        self._close_trial(Rulings(), broken=False)
        return True

    def _task(
        self, tests: Sequence[str], *, like: Task | None = None, retry: int = 0, fresh: bool = False
    ) -> Task:
        task = self.maker.task(tests, retry=retry, fresh=fresh)
        if like is not None:
            task.retry, task.process, task.needs = like.retry, like.process, like.needs
        if task.needs.gpus or task.needs.gpu_memory or task.memory:
            self._restrict(task)
        self._task_of.update(dict.fromkeys(tests, task))
        return task

    def _restrict(self, task: Task) -> None:
        admission = self.admission
        needs = {test: self.maker.needs_of(test) for test in task.tests}
        self.refusals |= {
            t: admission.why_unable(n) for t, n in needs.items() if not admission.able(n)
        }
        if not admission.able(task.needs):
            possible = [each for test, each in needs.items() if test not in self.refusals]
            gpus = max((each.gpus for each in possible), default=0)
            task.memory = max((each.gpu_memory for each in possible), default=0)
            task.needs = replace(task.needs, gpus=gpus, gpu_memory=task.memory)
            task.process = task.process if gpus > 1 or task.retry else None
        able = admission.able(task.needs)
        roomy = admission.roomy(task.needs, task.memory).intersection(self.dispatcher.workers)
        declared = task.needs.gpus or task.needs.gpu_memory
        task.allowed = (roomy or able or None) if declared or roomy != able else None

    def _adopt(self, task: Task, function: str, view: View) -> list[Task]:
        self._views.adopt(function, view)
        self.maker.learn([view.collected])
        self.dispatcher.remove(lambda other: _within(other, function))
        # By its place, since its id has changed: a case that killed one process would kill each.
        fatal = self._fatal.get(function, ())
        cases = [test for at, test in enumerate(view.tests_of(function)) if at not in fatal]
        start = next(at for at, test in enumerate(task.tests) if function_of(test) == function)
        others = [test for test in task.tests if function_of(test) != function]
        tests = [*others[:start], *cases, *others[start:]]
        place = self.order.get(task.tests[start], 0)
        self.order = {t: at for t, at in self.order.items() if function_of(t) != function}
        self.order |= dict.fromkeys(cases, place)
        if self.maker.depend_on_order(tests):
            self._sequence_of |= dict.fromkeys(tests, tests)
        return [self._task(tests, like=task)] if tests else []

    def _take(self, worker: str, result: Result, rulings: Rulings) -> None:
        test, trial = result.test, self.health.trial
        if result.outcome != "skipped":
            self.failed.discard(test)
        if trial is not None and trial.test == test and trial.suspect != worker:
            self._close_trial(rulings, broken=result.outcome in PASSES)
        if test not in self.refusals:
            self.health.record(worker, result)
        if not result.failed:
            return
        if result.outcome in FATAL:
            cases = self._views.source(function_of(test)).tests_of(function_of(test))
            self._fatal.setdefault(function_of(test), set()).update(
                at for at, case in enumerate(cases) if case == test
            )
        self._failures[test] += 1
        if self._failures[test] <= self._retries and test not in self.refusals:
            self._repeat(test, fresh=True)
        elif not result.quarantined:
            self.failed.add(test)

    def _repeat(
        self, test: str, *, fresh: bool = False, alone: bool = False, avoid: str | None = None
    ) -> None:
        """Run a test again, with those before it in its group."""
        last = self._task_of[test]
        bundle = self._sequence_of.get(test, [test])
        if len(bundle) > 1:
            members = set(bundle)
            self.dispatcher.remove(lambda task: task.tests[0] in members)
        task = self._task(bundle, retry=last.retry + 1, fresh=fresh)
        task.needs = replace(task.needs, exclusive=task.needs.exclusive or alone)
        if avoid is not None:
            others = frozenset(task.allowed or self.dispatcher.workers) - {avoid}
            task.allowed = others or task.allowed
        self.dispatcher.add(None, [task], first=not fresh)

    def _accuse(self, worker: str) -> None:
        if len(self.dispatcher.workers) == 1 or not (trial := self.health.accuse(worker)):
            return
        task = self._task_of[trial.test]
        if not any(task.allows(other) for other in self.dispatcher.workers if other != worker):
            self.health.close(broken=False)
            return
        self.dispatcher.pause(worker)
        self.dispatcher.remove(lambda queued: queued is task)
        self._repeat(trial.test, avoid=worker)

    def _close_trial(self, rulings: Rulings, *, broken: bool) -> None:
        assert self.health.trial is not None
        suspect = self.health.trial.suspect
        if suspect in self.dispatcher.workers:
            self.dispatcher.pause(suspect, False)
        for result in self.health.close(broken=broken):
            rulings.broken = suspect
            rulings.voided.append((result, f"worker {suspect} failed tests that pass elsewhere"))
            self.failed.discard(result.test)
            self._failures[result.test] -= 1
            if self._task_of[result.test].retry == result.retry:
                self._repeat(result.test, avoid=suspect)


def _within(task: Task, function: str) -> bool:
    return all(function_of(test) == function for test in task.tests)
