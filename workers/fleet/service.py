"""One machine serving one run: an xdist controller, and the traffic between it and Redis."""

from __future__ import annotations

import platform
import queue
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from ...durations.errors import ShardctlError
from ...durations.quarantine import Quarantine
from ...scheduler.planning.share import Sharding
from ...scheduler.results.events import Problem, Result, Uncollected
from ..pool.child import HASH_SEED, Child, refusal
from ..pool.control import ControllerJob
from ..pool.job import Job
from ..pool.pool import GRACE_SECONDS
from ..pool.process import Exited, PytestProcess
from ..runs.journal import environment
from ..runs.workspace import Code, running_tests
from ..text import clean
from .claiming import Claimer
from .exchange import End, MakeWay, Offer, Recall, Update, decode_update
from .fitness import Unfit, check_machine, check_walk
from .host import WorkerHost
from .link import Outage
from .records import Entry, pack_reports
from .run_state import Change, LostClaim, Membership, RunState

_WAIT_SECONDS = 0.05
_LOOK_SECONDS = 0.5
"""How often a machine whose workers are all busy looks whether the run has changed."""


class RunService:
    """`serve` runs in a thread of its own. Other threads may call `offer` and `recall`."""

    def __init__(self, host: WorkerHost, state: RunState) -> None:
        self.idle: set[str] = set()
        """Its workers for which the queue had nothing when they last asked."""
        self.is_ending = False
        self._host, self._state = host, state
        self._membership = Membership(state, host.machine.name)
        self._claimer = Claimer(host, self._membership)
        self._requests: queue.SimpleQueue[Offer | Recall] = queue.SimpleQueue()
        self._serving: set[str] = set()
        self._name = state.attempt
        self._next_look = 0.0

    def offer(self, worker: str) -> None:
        self._requests.put(Offer(worker))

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
                self._supervise(self._start_controller(Path(path), code))
        except LostClaim:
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
            self._membership.leave(refusals)

    def _running_tests(self) -> AbstractContextManager[Code]:
        host, order = self._host, self._state.spec.order
        is_bundled = order.kernels or bool(order.op_traces)
        return running_tests(host.root, host.logs, host.root / order.store, is_bundled=is_bundled)

    def _start_controller(self, scratch: Path, code: Code) -> Child:
        host, spec = self._host, self._state.spec
        order = self._state.order()
        check_machine(spec, host.machine, host.root)
        (scratch / "quarantine").write_text(order.quarantine, encoding="utf-8")
        job = Job(
            arguments=order.pytest_arguments(),
            sharding=Sharding(plan=spec.lanes, collect_all=order.collect_all),
            machine=host.machine,
            check_walk=partial(check_walk, spec, code),
            retries=order.retries,
            timeout=order.timeout,
            isolate=order.isolate,
            recycle_after=order.recycle_after,
            quarantine=Quarantine(scratch / "quarantine"),
            cwd_first=order.cwd_first,
            debug=host.debug,
        )
        own = {
            "host": platform.node(),
            "environment": environment(),
            "profile": order.profile or "",
        }
        first_id = self._membership.reserve_ids(host.root, host.machine.workers)
        given = ControllerJob(job, structs.replace(spec.lead, **own), scratch, first_id)
        env = {"PYTHONHASHSEED": spec.lead.hash_seed or HASH_SEED}
        launch = replace(given.launch(console=None), env=env, cwd=host.root / order.folder)
        return Child(launch, decode_update)

    def _supervise(self, child: Child) -> None:
        controller = PytestProcess(child)
        try:
            while not controller.exited and not self._should_leave():
                self._pass_requests(child)
                child.wait(_WAIT_SECONDS)
                for message in controller.poll():
                    if isinstance(message, Update):
                        self._store(message)
                        self._answer(child, message)
                    elif isinstance(message, Exited):
                        self._conclude(child, message)
                self._claimer.tend()
                self._look(child)
        finally:
            self._break_off(controller, child)

    def _should_leave(self) -> bool:
        """Without waiting for the controller, which may hang as it starts."""
        phase = self._membership.phase
        unneeded = phase == "closing" and not self._membership.has_joined
        return self._host.stopping.is_set() or phase in ("done", "gone") or unneeded

    def _pass_requests(self, child: Child) -> None:
        while not self.is_ending and not self._requests.empty():
            request = self._requests.get()
            if isinstance(request, Offer):
                self._serving.add(request.worker)
            child.send(request)
        if not self.is_ending and (self._membership.phase != "running" or not self._serving):
            self.is_ending = True
            child.send(End())

    def _store(self, update: Update) -> None:
        host, outbox = self._host, update.outbox
        for note in update.notes:
            host.note(host.link.hide(note))
        for event in (event for entry in update.entries for event in entry.events):
            if isinstance(event, Result | Uncollected | Problem):
                event.message, event.detail = map(host.link.hide, (event.message, event.detail))
        entries = list(update.entries)
        if update.reports or outbox.handed_back:
            reports = pack_reports([host.link.hide(line) for line in update.reports])
            entries.append(
                Entry(self._state.attempt, reports=reports, handed_back=outbox.handed_back)
            )
        change = Change(
            entries,
            update.views,
            outbox.first,
            outbox.last,
            outbox.finished,
            refuse={worker: fault for worker, fault in update.retired.items() if fault},
            failures=update.new_failures,
            halt=update.halt,
        )
        if change != Change():
            self._membership.apply(change)

    def _answer(self, child: Child, update: Update) -> None:
        for worker in update.retired:
            self._serving.discard(worker)
            self.idle.discard(worker)
            self._host.workers[worker].attempt = ""
        for want in update.outbox.wants:
            work = self._claimer.answer(want)
            child.send(work)
            if work.batch is None and want.is_idle:
                self.idle.add(want.worker)
            else:
                self.idle.discard(want.worker)

    def _look(self, child: Child) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._membership.has_orphan():
                child.send(MakeWay())

    def _conclude(self, child: Child, end: Exited) -> None:
        """What the controller's own plugins and hooks had against the run is the run's failure."""
        done, problem = end.done, end.problem
        if done is not None and done.refusal:
            raise Unfit(refusal(done, child.output).message)
        if problem is not None:
            problem.detail = self._host.link.hide(problem.detail)
        if problem is not None and self._membership.has_joined:
            self._membership.apply(Change([Entry(self._state.attempt, [problem])]))
        if not self.is_ending and self._membership.phase == "running":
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
        if self._host.stopping.is_set() and self._membership.has_joined:
            for update in updates:
                self._store(update)

    def _tell(self, message: str) -> None:
        if not self._host.heartbeat.bound_to:  # A CI job shows the run's own progress.
            self._host.note(message)
