"""One machine serving one run: an xdist controller, and the traffic between it and Redis."""

from __future__ import annotations

import queue
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ...durations.errors import ShardctlError
from ...durations.secrets import Secrets
from ...scheduler.engine.shared_queue import BatchRequest
from ...scheduler.results.events import Problem
from ...scheduler.results.masking import mask_event
from ..pool.child import ChildConnection, start_error
from ..pool.pool import GRACE_SECONDS
from ..pool.process import Exited, PytestProcess
from ..runs.workspace import CodeState, running_tests
from ..text import clean, shorten
from .claiming import JobClaimer
from .closing import advance
from .controller_messages import (
    AssignedBatch,
    ControllerUpdate,
    EndSession,
    Instruction,
    MakeWay,
    Recall,
    WorkerOffer,
)
from .host import WorkerHost
from .launching import start_controller
from .link import Outage
from .member_updates import member_update
from .membership import LostClaim, Membership, MemberUpdate
from .records import AttemptStatus, StreamEntry
from .run_checks import CannotServe
from .run_state import RunState

_WAIT_SECONDS = 0.05
"""The longest wait for the controller, and the age at which a status is too old to deny work."""
_LOOK_SECONDS = 0.5
"""How often a machine whose workers are all busy looks whether the run has changed."""


class RunService:
    """`serve` runs in a thread of its own. Other threads may call `offer` and `recall`."""

    def __init__(self, host: WorkerHost, state: RunState) -> None:
        self.idle: set[str] = set()
        """Its workers for which the queues had nothing when they last asked."""
        self.is_ending = False
        self.membership = Membership(state, host.machine.name)
        self._host = host
        self._state = state
        self._claimer = JobClaimer(host, self.membership, self._deliver)
        self._inbox: queue.SimpleQueue[WorkerOffer | Recall] = queue.SimpleQueue()
        self._serving: set[str] = set()
        """The workers that the controller has been offered, and has not retired."""
        self._run_id = state.attempt
        self._status = AttemptStatus("running")
        self._status_time = 0.0
        self._stop_by = 0.0
        self._child: ChildConnection | None = None
        self._send_lock = threading.Lock()
        """The RQ workers' threads send too, and two messages must not mix on the socket."""

    def offer(self, worker: str) -> None:
        self._inbox.put(WorkerOffer(worker))

    def recall(self, worker: str) -> None:
        self._inbox.put(Recall(worker))

    def serve(self) -> None:
        """Serve the run until it ends, or this machine leaves it."""
        host = self._host
        refusals = {}
        try:
            self._run_id = self._state.spec.lead.run
            self._note(f"worker {host.machine.name} serves run {self._run_id}")
            with (
                tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as path,
                self._running_tests() as code,
            ):
                self._child = start_controller(host, self.membership, Path(path), code)
                self._supervise(self._child)
        except LostClaim:
            # A change that only came just after the run's end is no loss.
            if self._state.status().phase == "running":
                host.note(f"worker {host.machine.name} has lost its claim on run {self._run_id}")
        except Outage:  # The run is gone, or this machine is stopping. The submitter reports it.
            pass
        except (ShardctlError, OSError) as error:  # One bad run must not end the whole fleet.
            message = error.message if isinstance(error, ShardctlError) else str(error)
            reason = clean(host.link.hide(message))
            refusals = dict.fromkeys(host.workers, reason)
            self._note(f"worker {host.machine.name} refuses run {self._run_id}: {reason}")
        finally:
            self.is_ending = True
            self._leave(refusals)

    def _running_tests(self) -> AbstractContextManager[CodeState]:
        host = self._host
        order = self._state.spec.order
        is_bundled = order.kernels or bool(order.op_traces)
        store = host.root / order.store
        return running_tests(host.root, host.options.logs, store, is_bundled=is_bundled)

    def _supervise(self, child: ChildConnection) -> None:
        controller = PytestProcess(child)
        try:
            while not controller.exited and not self._should_leave():
                self._pass_on_instructions()
                child.wait(_WAIT_SECONDS)
                for message in controller.poll():
                    if isinstance(message, ControllerUpdate):
                        self._take_update(message)
                    elif isinstance(message, Exited):
                        self._on_exit(child, message)
                    elif isinstance(message, Problem):  # An update was unreadable, and is lost.
                        raise CannotServe(message.message)
                if self._claimer.error is not None:
                    raise self._claimer.error
                if time.monotonic() - self._status_time >= _LOOK_SECONDS:
                    self._refresh_status()
                    self.membership.check()
                self._claimer.plan_if_due(self._status.views)
        finally:
            self._break_off(controller, child)

    def _should_leave(self) -> bool:
        """Whether to leave without waiting for the controller, which may hang as it starts."""
        phase = self._status.phase
        if not self._host.stopping.is_set():
            self._stop_by = time.monotonic() + GRACE_SECONDS
        elif not self.is_ending or time.monotonic() > self._stop_by:
            # A session that is ending anyway gets until `_stop_by`: a CI job stops as soon as the
            # run seems over, while a hook of its session may still fail the run.
            return True
        if phase == "closing":  # Other machines may have finished while this one was starting.
            return not self.membership.has_joined
        return phase in ("done", "gone")

    def _pass_on_instructions(self) -> None:
        while not self.is_ending and not self._inbox.empty():
            instruction = self._inbox.get()
            if isinstance(instruction, WorkerOffer):
                self._serving.add(instruction.worker)
            self._send(instruction)
        has_work = self._status.phase == "running" and bool(self._serving)
        if not self.is_ending and not has_work:
            self.is_ending = True
            self._send(EndSession())

    def _take_update(self, update: ControllerUpdate) -> None:
        """Store an update, and then see to its requests for batches."""
        self._store(update)
        for worker in update.retired:
            self._serving.discard(worker)
            self.idle.discard(worker)
            self._host.release(worker)
        idle_requests = []
        for request in update.outbox.wants:
            if request.is_idle:
                idle_requests.append(request)
            else:
                self._claimer.ask(request)
        # After the asking, since an RQ worker does one thing at a time and pytest is waiting.
        self._claimer.report_finished(update.outbox.finished)
        # Idle workers ask many times a second. One look at the status answers them all.
        is_old = time.monotonic() - self._status_time >= _WAIT_SECONDS
        is_stale = is_old or bool(update.outbox.finished or update.views)
        may_stop_run = update.halt or update.new_failures > 0
        if may_stop_run or (idle_requests and is_stale):
            self._refresh_status()
        for request in idle_requests:
            if self._status.waiting:
                self._claimer.ask(request)
            else:
                self._deliver(request, AssignedBatch(request.worker))

    def _store(self, update: ControllerUpdate) -> None:
        for note in update.notes:
            self._host.note(self._host.link.hide(note))
        change = member_update(update, self._host, self.membership)
        if change != MemberUpdate():
            self.membership.apply(change)

    def _deliver(self, request: BatchRequest, work: AssignedBatch) -> None:
        """Answer a request for a batch. The RQ workers' threads call this too."""
        if work.batch is None and request.is_idle:
            self.idle.add(request.worker)
        else:
            self.idle.discard(request.worker)
        self._send(work)

    def _send(self, instruction: Instruction) -> None:
        assert self._child is not None
        with self._send_lock:
            self._child.send(instruction)

    def _refresh_status(self) -> None:
        """Read the run's status, move the run on if that is due, and act on what has changed."""
        state = self._state
        status = state.status()
        read_workers = partial(self._host.available_workers, state, status, fresh=True)
        if advance(state, status, read_workers):
            status = state.status()
        self._status = status
        self._status_time = time.monotonic()
        if self._can_take_orphans():
            self._send(MakeWay())

    def _can_take_orphans(self) -> bool:
        """Whether a dead worker's batch is waiting that one of this machine's workers can run."""
        workers = [self._host.workers[name] for name in self._serving]
        for queue_status in self._status.waiting:
            requirements = queue_status.requirements
            if queue_status.is_orphaned and any(worker.meets(requirements) for worker in workers):
                return True
        return False

    def _on_exit(self, child: ChildConnection, end: Exited) -> None:
        """What the controller's own plugins and hooks had against the run is the run's failure."""
        done = end.done
        problem = end.problem
        if done is not None and done.refusal:
            raise CannotServe(start_error(done, child.output).message)
        if problem is not None:
            # A hook that fails the run says why in its summary, which nobody else has seen.
            problem.detail = self._host.link.hide(problem.detail or shorten(clean(child.output)))
            mask_event(problem, Secrets.of_process())
        # Another machine can stand in for one that died as it started, but not for what pytest
        # has found wrong here, such as a conftest.py that it cannot import.
        if problem is not None and (self.membership.has_joined or not end.died):
            halt = done is not None and done.halted
            entry = StreamEntry(self._state.attempt, [problem])
            self.membership.apply(MemberUpdate([entry], halt=halt))
            self._refresh_status()
        if not self.is_ending and self._status.phase == "running":
            cause = f"{problem.message}\n{problem.detail}" if problem else child.output
            raise CannotServe(f"pytest ended before the run did: {cause}".rstrip())

    def _break_off(self, controller: PytestProcess, child: ChildConnection) -> None:
        """Let its workers tear their fixtures down, and store the results that they still have."""
        self.is_ending = True
        controller.interrupt()
        deadline = time.monotonic() + 2 * GRACE_SECONDS  # For its workers, and then for itself.
        updates: list[ControllerUpdate] = []
        while not controller.exited:
            if time.monotonic() > deadline:
                controller.kill()
            child.wait(_WAIT_SECONDS)
            heard: Sequence[object] = controller.poll()
            updates += [message for message in heard if isinstance(message, ControllerUpdate)]
        if self._host.stopping.is_set() and self.membership.has_joined:
            for update in updates:
                # The engine calls a job finished even if the stop broke its last test off. The job
                # must stay open, so that another machine runs that test.
                update.outbox.finished = []
                self._store(update)

    def _leave(self, refusals: dict[str, str]) -> None:
        """Hand the jobs back and end the membership. The last member ends a closing run."""
        self._claimer.close(is_running=self._state.status().phase == "running")
        self.membership.leave(refusals)
        status = self._state.status()
        if status.phase == "closing" and not status.members:
            self._state.end()

    def _note(self, message: str) -> None:
        if not self._host.options.bound_to:  # A CI job shows the run's own progress.
            self._host.note(message)
