"""Starting a batch: the tasks that a process gets in one order, once there is room for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import takewhile

from ...durations.units import show_count, show_seconds
from .gpu_sharing import GpuSharing
from .host_memory import HostMemory
from .messages import Order, RunTasks
from .policy import Policy
from .process_view import ProcessView
from .queues import Queue
from .tasks import BATCH_SECONDS, NO_NEEDS, Task
from .workers import Phase, Process, TrackedWorker

_OVERRUN = 2.0
"""A batch that has taken this many times its estimate gives its unstarted tests back. A lower
factor frees them sooner for idle workers, and breaks up more batches over mere jitter."""


class BatchStarter:
    """Gives the `RunTasks` orders. `Dispatch` chooses the tasks."""

    def __init__(
        self,
        policy: Policy,
        queue: Queue,
        gpus: GpuSharing,
        memory: HostMemory,
        give: Callable[[Order], None],
        log: Callable[[str], None],
    ) -> None:
        self._policy = policy
        self._queue = queue
        self._gpus = gpus
        self._memory = memory
        self._give = give
        self._log = log

    def start(
        self, worker: TrackedWorker, runnable: list[Task], now: float, *, ending: str | None
    ) -> None:
        """Start the first of a worker's `runnable` tasks, unless it must wait for memory or a GPU.

        `ending` is the reason why the process runs nothing after `runnable`. Without one, the last
        task is kept back, since pytest must be told which test follows the batch.
        """
        process = worker.process
        assert process is not None
        batch = runnable if ending else runnable[:-1]
        if not self._policy.single_batch:
            batch = list(takewhile(partial(_can_share_claim, batch[0]), batch))
        first_test = batch[0].tests[0]
        if not self._claim_room(worker, batch):
            if not process.waits_for_room:
                self._log(f"worker {worker.name} waits, since {first_test} does not fit yet")
            process.waits_for_room = True
            return

        kept_back = runnable[len(batch) :]
        following = kept_back[0].tests[0] if kept_back else None
        del worker.held[: len(batch)]
        process.begin_batch(batch, self._refusals(worker, process, batch))
        seconds = sum(map(self._queue.seconds, batch)) / worker.speed
        phase = Phase.LAST_BATCH if following is None else Phase.RUNNING
        process.enter(phase, now, seconds + batch[0].setup_seconds)

        decision = (
            f"worker {worker.name} runs {show_count(len(process.task_of), 'test')} from "
            f"{first_test}, for about {show_seconds(seconds)}"
        )
        if following is None:
            decision += f", and then ends its process, since {ending}"
        self._log(decision)
        self._give(self._order(worker, process, following, seconds))

    def _claim_room(self, worker: TrackedWorker, batch: list[Task]) -> bool:
        """Always the GPU first, or two workers could each hold what the other waits for."""
        gpu_peak = max(task.memory for task in batch)
        if not self._gpus.admit(worker.name, batch[0].needs, gpu_peak):
            return False
        host_peak = max(task.host_memory for task in batch)
        return self._memory.admit(worker.name, host_peak, alone=batch[0].alone)

    def _order(
        self, worker: TrackedWorker, process: Process, following: str | None, seconds: float
    ) -> RunTasks:
        assert process.view is not None
        if self._policy.single_batch:
            tasks = [_in_pytest_order(process.task_of, process.view)]
            budget = None
        else:
            tasks = [task.tests for task in process.batch]
            budget = seconds * _OVERRUN + BATCH_SECONDS
        unreported = []
        to_trace: dict[str, float] = {}
        for task in process.batch:
            to_trace |= task.to_trace
            if task.check:
                unreported += task.tests
        return RunTasks(
            worker.name, tasks, following, budget, process.refused, unreported, to_trace
        )

    def _refusals(
        self, worker: TrackedWorker, process: Process, batch: list[Task]
    ) -> dict[str, str]:
        """Tests whose needs this worker cannot meet. It has them only since nobody else can."""
        assert process.view is not None
        refusals = {}
        for task in batch:
            if not (task.needs.gpus or task.needs.gpu_memory or task.needs.ranks):
                continue
            for test in task.tests:
                needs = process.view.needs.get(test, NO_NEEDS)
                if worker.name not in self._gpus.able(needs):
                    refusals[test] = self._gpus.why_unable(needs)
        return refusals


def _in_pytest_order(task_of: dict[str, Task], view: ProcessView) -> list[str]:
    """The tests as pytest orders them, which may part a group. Promoted tasks come earlier."""

    def position(test: str) -> float:
        task = task_of[test]
        return task.positions[0] if task.rank else view.positions[test]

    return sorted(task_of, key=position)


def _can_share_claim(first: Task, task: Task) -> bool:
    """A batch claims GPUs and memory once, so its tasks must want the same kind of claim."""
    return (
        task.needs.gpus == first.needs.gpus
        and task.needs.exclusive == first.needs.exclusive
        and task.alone == first.alone
    )
