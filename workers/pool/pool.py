"""Driving the engine with real processes: their messages become events, and its orders commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from ...durations.estimates.history import History
from ...durations.store.store_file import project_root
from ...scheduler.engine import messages as engine
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.engine.policy import Shortage
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.tasks import NO_NEEDS
from ...scheduler.results.events import (
    PLAIN,
    Collected,
    Environment,
    Event,
    Finished,
    Problem,
    TryResult,
    Uncollected,
    Voided,
    is_failure,
)
from ...scheduler.risks import Risks
from ...scheduler.rules import load_rules
from ..clock import now
from ..protocol import (
    Answer,
    Choosing,
    Collect,
    Failing,
    Finishing,
    Hello,
    Idle,
    Keep,
    Preset,
    Ready,
    RunTests,
    Stop,
    WalkFirst,
)
from .child import refusal
from .failure_notices import FailureNotices
from .intake import Intake
from .job import Job
from .memory_watch import Gauge, MemoryWatch
from .os_process import hash_seed
from .process import Connection, Exited, Killed, Message, PytestProcess
from .process_log import ProcessLog, RunLog
from .starting import FirstRank, start_processes

GRACE_SECONDS = 5.0
"""How long interrupted processes get to tear their fixtures down."""

_LATE_START_SECONDS = 10.0
"""A process that is still starting when nothing is left for it gets this long to finish that."""


class Decider(Protocol):
    """The engine, or a `Bystander` where xdist's own scheduler decides."""

    stopping: bool

    @property
    def finished(self) -> bool: ...

    def has_work(self) -> bool: ...

    def handle(self, event: engine.Event, now: float) -> list[engine.Order]: ...


class WantsWorkers(Exception):
    """pytest's own options ask for this many xdist workers."""

    def __init__(self, count: int) -> None:
        self.count = count


@dataclass(eq=False)
class _Seat:
    """A process in its worker's place."""

    worker: str
    process: PytestProcess
    log: ProcessLog
    gauge: Gauge
    wanted_files: list[str] | None
    environment: Environment
    files: list[str] = field(default_factory=list)
    collections: list[Collected] = field(default_factory=list)
    left_out: list[str] | None = None
    """The files that were known to kill their importer when it asked what to import."""
    joined: bool = False
    victim: TryResult | Uncollected | None = None
    kills_every_process: bool = False
    """It died importing a file that cannot be left out, since an argument names its tests."""
    kill_at: float | None = None


@dataclass
class Hooks:
    """What a pool needs of the world that it runs in."""

    start: Callable[[engine.Start, Mapping[str, str]], Connection]
    """Given also the variables that go before all others."""
    first_rank: Callable[[Connection], FirstRank]
    say: Callable[[str], None]
    joined: Callable[[Connection, Keep, ProcessView], None] = lambda connection, keep, view: None
    withdrawn: Callable[[str], None] = lambda test: None
    retired: Callable[[str, str | None], None] = lambda worker, fault: None
    announce: Callable[[str], None] = lambda failure: None


def debug_log(job: Job, say: Callable[[str], None]) -> Callable[[str], None]:
    if job.debug:
        return lambda decision: say(f"debug: {decision}")
    return lambda decision: None


class Pool:
    """Call `step` until `finished`, whenever a process has news or a moment has passed."""

    def __init__(
        self, job: Job, decider: Decider, queue: LocalQueue | None, log: RunLog, hooks: Hooks
    ) -> None:
        """`queue` is the engine's, if this pool is to give it its estimates."""
        self.intake: Intake | None = None
        self.xdist_schedules = False
        self._job, self._decider, self._queue = job, decider, queue
        self._log, self._hooks = log, hooks
        self._history: History | None = None
        self._risks: Risks | None = None
        self._notices = FailureNotices()
        self._shown_errors: set[str] = set()
        """What could not be collected, as far as the user and the plugins have heard of it."""
        self._seats: list[_Seat] = []
        self.rules = load_rules(project_root())
        self._memory = MemoryWatch()
        self._has_run_tests = False
        self._unimportable: set[str] = set()
        """The files that kill their importer."""

    @property
    def processes(self) -> list[PytestProcess]:
        return [seat.process for seat in self._seats]

    @property
    def finished(self) -> bool:
        return not self._seats and self._decider.finished

    def history(self) -> History:
        if self._history is None:
            self._history = self._job.load_history(lambda text: self._hooks.say(f"warning: {text}"))
        return self._history

    def offer(self, workers: Sequence[str]) -> None:
        machine = self._job.machine
        # A lone worker has nobody to be faster than, and so starts before the store is read.
        speeds = self.history().speeds if machine.workers > 1 else {}
        for worker in workers:
            info = machine.info(worker)
            self.tell(engine.Offered(info, speeds.get(info.place.profile, 1.0)))
        # Nobody waits for these while pytest starts.
        history = self.history()
        if self._risks is None and self._job.weigh_risks is not None:
            self._risks = self._job.weigh_risks(history, self._hooks.say)

    def attach(
        self,
        worker: str,
        process: PytestProcess,
        devices: Sequence[Device],
        files: list[str] | None = None,
        environment: Environment = PLAIN,
    ) -> None:
        log = ProcessLog(
            self._log,
            worker=worker,
            time=process.since,
            profile=self._job.machine.info(worker).place.profile,
            device=",".join(device.entry for device in devices) or None,
            hash_seed=hash_seed(),
        )
        self._seats.append(
            _Seat(worker, process, log, self._memory.watch(process.pids), files, environment)
        )

    def step(self) -> None:
        for seat in list(self._seats):
            if seat.kill_at is not None and now() > seat.kill_at:
                seat.process.kill()
            for message in seat.process.poll():
                self._on_message(seat, message)

    def tell(self, event: engine.Event, seat: _Seat | None = None) -> None:
        for order in self._decider.handle(event, now()):
            self._obey(order, seat)

    def interrupt(self, *, at_once: bool = False) -> None:
        """As for Ctrl-C: the running tests get no result."""
        self.tell(engine.Stopped("the run was interrupted"))
        for seat in self._seats:
            seat.process.interrupt()
            seat.kill_at = now() + (0 if at_once else GRACE_SECONDS)

    def kill(self) -> None:
        for seat in self._seats:
            seat.process.kill()
            seat.process.poll()
        self._seats.clear()
        self._memory.close()

    def _on_message(self, seat: _Seat, message: Message) -> None:
        worker, process = seat.worker, seat.process
        if isinstance(message, TryResult | Uncollected):
            self._note_result(seat, message)
            self.tell(engine.Reported(worker, message), seat)
        elif isinstance(message, Collected):
            seat.collections.append(message)
        elif isinstance(message, Event):
            seat.log.write(message)
        elif isinstance(message, Idle):
            self.tell(engine.BatchDone(worker, process.unstarted), seat)
        elif isinstance(message, Failing):
            shortage = Shortage.GPU if message.out_of_memory else self._host_shortage(seat)
            self.tell(
                engine.FailureSeen(worker, message.test, shortage, message.may_stop_run), seat
            )
        elif isinstance(message, Choosing):
            seat.left_out = sorted(self._unimportable)
            process.send(self._preset(seat))
        elif isinstance(message, Hello):
            self._on_hello(seat, message)
        elif isinstance(message, Ready):
            self._on_ready(seat, message)
        elif isinstance(message, Finishing):
            self.tell(engine.BatchDone(worker, process.unstarted, ends_process=True), seat)
            more_follows = self._decider.has_work() and not self._decider.stopping
            process.send(Answer(more_follows=more_follows))
        elif isinstance(message, Killed):
            self._on_killed(seat, message.victim)
        elif isinstance(message, Exited):
            self._on_exit(seat, message)

    def _note_result(self, seat: _Seat, result: TryResult | Uncollected) -> None:
        if isinstance(result, TryResult):
            self._has_run_tests = True
            end = result.time + result.seconds + result.shared_seconds
            result.memory = max(result.memory, seat.gauge.peak(result.time, end))

    def _host_shortage(self, seat: _Seat) -> Shortage | None:
        """Whether the kernel may have killed the failing test's process, or one of its children."""
        began = seat.process.began
        may_be_victim = seat.process.was_killed_from_outside or seat.gauge.last_child >= began
        return Shortage.HOST if may_be_victim and self._memory.has_killed_since(began) else None

    def _preset(self, seat: _Seat) -> Preset | WalkFirst:
        if not self._job.sharding.imports_every_file(self.history()):
            return WalkFirst(seat.environment)
        files = list(self._job.replay_files) or None
        if self.intake is not None and seat.wanted_files is not None:
            files = self.intake.files(seat.wanted_files)
        return Preset(files, seat.left_out or [], seat.environment)

    def _on_hello(self, seat: _Seat, hello: Hello) -> None:
        if seat.process.connection.has_usual_start:
            startup = now() - seat.process.since - hello.import_seconds
            seat.log.fields["startup"] = round(max(startup, 0.0), 4)
        seat.log.fields["seeds"] = hello.walk.seeds
        if self._job.check_walk is not None:
            self._job.check_walk(hello.walk)
        if self.intake is None:
            self.intake = Intake(self._job, hello, self.history())
            self._open_once_settled()
        seat.files = self.intake.files(seat.wanted_files)
        seat.left_out = [file for file in seat.left_out or () if file in seat.files]
        seat.process.send(Collect([file for file in seat.files if file not in seat.left_out]))

    def _on_ready(self, seat: _Seat, ready: Ready) -> None:
        intake = self.intake
        assert intake is not None
        # A process that has left a file out has not seen the whole suite, so it checks no other.
        left_out = [Collected(file=file, apart=True) for file in seat.left_out or ()]
        collections = seat.collections + left_out
        if not intake.share.settled:
            intake.settle(collections)
            self._open_once_settled()
        for environment, files in self._first_impressions(intake, ready, collections).items():
            self.tell(engine.Undiscovered(environment, files))
        view = intake.view(seat.worker, seat.log.id, collections, ready)
        seat.joined, seat.collections = True, []
        if not self._decider.stopping:
            seat.kill_at = None
        seat.log.fields["files"] = seat.files
        seat.log.open(intake.share.for_log(view.collections))
        others = [test for test in ready.order if test not in view.positions]
        keep = Keep(others, intake.part(view), self.xdist_schedules)
        seat.process.send(keep)
        self._hooks.joined(seat.process.connection, keep, view)
        seat.process.timeout_of = partial(self._timeout_of, view)
        self.tell(engine.Joined(seat.worker, view, seat.gauge.latest), seat)

    def _first_impressions(
        self, intake: Intake, ready: Ready, collections: list[Collected]
    ) -> dict[Environment, list[str]]:
        """The first process to collect speaks for all. Returns the files that it left to others."""
        if intake.special_files is not None:
            return {}
        for warning in ready.warnings:
            self._hooks.say(f"warning: {warning}")
        if self._risks is not None and ready.ordered and not ready.tiers:
            self._hooks.say(
                "failures first: a plugin or hook has ordered the tests, and that holds"
            )
        return intake.note_special_files(ready.special_files, collections)

    def _timeout_of(self, view: ProcessView, test: str) -> float | None:
        own = view.needs.get(test, NO_NEEDS).timeout
        return self._job.timeout if own is None else own

    def _open_once_settled(self) -> None:
        assert self.intake is not None
        share = self.intake.share
        if not share.settled:
            return
        workers = self._job.machine.workers
        self._log.open(share, workers=workers, **share.forecast(workers))
        if self._queue is not None:
            self._queue.use(self.intake.catalog(self._risks))
        if share.sharding.count > 1 or share.plan.rules.lane or share.reason_for_all:
            self._hooks.say(share.describe())

    def _on_killed(self, seat: _Seat, victim: TryResult | Uncollected) -> None:
        seat.victim, plugin_retries = victim, False
        self._note_result(seat, victim)
        if isinstance(victim, TryResult):
            plugin_retries = victim.failed and seat.process.connection.plugin_retries(victim)
        else:
            seat.kills_every_process = seat.left_out is None or victim.name in seat.left_out
            self._unimportable.add(victim.name)
        shortage = self._host_shortage(seat)
        self.tell(engine.Reported(seat.worker, victim, plugin_retries, True, shortage), seat)

    def _on_exit(self, seat: _Seat, end: Exited) -> None:
        done, process = end.done, seat.process
        self._seats.remove(seat)
        self._memory.forget(seat.gauge)
        if done is not None and done.wants_workers:
            raise WantsWorkers(done.wants_workers)
        if done is not None and done.refusal and not self._has_run_tests:
            raise refusal(done, process.connection.output)
        # Ending in good order with tests left over, it would do the same in a new process.
        gave_up = done is not None and not done.poisoned and bool(process.unstarted)
        halted = seat.kills_every_process or gave_up or (done is not None and done.halted)
        problem = end.problem
        if done is not None and done.refusal:  # So would the next process.
            halted, problem = True, Problem(message=f"pytest did not run: {done.refusal}")
        ended = engine.Ended(seat.worker, process.unstarted, problem, end.died, halted)
        self.tell(ended, seat)
        if not end.died:
            seat.log.write(Finished(time=now()))
        seat.log.close()

    def _obey(self, order: engine.Order, source: _Seat | None) -> None:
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
            self._seat_of(order.worker).process.send(command)
        elif isinstance(order, engine.Start):
            start = partial(self._hooks.start, order)
            process = start_processes(
                self._job, self.rules, order.environment, start, self._hooks.first_rank
            )
            self.attach(order.worker, process, order.devices, order.files, order.environment)
        elif isinstance(order, engine.EndIdleProcess):
            self._dismiss(self._seat_of(order.worker))
        elif isinstance(order, engine.Withdraw):
            self._log.withdraw(order.log, Voided(tests=[order.test], reason=order.reason))
            self._hooks.withdrawn(order.test)
        elif isinstance(order, engine.Retire):
            self._hooks.retired(order.worker, order.fault)
        elif isinstance(order, engine.Notify):
            self._hooks.say(order.message)
        else:
            for seat in self._seats:
                self._dismiss(seat)

    def _record(self, seat: _Seat, order: engine.Record) -> None:
        event = order.event
        seat.log.write(event)
        if isinstance(event, Uncollected) and is_failure(event):
            if event.name in self._shown_errors:  # Each worker meets it.
                return
            self._shown_errors.add(event.name)
        if self._job.announces_failures and is_failure(event) and order.label is None:
            assert isinstance(event, TryResult | Uncollected)
            # On a line of its own, since pytest is in the middle of a line of dots.
            self._hooks.announce(f"\n{self._notices.text(event)}")
        if event is seat.victim:
            assert isinstance(event, TryResult | Uncollected)
            label = "xfailed" if event.outcome == "xfailed" else order.label
            seat.process.connection.report_crash(event, label)

    def _dismiss(self, seat: _Seat) -> None:
        seat.process.send(Stop())
        if not seat.joined:
            seat.kill_at = now() + _LATE_START_SECONDS

    def _seat_of(self, worker: str) -> _Seat:
        return next(seat for seat in self._seats if seat.worker == worker)
