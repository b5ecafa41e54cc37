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

_REASONS_TO_RUN_ALONE = {
    FailureDecision.ALONE: "it ran out of GPU memory beside other tests",
    FailureDecision.ALONE_ON_HOST: "it was killed for memory beside other tests",
}


class Outcomes:
    """Records results, counts the failures that stand, and queues what must run again."""

    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        give: Callable[[Order], None],
        log: Callable[[str], None],
    ) -> None:
        self.failures = 0
        """How many failures stand."""
        self._policy = policy
        self._queue = queue
        self._give = give
        self._log = log

    def decide_failure(
        self, process: Process, test: str, *, starved: Shortage | None = None
    ) -> FailureDecision:
        """Ask the policy about a failure, and keep the answer until the test's result comes."""
        task = process.task_of.get(test)
        decision = FailureDecision.STANDS  # As for a report that a plugin has made up.
        if task is not None:
            needs = process.view.needs.get(test, NO_NEEDS) if process.view else NO_NEEDS
            refused = test in process.refused
            decision = self._policy.decide_failure(
                task, test, needs, starved=starved, refused=refused
            )
        process.decisions[test] = decision
        self._log(f"{test} failed: {decision.value}")
        return decision

    def record(self, worker: TrackedWorker, result: TryResult, *, plugin_retries: bool) -> None:
        """Complete a result, and order it written. A cross-check's results are not written."""
        process = worker.process
        test = result.test
        assert process is not None
        process.results[test] = result
        task = process.task_of.get(test)
        if task is not None and task.check is not None:
            return
        if plugin_retries:
            process.decisions[test] = FailureDecision.RETRY_FOR_PLUGIN
        decision = process.decisions.get(test, FailureDecision.STANDS)
        result.quarantined = result.failed and decision is FailureDecision.QUARANTINED
        if task is not None:
            result.retry = task.retry
            result.predicted = round(task.estimates[task.tests.index(test)], 6)
            self._withdraw_earlier(worker, task, result)
        label = decision.label if result.failed else None
        self._give(Record(worker.name, result, label))

    def conclude(
        self,
        worker: TrackedWorker,
        health: Health,
        task: Task,
        results: list[TryResult],
        *,
        is_over: bool,
    ) -> bool:
        """Act on a task's results. Says whether the whole task runs again, its rest included."""
        process = worker.process
        assert process is not None
        if task.check is not None:
            self._conclude_check(worker, health, task, results, is_over=is_over)
            return False
        repeats: dict[FailureDecision, list[str]] = {}
        for result in results:
            decision = process.decisions.get(result.test, FailureDecision.STANDS)
            if result.outcome in PASSES:
                health.note_pass()
            if not result.failed or decision is FailureDecision.QUARANTINED:
                continue
            if decision is FailureDecision.STANDS:
                self.failures += 1
            else:
                repeats.setdefault(decision, []).append(result.test)
            first_try = not (task.retry or task.withdraws or result.test in process.refused)
            if first_try and decision in (FailureDecision.STANDS, FailureDecision.RETRY):
                stands = decision is FailureDecision.STANDS
                health.note_failure(task, result.test, process.log, stands=stands)
        for decision, tests in repeats.items():
            self._repeat(worker, health, task, decision, tests)
        return bool(repeats and task.sequence)

    def _withdraw_earlier(self, worker: TrackedWorker, task: Task, result: TryResult) -> None:
        """Both results are of one try. Unless the earlier is withdrawn here, its failure counts."""
        earlier = task.withdraws.get(result.test)
        if earlier is None or result.outcome in NO_VERDICT:
            return
        if earlier.unless_in is not None:
            if not worker.info.place.is_like_but_not(earlier.unless_in):
                return
            self.failures -= 1  # The broken worker's failure was counted as standing.
        self._log(f"{result.test}: its earlier failure is withdrawn, since {earlier.reason}")
        self._give(Withdraw(earlier.log, result.test, earlier.reason))

    def _repeat(
        self,
        worker: TrackedWorker,
        health: Health,
        task: Task,
        decision: FailureDecision,
        tests: list[str],
    ) -> None:
        """Have a task's failed tests run again, in the way that was decided."""
        assert worker.process is not None
        again = task.to_repeat(tests)
        if decision in _REASONS_TO_RUN_ALONE:
            # This is the same try once more, and its result replaces the earlier one.
            reason = _REASONS_TO_RUN_ALONE[decision]
            again.needs = replace(again.needs, exclusive=True)
            if decision is FailureDecision.ALONE_ON_HOST:
                again.alone = True
            again.withdraws = dict.fromkeys(tests, Withdrawal(worker.process.log, reason))
            self._give(Notify(f"{', '.join(tests)} will run again, alone: {reason}"))
            self._queue.add([again], first=True)
        elif decision is FailureDecision.RETRY:
            self._give(Notify(f"{', '.join(tests)} failed, and will be tried again"))
            self._retry_in_fresh_process(worker, health, again)
        else:
            again.retry += 1
            self._queue.add([again], first=True)

    def _retry_in_fresh_process(self, worker: TrackedWorker, health: Health, again: Task) -> None:
        assert worker.process is not None
        again.retry += 1
        again.retries_used += 1
        # The retries of one file share a process, which has run nothing else.
        again.process += f" retry {again.retry} of {file_of(again.tests[0])}"
        again.own_files_only = True
        if worker.process.retries_at_once:
            again.is_urgent = True
            worker.held.append(again)
            return
        if not health.has_passed:  # The worker itself may be the cause.
            again.requirements = replace(again.requirements, avoid=worker.name)
        self._queue.add([again], first=False)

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
        if check.finding is None:  # This worker has tried a suspect's test.
            tried = next((result for result in results if result.test == check.test), None)
            if tried is not None or is_over:
                answer = answer_to(task, tried, worker.name, worker.info.place)
                self._queue.add([answer], first=True)
            return
        # This worker is the suspect, and has tried its failures again in a fresh process.
        failures = health.failed_again(results)
        if not failures:
            self._log(f"worker {worker.name} does not fail {task.tests[0]} in a fresh process")
            return
        worker.leave_as_broken("it fails in a fresh process what passes on another worker")
        if check.finding is CrossCheckOutcome.PASSED_ELSEWHERE:
            self._queue.add(health.to_run_elsewhere(failures), first=True)
