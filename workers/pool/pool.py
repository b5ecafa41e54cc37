"""Driving the engine with real processes: their messages become events, and its orders commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ...durations.project import project_root
from ...scheduler.engine import messages as engine
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.engine.policy import Shortage
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.results.events import (
    PLAIN,
    Collected,
    Environment,
    Event,
    TryResult,
    Uncollected,
    Voided,
    is_failure,
)
from ...scheduler.rules import load_rules
from ..clock import now
from ..protocol import (
    Answer,
    CollectionDone,
    Failing,
    Finishing,
    Idle,
    OwnTests,
    RunTests,
    WalkDone,
    WalkStarting,
)
from .child import start_error
from .collection_phase import CollectionPhase
from .failure_notices import FailureNotices
from .job import Job
from .memory_watch import MemoryWatch
from .os_process import hash_seed
from .pooled_process import PooledProcess
from .process import Connection, Exited, Killed, Message, PytestProcess
from .process_log import ProcessLog, RunLog
from .starting import FirstRank, start_processes

GRACE_SECONDS = 5.0
"""How long interrupted processes get to tear their fixtures down."""


class Decider(Protocol):
    """The engine, or a `PassiveEngine` where xdist's own scheduler decides."""

    stopping: bool

    @property
    def finished(self) -> bool: ...

    def has_work(self) -> bool: ...

    def handle(self, event: engine.Event, now: float) -> list[engine.Order]: ...


class WantsWorkers(Exception):
    """pytest's own options ask for this many xdist workers."""

    def __init__(self, count: int) -> None:
        self.count = count


@dataclass
class PoolHooks:
    """What a pool needs from its owner: a lone worker's supervisor, or xdist's controller."""

    start: Callable[[engine.StartProcess, Mapping[str, str]], Connection]
    """Starts a process. The given variables override all others."""
    first_rank: Callable[[Connection], FirstRank]
    """Tells how a process was started, so that its further ranks can be started alike."""
    say: Callable[[str], None]
    """Shows the user a line."""
    joined: Callable[[Connection, OwnTests, ProcessView], None] = lambda connection, keep, view: (
        None
    )
    """Called when a process has collected its tests."""
    withdrawn: Callable[[str], None] = lambda test: None
    """Called when a test's failure no longer counts."""
    retired: Callable[[str, str | None], None] = lambda worker, fault: None
    """Called when a worker leaves the run."""
    announce: Callable[[str], None] = lambda failure: None
    """Shows the user a failure as it happens."""


def debug_log(job: Job, say: Callable[[str], None]) -> Callable[[str], None]:
    """The function that shows a decision under ``--debug``, and otherwise does nothing."""
    if job.debug:
        return lambda decision: say(f"debug: {decision}")
    return lambda decision: None


class Pool:
    """The processes of one machine's workers. The pool itself decides nothing.

    Call `step` until `finished`, whenever a process has news or a moment has passed.
    """

    def __init__(
        self, job: Job, decider: Decider, queue: LocalQueue | None, log: RunLog, hooks: PoolHooks
    ) -> None:
        """`queue` is the engine's, if this pool is to give it its estimates."""
        self.xdist_schedules = False
        self.rules = load_rules(project_root())
        self._job = job
        self._decider = decider
        self._log = log
        self._hooks = hooks
        self._collection = CollectionPhase(job, queue, log, hooks.say)
        self._pooled: list[PooledProcess] = []
        self._memory_watch = MemoryWatch()
        self._notices = FailureNotices()
        self._shown_errors: set[str] = set()
        """The collection errors that the user and the plugins have heard of, by name."""
        self._has_run_tests = False

    @property
    def processes(self) -> list[PytestProcess]:
        return [pooled.process for pooled in self._pooled]

    @property
    def finished(self) -> bool:
        return not self._pooled and self._decider.finished

    def offer(self, workers: Sequence[str]) -> None:
        """Tell the engine that it may use these workers."""
        machine = self._job.machine
        # Speeds matter only among several workers, so a lone one starts before the store is read.
        speeds = self._collection.history().speeds if machine.workers > 1 else {}
        for worker in workers:
            info = machine.info(worker)
            self.tell(engine.Offered(info, speeds.get(info.place.profile, 1.0)))
        self._collection.prepare()  # pytest is starting meanwhile.

    def attach(
        self,
        worker: str,
        process: PytestProcess,
        devices: Sequence[Device],
        files: list[str] | None = None,
        environment: Environment = PLAIN,
    ) -> None:
        """Follow a process that has just been started."""
        log = ProcessLog(
            self._log,
            worker=worker,
            time=process.since,
            profile=self._job.machine.info(worker).place.profile,
            device=",".join(device.entry for device in devices) or None,
            hash_seed=hash_seed(),
        )
        pooled = PooledProcess(worker, process, log, self._memory_watch, files, environment)
        self._pooled.append(pooled)

    def step(self) -> None:
        """Deal with all that the processes have said since the last step."""
        for pooled in list(self._pooled):
            pooled.kill_if_overdue()
            for message in pooled.process.poll():
                self._on_message(pooled, message)

    def tell(self, event: engine.Event, source: PooledProcess | None = None) -> None:
        """Give the engine an event, and carry out its orders. `source` is the event's process."""
        for order in self._decider.handle(event, now()):
            self._obey(order, source)

    def interrupt(self, *, at_once: bool = False) -> None:
        """Stop as for Ctrl-C: the running tests get no result."""
        self.tell(engine.Stopped("the run was interrupted"))
        grace_seconds = 0 if at_once else GRACE_SECONDS
        for pooled in self._pooled:
            pooled.interrupt(grace_seconds)

    def kill(self) -> None:
        """End every process at once. The pool cannot be used afterwards."""
        for pooled in self._pooled:
            pooled.process.kill()
            pooled.process.poll()  # It releases its resources when it sees the exit.
        self._pooled.clear()
        self._memory_watch.close()

    # From the processes to the engine.

    def _on_message(self, pooled: PooledProcess, message: Message) -> None:
        worker = pooled.worker
        process = pooled.process
        if isinstance(message, TryResult | Uncollected):
            self._note_result(pooled, message)
            self.tell(engine.Reported(worker, message), pooled)
        elif isinstance(message, Collected):
            pooled.add_collection(message)
        elif isinstance(message, Event):
            pooled.log.write(message)
        elif isinstance(message, Idle):
            self.tell(engine.BatchDone(worker, process.unstarted), pooled)
        elif isinstance(message, Failing):
            shortage = Shortage.GPU if message.out_of_memory else pooled.host_shortage()
            failure = engine.FailureSeen(worker, message.test, shortage, message.may_stop_run)
            self.tell(failure, pooled)
        elif isinstance(message, WalkStarting):
            process.send(self._collection.answer_walk_starting(pooled))
        elif isinstance(message, WalkDone):
            process.send(self._collection.answer_walk_done(pooled, message))
        elif isinstance(message, CollectionDone):
            self._on_ready(pooled, message)
        elif isinstance(message, Finishing):
            self.tell(engine.BatchDone(worker, process.unstarted, ends_process=True), pooled)
            more_follows = self._decider.has_work() and not self._decider.stopping
            process.send(Answer(more_follows=more_follows))
        elif isinstance(message, Killed):
            self._on_killed(pooled, message.victim)
        elif isinstance(message, Exited):
            self._on_exit(pooled, message)

    def _note_result(self, pooled: PooledProcess, result: TryResult | Uncollected) -> None:
        if isinstance(result, TryResult):
            self._has_run_tests = True
            pooled.add_peak_memory(result)

    def _on_ready(self, pooled: PooledProcess, ready: CollectionDone) -> None:
        """The process has collected. Tell it which tests to keep, and hand it to the engine."""
        collections = pooled.collections()
        undiscovered = self._collection.note_ready(ready, collections)
        for environment, files in undiscovered.items():
            self.tell(engine.Undiscovered(environment, files))

        selection = self._collection.selection
        view = selection.view(pooled.worker, pooled.log.id, collections, ready)
        pooled.join(view, self._job.timeout, is_stopping=self._decider.stopping)
        pooled.log.open(selection.share.for_log(view.collections))

        deselected = [test for test in ready.order if test not in view.positions]
        keep = OwnTests(deselected, selection.part(view), self.xdist_schedules)
        pooled.process.send(keep)
        self._hooks.joined(pooled.process.connection, keep, view)
        self.tell(engine.Joined(pooled.worker, view, pooled.memory.latest), pooled)

    def _on_killed(self, pooled: PooledProcess, victim: TryResult | Uncollected) -> None:
        pooled.note_death_in(victim)
        self._note_result(pooled, victim)
        plugin_retries = False
        if isinstance(victim, Uncollected):
            self._collection.note_unimportable(victim.name)
        elif victim.failed:
            plugin_retries = pooled.process.connection.plugin_retries(victim)
        reported = engine.Reported(
            pooled.worker, victim, plugin_retries, was_killed=True, shortage=pooled.host_shortage()
        )
        self.tell(reported, pooled)

    def _on_exit(self, pooled: PooledProcess, end: Exited) -> None:
        self._pooled.remove(pooled)
        self._memory_watch.forget(pooled.memory)
        done = end.done
        if done is not None and done.wants_workers:
            raise WantsWorkers(done.wants_workers)
        if done is not None and done.refusal and not self._has_run_tests:
            raise start_error(done, pooled.process.connection.output)
        self.tell(pooled.ended_event(end), pooled)
        pooled.close_log(died=end.died)

    # From the engine to the processes.

    def _obey(self, order: engine.Order, source: PooledProcess | None) -> None:
        """`source` is the process whose message the engine is answering."""
        if isinstance(order, engine.Record):
            assert source is not None
            self._record(source, order)
        elif isinstance(order, engine.Relabel):
            assert source is not None
            source.process.send(Answer(order.label, ends_process=order.ends_process))
        elif isinstance(order, engine.RunTasks):
            command = RunTests(
                order.tasks,
                order.following,
                order.budget,
                order.refusals,
                order.unreported,
                order.to_trace,
            )
            self._process_of(order.worker).process.send(command)
        elif isinstance(order, engine.StartProcess):
            self._start(order)
        elif isinstance(order, engine.EndIdleProcess):
            self._process_of(order.worker).dismiss()
        elif isinstance(order, engine.Withdraw):
            self._log.withdraw(order.log, Voided(tests=[order.test], reason=order.reason))
            self._hooks.withdrawn(order.test)
        elif isinstance(order, engine.Retire):
            self._hooks.retired(order.worker, order.fault)
        elif isinstance(order, engine.Notify):
            self._hooks.say(order.message)
        else:  # The order is to stop all.
            for pooled in self._pooled:
                pooled.dismiss()

    def _start(self, order: engine.StartProcess) -> None:
        start = partial(self._hooks.start, order)
        process = start_processes(
            self._job, self.rules, order.environment, start, self._hooks.first_rank
        )
        self.attach(order.worker, process, order.devices, order.files, order.environment)

    def _record(self, pooled: PooledProcess, order: engine.Record) -> None:
        """Log an event, and tell the user and the plugins of a failure."""
        event = order.event
        pooled.log.write(event)
        if isinstance(event, Uncollected) and is_failure(event):
            if event.name in self._shown_errors:  # Every worker meets the same collection error.
                return
            self._shown_errors.add(event.name)
        if self._job.announces_failures and is_failure(event) and order.label is None:
            assert isinstance(event, TryResult | Uncollected)
            # On a line of its own, since pytest is in the middle of a line of dots.
            self._hooks.announce(f"\n{self._notices.text(event)}")
        if event is pooled.victim:  # The dead process could not report it to the plugins.
            assert isinstance(event, TryResult | Uncollected)
            label = "xfailed" if event.outcome == "xfailed" else order.label
            pooled.process.connection.report_crash(event, label)

    def _process_of(self, worker: str) -> PooledProcess:
        return next(pooled for pooled in self._pooled if pooled.worker == worker)
