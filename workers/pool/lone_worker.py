"""A run on one worker. Each of its processes is plain pytest, and continues the one before."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ...scheduler.engine.engine import Engine
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.engine.messages import StartProcess, Tick
from ...scheduler.results.events import Covered
from ..forking import CAN_FORK
from ..forking.requests import ForkRefused, Template
from ..protocol import (
    Answer,
    CollectionDone,
    Finishing,
    ImportFiles,
    OwnTests,
    ProcessSettings,
    SessionDone,
    Stop,
    WalkDone,
)
from ..runs.attempt_logs import AttemptLogs
from .child import (
    EXIT_POLL_SECONDS,
    TICK_SECONDS,
    ChildConnection,
    Console,
    Launch,
    wait_for_messages,
)
from .head_start import HeadStart
from .job import Job
from .pool import Pool, PoolHooks, debug_log
from .process import Connection, Exited, PytestProcess
from .starting import FirstRank

_QUICKEST_TEST_SECONDS = 0.0003
"""About what pytest needs for an empty test, so that no process runs dry during a sleep."""
_LONGEST_SLEEP_SECONDS = 0.01
"""A failing test waits for the supervisor's answer, and so for the rest of its sleep."""


class LoneWorker:
    """It drives a pool of one worker in the supervisor's own process, without xdist."""

    def __init__(
        self,
        job: Job,
        logs: AttemptLogs,
        scratch: Path,
        console: Console,
        say: Callable[[str], None],
        head_start: HeadStart | None,
    ) -> None:
        self._job = job
        self._logs = logs
        self._launch = Launch(job.arguments, scratch, console=console, head_start=head_start)
        self._reports = scratch / "reports.jsonl"
        self._processes_started = 0
        self._template: Template | None = None
        self._debug = debug_log(job, say)
        queue = LocalQueue()
        # -x is left to pytest, which counts the earlier processes' failures as they are replayed.
        policy = replace(job.policy(), single_batch=True)
        engine = Engine(policy, queue, job.machine.gpu_sharing(), self._debug)
        hooks = PoolHooks(self._start, self._first_rank, say, announce=say)
        self._pool = Pool(job, engine, queue, logs, hooks)

    def run(self, signals: list[int]) -> SessionDone | None:
        """Run the job. Returns the end of the session that wrote the reports, if one did."""
        try:
            last_process = self._drive_pool(signals)
        finally:
            self._pool.kill()
            if self._template is not None:
                self._template.close("the run is over")
        done = last_process.done if last_process else None
        if done is not None and not done.left_reports:
            return done
        if signals or not self._reports.exists():
            return None
        # The last process died, or was promised a successor that had nothing left to do.
        launch = replace(self._launch, settings=self._settings(), env={})
        end = replay_reports(launch, signals, self._logs.write)
        if end.problem is not None:
            self._logs.write(end.problem)
        return end.done

    def _drive_pool(self, signals: list[int]) -> PytestProcess | None:
        """Step the pool until it is finished. Returns its last process."""
        pool = self._pool
        last_process = None
        signals_heard = 0
        pool.offer(self._job.machine.worker_names)
        while not pool.finished:
            for process in pool.processes:  # There is one at most.
                last_process = process
                _wait_for_news(process)
            if len(signals) > signals_heard:
                signals_heard = len(signals)
                pool.interrupt(at_once=signals_heard > 1)
            pool.step()
            self._logs.show_life()
            if not pool.processes:
                pool.tell(Tick())
        return last_process

    def _start(self, order: StartProcess, variables: Mapping[str, str]) -> ChildConnection:
        machine = self._job.machine
        env = machine.identity_variables(order.worker) | machine.hardware_variables(order.devices)
        self._launch = replace(self._launch, env={**env, **variables})
        launch = replace(self._launch, settings=self._settings())
        if variables:
            self._debug("the worker starts a new Python: its test has variables or ranks")
            child = ChildConnection(launch)
        else:
            child = self._fork(launch, env) or self._start_python(launch, env, order)
        self._processes_started += 1
        return child

    def _fork(self, launch: Launch, env: Mapping[str, str]) -> ChildConnection | None:
        """A process forked from the template, or None if that is not possible."""
        template = self._template
        reason = template.obstacle(env, ()) if template else "no process has left a template"
        if template is not None and reason is None:
            try:
                child = ChildConnection(launch, template=template)
            except ForkRefused as error:
                reason = str(error)
            else:
                self._debug(f"the worker is forked from {template.name}")
                return child
        if self._processes_started:
            self._debug(f"the worker starts a new Python: no fork, since {reason}")
        return None

    def _start_python(
        self, launch: Launch, env: Mapping[str, str], order: StartProcess
    ) -> ChildConnection:
        """Start a new Python. It leaves a template if further processes are likely."""
        can_leave_template = CAN_FORK and order.files is None and self._template is None
        # Most runs need one process, and are spared the cost of a template.
        if not (can_leave_template and self._expects_more_processes()):
            return ChildConnection(launch)
        self._template = Template("an earlier process after collection", env)
        launch.settings.template_link = self._template.their_end
        try:
            return ChildConnection(launch)
        finally:
            os.close(self._template.their_end)

    def _expects_more_processes(self) -> bool:
        if self._processes_started or self._job.retries:
            return True
        rules = self._pool.rules
        return any("retries" in rule.values or "isolate" in rule.values for rule in rules)

    def _first_rank(self, connection: Connection) -> FirstRank:
        return FirstRank(self._job.arguments, self._launch.scratch, self._launch.env)

    def _settings(self) -> ProcessSettings:
        return ProcessSettings(
            cwd_first=self._job.cwd_first,
            adopt_xdist=self._job.adopt_xdist,
            reports=str(self._reports),
            continues=self._processes_started,
            resumes=self._job.resumes,
            leaves_gates_to_merge=self._job.sharding.leaves_gates_to_merge,
        )


def _wait_for_news(process: PytestProcess) -> None:
    assert isinstance(process.connection, ChildConnection)
    if process.needs_polling:
        process.connection.wait(EXIT_POLL_SECONDS)
        return
    if process.running:
        # Waking for each event of each test would slow the process, and it has tests enough.
        busy_seconds = len(process.unstarted) * _QUICKEST_TEST_SECONDS
        time.sleep(min(busy_seconds, _LONGEST_SLEEP_SECONDS))
    process.connection.wait(TICK_SECONDS)


def replay_reports(
    launch: Launch,
    signals: list[int],
    on_coverage: Callable[[Covered], None] = lambda covered: None,
) -> Exited:
    """Run a session without tests, whose plugins report on what other processes have run."""
    process = PytestProcess(ChildConnection(launch))
    for message in wait_for_messages(process, until=lambda: bool(signals)):
        if isinstance(message, WalkDone):
            process.send(ImportFiles([]))
        elif isinstance(message, CollectionDone):
            process.send(OwnTests(message.order, part="tests"))
            process.send(Stop())
        elif isinstance(message, Finishing):
            process.send(Answer())
        elif isinstance(message, Covered):
            on_coverage(message)
        elif isinstance(message, Exited):
            return message
    return Exited(None)
