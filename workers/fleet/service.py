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
from ...scheduler.results.events import Problem, Started, TryResult, Uncollected
from ...scheduler.results.masking import mask_event
from ..pool.child import Child, refusal
from ..pool.pool import GRACE_SECONDS
from ..pool.process import Exited, PytestProcess
from ..runs.workspace import Code, running_tests
from ..text import clean, shorten
from .claiming import Claimer
from .closing import advance
from .exchange import End, Instruction, MakeWay, Recall, Update, Work, WorkerOffer
from .fitness import Unfit
from .host import WorkerHost
from .launching import start_controller
from .link import Outage
from .membership import LostClaim, Membership, MemberUpdate
from .records import AttemptStatus, StreamEntry, pack, pack_reports
from .run_state import RunState

_WAIT_SECONDS = 0.05
_LOOK_SECONDS = 0.5
"""How often a machine whose workers are all busy looks whether the run has changed."""


class RunService:
    """`serve` runs in a thread of its own. Other threads may call `offer` and `recall`."""

    def __init__(self, host: WorkerHost, state: RunState) -> None:
        self.idle: set[str] = set()
        """Its workers for which the queues had nothing when they last asked."""
        self.is_ending = False
        self.membership = Membership(state, host.machine.name)
        self._host, self._state = host, state
        self._claimer = Claimer(host, self.membership, self._deliver)
        self._requests: queue.SimpleQueue[WorkerOffer | Recall] = queue.SimpleQueue()
        self._serving: set[str] = set()
        self._name = state.attempt
        self._seen = AttemptStatus("running")
        self._seen_at = self._stop_by = 0.0
        self._child: Child | None = None
        self._sending = threading.Lock()

    def offer(self, worker: str) -> None:
        self._requests.put(WorkerOffer(worker))

    def recall(self, worker: str) -> None:
        self._requests.put(Recall(worker))

    def serve(self) -> None:
        host, refusals = self._host, {}
        try:
            self._name = self._state.spec.lead.run
            self._tell(f"worker {host.machine.name} serves run {self._name}")
            with (
                tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True) as path,
                self._running_tests() as code,
            ):
                self._child = start_controller(host, self.membership, Path(path), code)
                self._supervise(self._child)
        except LostClaim:
            if self._state.standing().phase == "running":
                host.note(f"worker {host.machine.name} has lost its claim on run {self._name}")
        except Outage:
            pass
        except (ShardctlError, OSError) as error:  # One bad run must not end the whole fleet.
            message = error.message if isinstance(error, ShardctlError) else str(error)
            reason = clean(host.link.hide(message))
            refusals = dict.fromkeys(host.workers, reason)
            self._tell(f"worker {host.machine.name} refuses run {self._name}: {reason}")
        finally:
            self.is_ending = True
            self._leave(refusals)

    def _running_tests(self) -> AbstractContextManager[Code]:
        host, order = self._host, self._state.spec.order
        is_bundled = order.kernels or bool(order.op_traces)
        logs, store = host.options.logs, host.root / order.store
        return running_tests(host.root, logs, store, is_bundled=is_bundled)

    def _supervise(self, child: Child) -> None:
        controller = PytestProcess(child)
        try:
            while not controller.exited and not self._should_leave():
                self._pass_requests()
                child.wait(_WAIT_SECONDS)
                for message in controller.poll():
                    if isinstance(message, Update):
                        self._take_update(message)
                    elif isinstance(message, Exited):
                        self._conclude(child, message)
                    elif isinstance(message, Problem):  # An update is lost.
                        raise Unfit(message.message)
                if self._claimer.error is not None:
                    raise self._claimer.error
                if time.monotonic() - self._seen_at >= _LOOK_SECONDS:
                    self._look()
                    self.membership.check()
                self._claimer.tend(self._seen.views)
        finally:
            self._break_off(controller, child)

    def _should_leave(self) -> bool:
        """Without waiting for the controller, which may hang as it starts."""
        phase = self._seen.phase
        unneeded = phase == "closing" and not self.membership.has_joined
        if not self._host.stopping.is_set():
            self._stop_by = time.monotonic() + GRACE_SECONDS
        # A session that is ending anyway may still fail the run in a hook, and gets a moment.
        must_stop = self._host.stopping.is_set() and (
            not self.is_ending or time.monotonic() > self._stop_by
        )
        return must_stop or phase in ("done", "gone") or unneeded

    def _pass_requests(self) -> None:
        while not self.is_ending and not self._requests.empty():
            request = self._requests.get()
            if isinstance(request, WorkerOffer):
                self._serving.add(request.worker)
            self._send(request)
        if not self.is_ending and (self._seen.phase != "running" or not self._serving):
            self.is_ending = True
            self._send(End())

    def _take_update(self, update: Update) -> None:
        self._store(update)
        finished = update.outbox.finished
        for worker in update.retired:
            self._serving.discard(worker)
            self.idle.discard(worker)
            self._host.workers[worker].attempt = ""
        idle = [want for want in update.outbox.wants if want.is_idle]
        for want in update.outbox.wants:
            if not want.is_idle:
                self._claimer.ask(want)
        # After the asking, since an RQ worker does one thing at a time and pytest is waiting.
        self._claimer.report_finished(finished)
        # Idle workers ask many times a second. One look answers them all.
        is_stale = time.monotonic() - self._seen_at >= _WAIT_SECONDS
        if update.halt or update.new_failures or (idle and (is_stale or finished or update.views)):
            self._look()
        for want in idle:
            if self._seen.waiting:
                self._claimer.ask(want)
            else:
                self._deliver(want, Work(want.worker))

    def _store(self, update: Update) -> None:
        host, outbox = self._host, update.outbox
        for note in update.notes:
            host.note(host.link.hide(note))
        change = MemberUpdate(
            entries=list(update.entries),
            views=update.views,
            first=outbox.first,
            last=outbox.last,
            finished=outbox.finished,
            refuse={worker: fault for worker, fault in update.retired.items() if fault},
            collected_on=[host.workers[name] for name in update.collected_on],
            failures=update.new_failures,
            halt=update.halt,
        )
        for entry in update.entries:
            for event in entry.events:
                if isinstance(event, TryResult | Uncollected | Problem):
                    event.message, event.detail = map(host.link.hide, (event.message, event.detail))
                elif isinstance(event, Started) and event.worker is not None:
                    event.kind = host.workers[event.worker].kind
        if update.reports or outbox.handed_back or update.coverage is not None:
            own = StreamEntry(self._state.attempt, member=self.membership.id)
            own.reports = pack_reports([host.link.hide(line) for line in update.reports])
            own.handed_back = outbox.handed_back
            own.coverage = b"" if update.coverage is None else pack(update.coverage)
            change.entries.append(own)
        if change != MemberUpdate():
            self.membership.apply(change)

    def _deliver(self, want: BatchRequest, work: Work) -> None:
        """Called in the thread of an RQ worker too."""
        if work.batch is None and want.is_idle:
            self.idle.add(want.worker)
        else:
            self.idle.discard(want.worker)
        self._send(work)

    def _send(self, instruction: Instruction) -> None:
        assert self._child is not None
        with self._sending:
            self._child.send(instruction)

    def _look(self) -> None:
        seen = self._state.standing()
        if advance(self._state, seen, partial(self._host.staff, self._state, seen, fresh=True)):
            seen = self._state.standing()
        self._seen, self._seen_at = seen, time.monotonic()
        orphans = [queue.terms for queue in seen.waiting if queue.is_orphaned]
        workers = [self._host.workers[name] for name in self._serving]
        if any(worker.meets(terms) for worker in workers for terms in orphans):
            self._send(MakeWay())

    def _conclude(self, child: Child, end: Exited) -> None:
        """What the controller's own plugins and hooks had against the run is the run's failure."""
        done, problem = end.done, end.problem
        if done is not None and done.refusal:
            raise Unfit(refusal(done, child.output).message)
        if problem is not None:
            # A hook that fails the run says why in its summary, which nobody else has seen.
            problem.detail = self._host.link.hide(problem.detail or shorten(clean(child.output)))
            mask_event(problem, Secrets.of_process())
        # Another machine can stand in for one that died as it started, but not for what pytest
        # has found wrong here, such as a conftest.py that it cannot import.
        if problem is not None and (self.membership.has_joined or not end.died):
            halt = done is not None and done.halted
            self.membership.apply(
                MemberUpdate([StreamEntry(self._state.attempt, [problem])], halt=halt)
            )
            self._look()
        if not self.is_ending and self._seen.phase == "running":
            cause = f"{problem.message}\n{problem.detail}" if problem else child.output
            raise Unfit(f"pytest ended before the run did: {cause}".rstrip())

    def _break_off(self, controller: PytestProcess, child: Child) -> None:
        """Let its workers tear their fixtures down, and store the results that they still have."""
        self.is_ending = True
        controller.interrupt()
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        updates: list[Update] = []
        while not controller.exited:
            if time.monotonic() > deadline:
                controller.kill()
            child.wait(_WAIT_SECONDS)
            heard: Sequence[object] = controller.poll()
            updates += [message for message in heard if isinstance(message, Update)]
        if self._host.stopping.is_set() and self.membership.has_joined:
            for update in updates:
                # The engine is through with a job whose last test was broken off without a result.
                update.outbox.finished = []
                self._store(update)

    def _leave(self, refusals: dict[str, str]) -> None:
        self._claimer.close(is_running=self._state.standing().phase == "running")
        self.membership.leave(refusals)
        seen = self._state.standing()
        if seen.phase == "closing" and not seen.members:
            self._state.end()

    def _tell(self, message: str) -> None:
        if not self._host.options.bound_to:  # A CI job shows the run's own progress.
            self._host.note(message)
