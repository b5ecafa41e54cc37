"""shardctl in xdist's controller: the engine decides, and xdist gives plugins every report."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import pytest

from ...durations.errors import ShardctlError
from ...durations.ids import file_of
from ...durations.units import show_count
from ...scheduler.declarations import NEED_ENGINE
from ...scheduler.engine.engine import Engine
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.engine.messages import Stopped, Tick
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.queues import Queue
from ...scheduler.rules import refuse_unsupervised
from ..clock import now
from ..pool.bystander import PassiveEngine
from ..pool.child import EXIT_POLL_SECONDS, TICK_SECONDS
from ..pool.job import Job
from ..pool.pool import Decider, Hooks, Pool, debug_log
from ..pool.process import PytestProcess
from ..pool.process_log import RunLog
from ..protocol import Keep
from ..runs.journal import AttemptLogs
from ..system import catching_signals
from . import known_plugins
from .coverage_gate import CoverageHandover
from .launcher import Launcher
from .nodes import NodeConnection

_PASSED_ON = ("logstart", "logfinish", "testreport", "warning_recorded")


def say(message: str) -> None:
    print(f"shardctl: {message}", file=sys.stderr, flush=True)


def _announce(failure: str) -> None:
    print(failure, file=sys.stderr, flush=True)


class Controller:
    def __init__(
        self,
        config: pytest.Config,
        job: Job,
        launcher: Launcher,
        log: RunLog,
        say: Callable[[str], None],
        *,
        schedules: bool = True,
    ) -> None:
        """Without `schedules` it only records, and xdist hands out the tests as it usually does."""
        if flag := known_plugins.gate_that_xdist_disables(config.option):
            raise pytest.UsageError(
                f"{flag} would check nothing, since its plugin switches itself off under xdist\n"
                "hint: run the benchmarks with one worker and without --isolate or --redis"
            )
        self._config, self._job, self._launcher, self._log = config, job, launcher, log
        self._say, self._schedules = say, schedules
        self._scheduler: object = None
        self._signals: list[int] = []
        self._signals_heard = 0
        self._next_tick = 0.0
        self._tests_by_file: Counter[str] = Counter()
        self._nodes_down: set[object] = set()
        self._collect_reports: set[str] = set()
        self._failed_reports: dict[str, list[pytest.TestReport]] = {}
        launcher.sources.expects_more = bool(job.retries or job.isolate or job.recycle_after)
        config.pluginmanager.register(launcher, "shardctl-launcher")
        if job.sharding.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, log.write))

    @property
    def interrupted(self) -> bool:
        return bool(self._signals)

    # What differs in a fleet.

    def make_queue(self) -> Queue:
        return LocalQueue()

    def begin(self) -> None:
        deferred = self._launcher.deferred
        self.pool.offer([name for name in self._job.machine.worker_names if name not in deferred])

    def after_step(self) -> None:
        """The pool has dealt with all that has happened."""

    def on_instruction(self, instruction: object) -> None:
        """The supervisor has something to say."""

    def retired(self, worker: str, fault: str | None) -> None:
        """A worker has left the run."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> object:
        """xdist's own loop asks again, and a project's scheduler is to be made only once."""
        return self._scheduler

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._session, xdist = session, self._launcher.session
        self._job = replace(self._job, machine=self._launcher.machine)
        session.testscollected = int(self._job.machine.in_fleet)  # Others may run them all.
        self._scheduler = self._config.hook.pytest_xdist_make_scheduler(
            config=self._config, log=xdist.log
        )
        xdist.shouldstop, xdist.worker_shardctl = False, self._on_messages
        try:
            with catching_signals() as self._signals:
                if self._is_ours_to_schedule():
                    self._run_engine()
                else:
                    self._run_xdist()
            if not self._log.is_open:  # No worker got as far as a plan. The log says why.
                self._log.open(None)
        except ShardctlError as error:
            raise pytest.UsageError(str(error)) from error
        finally:
            self._end_all()
        if self._signals:
            raise KeyboardInterrupt
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed_reports.setdefault(report.nodeid, []).append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> Generator[None, object, object]:
        result = yield
        if isinstance(self.decider, PassiveEngine) and not report.failed:
            self.decider.plugin_retries[self._our_id(report)] += 1
        return result

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._nodes_down.add(node)
        if error:
            connection = self._launcher.connections[node]
            connection.output = "" if error == "Not properly terminated" else str(error)
            connection.hear(None)
            # What its tests had used has died with it.
            known_plugins.limit_snapshot_checks(self._config, "tests", [])

    def _is_ours_to_schedule(self) -> bool:
        # A project's own scheduler may know of constraints that we do not.
        stock = type(self._scheduler).__module__.startswith("xdist.")
        return self._schedules and stock and self._config.option.dist != "each"

    def _make_pool(self, decider: Decider, tasks: Queue | None) -> None:
        self.decider = decider
        start, first_rank = self._launcher.start, self._launcher.first_rank
        hooks = Hooks(start, first_rank, self._say, self._joined, self._withdrawn, self.retired)
        hooks.announce = _announce
        local = tasks if isinstance(tasks, LocalQueue) else None
        self.pool = Pool(self._job, decider, local, self._log, hooks)

    def _run_engine(self) -> None:
        option, tasks = self._config.option, self.make_queue()
        most_deaths = None if option.maxworkerrestart is None else int(option.maxworkerrestart)
        policy = replace(self._job.policy(), maxfail=option.maxfail or 0, most_deaths=most_deaths)
        gpus = self._job.machine.gpu_sharing()
        self._make_pool(Engine(policy, tasks, gpus, debug_log(self._job, self._say)), tasks)
        self.begin()
        self._follow_processes()

    def _run_xdist(self) -> None:
        job = self._job
        if job.retries or job.isolate or job.recycle_after or job.resumes or job.machine.in_fleet:
            raise ShardctlError(
                "the project's own xdist scheduler, or --dist each, hands out the tests, and knows "
                "nothing of --retries, --isolate, --recycle-after, --resume or --redis",
                hint="leave those out, or run with one worker",
            )
        self._launcher.start_deferred()
        self._make_pool(PassiveEngine(job.quarantine), None)
        self.pool.xdist_schedules = True
        refuse_unsupervised(self.pool.rules, NEED_ENGINE, "xdist's own scheduler")
        try:
            with self._ticking():
                self._launcher.session.pytest_runtestloop()
        finally:
            self._follow_processes()

    @contextlib.contextmanager
    def _ticking(self) -> Iterator[None]:
        """xdist's loop wakes only for a message, and a test that hangs sends none."""
        over, messages = threading.Event(), self._launcher.session.queue

        def tick() -> None:
            while not over.wait(TICK_SECONDS):
                messages.put(("shardctl", {"connection": None, "messages": None}))

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _on_messages(self, connection: NodeConnection | None, messages: list[bytes] | None) -> None:
        """Called by xdist's own loop."""
        if connection is not None:
            connection.hear(messages)
        for worker in list(self._launcher.unclaimed):
            started = self._launcher.unclaimed.pop(worker)
            started.reports_crashes = False
            process = PytestProcess(started, self._job.timeout)
            self.pool.attach(worker, process, self._launcher.home_devices(worker))
        self._step()
        if self._signals:
            raise KeyboardInterrupt

    def _follow_processes(self) -> None:
        events = self._launcher.session.queue
        while not self.pool.finished:
            polling = any(process.needs_polling for process in self.pool.processes)
            with contextlib.suppress(queue.Empty):
                self._on_event(*events.get(timeout=EXIT_POLL_SECONDS if polling else TICK_SECONDS))
            self._drain()
            self._step()
        self._drain()
        self.after_step()

    def _drain(self) -> None:
        events = self._launcher.session.queue
        for _ in range(events.qsize()):
            self._on_event(*events.get())

    def _step(self) -> None:
        session = self._session
        if len(self._signals) > self._signals_heard:
            self._signals_heard = len(self._signals)
            self.pool.interrupt(at_once=self._signals_heard > 1)
        elif (session.shouldfail or session.shouldstop) and isinstance(self.decider, Engine):
            self.pool.tell(Stopped(str(session.shouldfail or session.shouldstop)))
        self.pool.step()
        if self._nodes_down:  # It may never get as far as its tests.
            self._offer_deferred()
        if now() >= self._next_tick:
            self._next_tick = now() + TICK_SECONDS
            self.pool.tell(Tick())
            if isinstance(
                self._log, AttemptLogs
            ):  # A fleet's logs are saved only when it has ended.
                self._log.show_life()
        self.after_step()

    def _offer_deferred(self) -> None:
        if deferred := self._launcher.deferred:
            self._launcher.deferred = []
            self.pool.offer(deferred)

    def _on_event(self, name: str, arguments: dict[str, Any]) -> None:
        """Do what xdist's loop does with an event, short of its decisions."""
        xdist, hook = self._launcher.session, self._config.hook
        node = arguments.get("node")
        if name in _PASSED_ON:
            getattr(xdist, f"worker_{name}")(**arguments)
        elif name == "shardctl":
            if arguments["connection"] is not None:
                arguments["connection"].hear(arguments["messages"])
        elif name == "instruction":
            self.on_instruction(**arguments)
        elif name == "collectreport" and arguments["rep"].nodeid not in self._collect_reports:
            self._collect_reports.add(arguments["rep"].nodeid)
            xdist.worker_collectreport(**arguments)
        elif name == "workerready" and node is not None:
            gateway = node.gateway
            node.workerinfo = {**arguments["workerinfo"], "id": gateway.id, "spec": gateway.spec}
            hook.pytest_testnodeready(node=node)
        elif name == "collectionfinish":
            hook.pytest_xdist_node_collection_finished(node=node, ids=arguments["ids"])
        elif name in ("workerfinished", "errordown") and node not in self._nodes_down:
            hook.pytest_testnodedown(node=node, error=arguments.get("error"))

    def pytest_xdist_node_collection_finished(self, node: Any, ids: list[str]) -> None:
        connection = self._launcher.connections[node]
        pairs = zip(connection.tests, ids, strict=False)
        connection.nodeids = {test: nodeid for test, nodeid in pairs if test != nodeid}
        connection.tests = []

    def _joined(self, connection: Any, keep: Keep, view: ProcessView) -> None:
        connection.tests = view.order
        self._launcher.sources.drop_spare_templates()
        self._offer_deferred()
        known_plugins.limit_snapshot_checks(self._config, keep.part, [])
        # Files that need a process of their own come later, and add to the count.
        own = Counter(file_of(test) for test in view.order if test not in self._job.done)
        self._tests_by_file |= own
        count = self._tests_by_file.total()
        self._session.testscollected = max(self._session.testscollected, count, keep.part != "all")
        plugins = self._config.pluginmanager
        if keep.xdist_schedules or not plugins.has_plugin("terminaldistreporter"):
            return
        # It would write its status over the progress, each time that a further process starts.
        status = plugins.unregister(name="terminaldistreporter")
        if status is not None and self._config.option.verbose >= 0:
            workers = show_count(self._job.machine.workers, "worker")
            status.rewrite(f"{workers} [{show_count(count, 'item')}]", newline=True)

    def _our_id(self, report: pytest.TestReport) -> str:
        nodeids = self._launcher.connections[vars(report)["node"]].nodeids
        return next((test for test in nodeids if nodeids[test] == report.nodeid), report.nodeid)

    def _withdrawn(self, test: str) -> None:
        """A broken worker's failure was reported before it was known to be that."""
        connections = self._launcher.connections.values()
        nodeid = next((c.nodeids[test] for c in connections if test in c.nodeids), test)
        reporter = self._config.pluginmanager.getplugin("terminalreporter")
        for report in self._failed_reports.pop(nodeid, ()):
            self._session.testsfailed -= 1
            for shown in reporter.stats.values() if reporter else ():
                shown[:] = [each for each in shown if each is not report]

    def _end_all(self) -> None:
        if hasattr(self, "pool"):
            self.pool.kill()
        for connection in self._launcher.unclaimed.values():
            if connection.os_process is not None:
                connection.os_process.kill()
                connection.os_process.close()
            connection.close()
        self._launcher.sources.close()
