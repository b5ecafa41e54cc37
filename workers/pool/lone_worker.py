"""A run on one worker. Each of its processes is plain pytest, and continues the one before."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ...scheduler.engine.engine import Engine
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.engine.messages import Start, Tick
from ...scheduler.results.events import Covered
from ..forking import CAN_FORK
from ..forking.requests import NoCopy, Template
from ..protocol import Answer, Collect, Done, Finishing, Hello, Keep, ProcessSettings, Ready, Stop
from ..runs.journal import AttemptLogs
from .child import EXIT_POLL_SECONDS, TICK_SECONDS, Child, Console, Launch, messages
from .head_start import HeadStart
from .job import Job
from .pool import Hooks, Pool, debug_log
from .process import Connection, Exited, PytestProcess
from .starting import FirstRank

_QUICKEST_TEST = 0.0003
_LONGEST_REST = 0.01


class LoneWorker:
    def __init__(
        self,
        job: Job,
        journal: AttemptLogs,
        scratch: Path,
        console: Console,
        say: Callable[[str], None],
        head_start: HeadStart | None,
    ) -> None:
        self._job, self._journal = job, journal
        self._launch = Launch(job.arguments, scratch, console=console, head_start=head_start)
        self._reports = scratch / "reports.jsonl"
        self._started = 0
        self._template: Template | None = None
        self._debug = debug_log(job, say)
        queue = LocalQueue()
        # -x is left to pytest, which counts the earlier processes' failures as they are replayed.
        policy = replace(job.policy(), single_batch=True)
        engine = Engine(policy, queue, job.machine.gpu_sharing(), self._debug)
        hooks = Hooks(self._start, self._first_rank, say, announce=say)
        self._pool = Pool(job, engine, queue, journal, hooks)

    def run(self, signals: list[int]) -> Done | None:
        """Returns how the session ended that has written the reports, if one has."""
        pool, heard, last = self._pool, 0, None
        try:
            pool.offer(self._job.machine.worker_names)
            while not pool.finished:
                last = next(iter(pool.processes), last)
                self._wait()
                if len(signals) > heard:
                    heard = len(signals)
                    pool.interrupt(at_once=heard > 1)
                pool.step()
                self._journal.show_life()
                if not pool.processes:
                    pool.tell(Tick())
        finally:
            pool.kill()
            if self._template is not None:
                self._template.close("the run is over")
        if last is not None and last.done is not None and not last.done.left_reports:
            return last.done
        if signals or not self._reports.exists():
            return None
        # The last process died, or was promised a successor that had nothing left to do.
        end = report_earlier(
            replace(self._launch, settings=self._settings(), env={}), signals, self._journal.write
        )
        if end.problem is not None:
            self._journal.write(end.problem)
        return end.done

    def _wait(self) -> None:
        for process in self._pool.processes:
            assert isinstance(process.connection, Child)
            if process.running and not process.needs_polling:
                # It has tests enough until then. Waking for each of their events would slow it.
                time.sleep(min(len(process.unstarted) * _QUICKEST_TEST, _LONGEST_REST))
            process.connection.wait(EXIT_POLL_SECONDS if process.needs_polling else TICK_SECONDS)

    def _start(self, order: Start, variables: Mapping[str, str]) -> Child:
        machine = self._job.machine
        env = machine.identity_variables(order.worker) | machine.hardware_variables(order.devices)
        self._launch = replace(self._launch, env={**env, **variables})
        launch = replace(self._launch, settings=self._settings())
        if variables:
            self._debug("the worker starts a new Python: its test has variables or ranks")
            child = Child(launch)
        else:
            child = self._copy(launch, env) or self._start_python(launch, env, order)
        self._started += 1
        return child

    def _copy(self, launch: Launch, env: Mapping[str, str]) -> Child | None:
        template = self._template
        reason = template.obstacle(env, ()) if template else "no process has left a template"
        if template is not None and reason is None:
            try:
                child = Child(launch, template=template)
            except NoCopy as refusal:
                reason = str(refusal)
            else:
                self._debug(f"the worker is forked from {template.name}")
                return child
        if self._started:
            self._debug(f"the worker starts a new Python: no fork, since {reason}")
        return None

    def _start_python(self, launch: Launch, env: Mapping[str, str], order: Start) -> Child:
        """Most runs need one process, and are spared the cost of a template."""
        may_repeat = any(rule.values.keys() & {"retries", "isolate"} for rule in self._pool.rules)
        expects_more = bool(self._started or self._job.retries or may_repeat)
        if not (CAN_FORK and expects_more and order.files is None and self._template is None):
            return Child(launch)
        self._template = Template("an earlier process after collection", env)
        launch.settings.template_link = self._template.their_end
        try:
            return Child(launch)
        finally:
            os.close(self._template.their_end)

    def _first_rank(self, connection: Connection) -> FirstRank:
        return FirstRank(self._job.arguments, self._launch.scratch, self._launch.env)

    def _settings(self) -> ProcessSettings:
        return ProcessSettings(
            cwd_first=self._job.cwd_first,
            adopt_xdist=self._job.adopt_xdist,
            reports=str(self._reports),
            continues=self._started,
            resumes=self._job.resumes,
            leaves_gates_to_merge=self._job.sharding.leaves_gates_to_merge,
        )


def report_earlier(
    launch: Launch, signals: list[int], hand_on: Callable[[Covered], None] = lambda covered: None
) -> Exited:
    """Run a session without tests, whose plugins report on what other processes have run."""
    process = PytestProcess(Child(launch))
    for message in messages(process, until=lambda: bool(signals)):
        if isinstance(message, Hello):
            process.send(Collect([]))
        elif isinstance(message, Ready):
            process.send(Keep(message.order, part="tests"))
            process.send(Stop())
        elif isinstance(message, Finishing):
            process.send(Answer())
        elif isinstance(message, Covered):
            hand_on(message)
        elif isinstance(message, Exited):
            return message
    return Exited(None)
