"""What follows from results: what is recorded, what runs again, and which worker is broken."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from ...durations.ids import file_of
from ..results.events import NO_VERDICT, PASSES, TryResult
from .health import Health, answer_to
from .messages import Notify, Order, Record, Withdraw
from .policy import FailureDecision, Policy, Shortage
from .queues import Queue
from .tasks import NO_NEEDS, CrossCheckOutcome, Task, Withdrawal
from .workers import Process, TrackedWorker

_STARVED = {
    FailureDecision.ALONE: "it ran out of GPU memory beside other tests",
    FailureDecision.ALONE_ON_HOST: "it was killed for memory beside other tests",
}


class Outcomes:
    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        give: Callable[[Order], None],
        log: Callable[[str], None],
    ) -> None:
        self.failures = 0
        """How many stand."""
        self._policy, self._queue, self._give, self._log = policy, queue, give, log

    def rule(
        self, process: Process, test: str, *, starved: Shortage | None = None
    ) -> FailureDecision:
        task = process.task_of.get(test)
        ruling = FailureDecision.STANDS  # As for a report that a plugin has made up.
        if task is not None:
            needs = process.view.needs.get(test, NO_NEEDS) if process.view else NO_NEEDS
            refused = test in process.refused
            ruling = self._policy.rule(task, test, needs, starved=starved, refused=refused)
        process.rulings[test] = ruling
        self._log(f"{test} failed: {ruling.value}")
        return ruling

    def record(self, worker: TrackedWorker, result: TryResult, *, plugin_retries: bool) -> None:
        process, test = worker.process, result.test
        assert process is not None
        process.results[test] = result
        task = process.task_of.get(test)
        if task is not None and task.check is not None:
            return
        if plugin_retries:
            process.rulings[test] = FailureDecision.RETRY_FOR_PLUGIN
        ruling = process.rulings.get(test, FailureDecision.STANDS)
        result.quarantined = result.failed and ruling is FailureDecision.QUARANTINED
        if task is not None:
            result.retry = task.retry
            result.predicted = round(task.estimates[task.tests.index(test)], 6)
            self._withdraw_earlier(worker, task, result)
        self._give(Record(worker.name, result, ruling.label if result.failed else None))

    def conclude(self, worker: TrackedWorker, health: Health, task: Task, *, is_over: bool) -> bool:
        """Act on a task's results. Says whether the whole task runs again, its rest included."""
        process = worker.process
        assert process is not None
        results = [process.results[test] for test in task.tests if test in process.results]
        if task.check is not None:
            self._conclude_check(worker, health, task, results, is_over=is_over)
            return False
        repeats: dict[FailureDecision, list[str]] = {}
        for result in results:
            ruling = process.rulings.get(result.test, FailureDecision.STANDS)
            if result.outcome in PASSES:
                health.note_pass()
            if not result.failed or ruling is FailureDecision.QUARANTINED:
                continue
            if ruling is FailureDecision.STANDS:
                self.failures += 1
            else:
                repeats.setdefault(ruling, []).append(result.test)
            first_try = not (task.retry or task.withdraws or result.test in process.refused)
            if first_try and ruling in (FailureDecision.STANDS, FailureDecision.RETRY):
                stands = ruling is FailureDecision.STANDS
                health.note_failure(task, result.test, process.log, stands=stands)
        for ruling, tests in repeats.items():
            self._repeat(worker, health, task, ruling, tests)
        return bool(repeats and task.sequence)

    def _withdraw_earlier(self, worker: TrackedWorker, task: Task, result: TryResult) -> None:
        """Both results are of one try. Unless the earlier is withdrawn here, its failure counts."""
        earlier = task.withdraws.get(result.test)
        if earlier is None or result.outcome in NO_VERDICT:
            return
        if earlier.unless_in is not None:
            if not worker.info.place.is_like_but_not(earlier.unless_in):
                return
            self.failures -= 1
        self._log(f"{result.test}: its earlier failure is withdrawn, since {earlier.reason}")
        self._give(Withdraw(earlier.log, result.test, earlier.reason))

    def _repeat(
        self,
        worker: TrackedWorker,
        health: Health,
        task: Task,
        ruling: FailureDecision,
        tests: list[str],
    ) -> None:
        assert worker.process is not None
        again = task.to_repeat(tests)
        if reason := _STARVED.get(ruling):
            again.needs = replace(again.needs, exclusive=True)
            again.alone |= ruling is FailureDecision.ALONE_ON_HOST
            again.withdraws = dict.fromkeys(tests, Withdrawal(worker.process.log, reason))
            self._give(Notify(f"{', '.join(tests)} will run again, alone: {reason}"))
        else:
            again.retry += 1
        if ruling is FailureDecision.RETRY:
            again.retries_used += 1
            # The retries of one file share a process, which has run nothing else.
            again.process += f" retry {again.retry} of {file_of(again.tests[0])}"
            again.own_files_only = True
            self._give(Notify(f"{', '.join(tests)} failed, and will be tried again"))
            if worker.process.retries_at_once:
                worker.hand.append(replace(again, is_urgent=True))
                return
            if not health.has_passed:
                again.terms = replace(again.terms, avoid=worker.name)
        self._queue.add([again], first=ruling is not FailureDecision.RETRY)

    def _conclude_check(
        self,
        worker: TrackedWorker,
        health: Health,
        task: Task,
        results: list[TryResult],
        *,
        is_over: bool,
    ) -> None:
        check = task.check
        assert check is not None
        if check.finding is None:
            tried = next((result for result in results if result.test == check.test), None)
            if tried is not None or is_over:
                answer = answer_to(task, tried, worker.name, worker.info.place)
                self._queue.add([answer], first=True)
            return
        failures = health.failed_again(results)
        if not failures:
            self._log(f"worker {worker.name} does not fail {task.tests[0]} in a fresh process")
            return
        worker.leaving = True
        worker.fault = "it fails in a fresh process what passes on another worker"
        if check.finding is CrossCheckOutcome.PASSED_ELSEWHERE:
            self._queue.add(health.to_run_elsewhere(failures), first=True)
