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
from ..pool.child import EXIT_POLL_SECONDS, TICK_SECONDS
from ..pool.job import Job
from ..pool.passive_engine import PassiveEngine
from ..pool.pool import Decider, Pool, PoolHooks, debug_log
from ..pool.process import PytestProcess
from ..pool.process_log import RunLog
from ..protocol import OwnTests
from ..runs.attempt_logs import AttemptLogs
from ..system import catching_signals
from . import known_plugins
from .coverage_gate import CoverageHandover
from .exit_status import count_empty_part_as_passed
from .launcher import Launcher
from .nodes import NodeConnection
from .snapshot_checks import limit_snapshot_checks

_EVENTS_FOR_XDIST = ("logstart", "logfinish", "testreport", "warning_recorded")
"""The events that xdist's own handlers only pass on to plugins."""


def say(message: str) -> None:
    print(f"shardctl: {message}", file=sys.stderr, flush=True)


def _print_failure(failure: str) -> None:
    print(failure, file=sys.stderr, flush=True)


class Controller:
    """A pytest plugin that replaces xdist's loop with one that drives a `Pool`.

    xdist's threads put every worker's messages into one queue. The loop hands xdist's own events to
    plugins, and ours to the worker's `NodeConnection`, where the pool reads them.
    """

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
        self._config = config
        self._job = job
        self._launcher = launcher
        self._log = log
        self._say = say
        self._schedules = schedules
        self._scheduler: object = None
        self._signals: list[int] = []
        self._signals_handled = 0
        self._next_tick = 0.0
        self._tests_by_file: Counter[str] = Counter()
        self._nodes_down: set[object] = set()
        self._collect_reports: set[str] = set()
        """The node ids that were reported. Every worker sends the same, and plugins get one."""
        self._failed_reports: dict[str, list[pytest.TestReport]] = {}
        """By node id, for `_on_withdrawn`."""
        if job.retries or job.isolate or job.recycle_after:
            launcher.sources.expect_more_processes()
        # Only --failures-first needs them. A fleet's machine is not told whether the run has that.
        if job.weigh_risks is not None or job.machine.in_fleet:
            launcher.ask_for_tiers()
        config.pluginmanager.register(launcher, "shardctl-launcher")
        if job.sharding.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, log.write))

    @property
    def interrupted(self) -> bool:
        return bool(self._signals)

    # `FleetController` overrides the next five methods.

    def make_queue(self) -> Queue:
        return LocalQueue()

    def begin(self) -> None:
        """Give the pool its first workers."""
        deferred = self._launcher.deferred
        self.pool.offer([name for name in self._job.machine.worker_names if name not in deferred])

    def after_step(self) -> None:
        """Called whenever the pool has dealt with all that has happened."""

    def on_instruction(self, instruction: object) -> None:
        """Called with each message from the supervisor."""

    def on_retired(self, worker: str, fault: str | None) -> None:
        """Called when a worker has left the run."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> object:
        """xdist's own loop asks again, and a project's scheduler is to be made only once."""
        return self._scheduler

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._session = session
        xdist = self._launcher.session
        self._job = replace(self._job, machine=self._launcher.machine)
        # Other machines may run all of a fleet's tests, which must not count as an empty suite.
        session.testscollected = int(self._job.machine.in_fleet)
        self._scheduler = self._config.hook.pytest_xdist_make_scheduler(
            config=self._config, log=xdist.log
        )
        xdist.shouldstop = False
        xdist.worker_shardctl = self._on_messages  # xdist's loop calls `worker_<event name>`.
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
            self._kill_all_processes()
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
        # A plugin that has changed the crash's outcome has asked xdist to repeat the test.
        if isinstance(self.decider, PassiveEngine) and not report.failed:
            self.decider.plugin_retries[self._our_id(report)] += 1
        return result

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._nodes_down.add(node)
        if error:
            connection = self._launcher.connections[node]
            connection.note_death(str(error))
            # The record of the snapshots that its tests have used has died with it.
            limit_snapshot_checks(self._config, "tests", [])

    def _is_ours_to_schedule(self) -> bool:
        # A project's own scheduler may know of constraints that we do not.
        is_xdists_own = type(self._scheduler).__module__.startswith("xdist.")
        return self._schedules and is_xdists_own and self._config.option.dist != "each"

    def _make_pool(self, decider: Decider, tasks: Queue | None) -> None:
        self.decider = decider
        hooks = PoolHooks(
            self._launcher.start,
            self._launcher.first_rank,
            self._say,
            self._on_joined,
            self._on_withdrawn,
            self.on_retired,
        )
        hooks.announce = _print_failure
        local_queue = tasks if isinstance(tasks, LocalQueue) else None
        self.pool = Pool(self._job, decider, local_queue, self._log, hooks)

    def _run_engine(self) -> None:
        option = self._config.option
        tasks = self.make_queue()
        most_deaths = None if option.maxworkerrestart is None else int(option.maxworkerrestart)
        policy = replace(self._job.policy(), maxfail=option.maxfail or 0, most_deaths=most_deaths)
        gpus = self._job.machine.gpu_sharing()
        engine = Engine(policy, tasks, gpus, debug_log(self._job, self._say))
        self._make_pool(engine, tasks)
        self.begin()
        self._follow_processes()

    def _run_xdist(self) -> None:
        """Let xdist's own loop hand out the tests. The pool only watches and records."""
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
        """Wake xdist's loop regularly. It waits for messages, and a test that hangs sends none."""
        is_over = threading.Event()
        messages = self._launcher.session.queue

        def tick() -> None:
            while not is_over.wait(TICK_SECONDS):
                messages.put(("shardctl", {"connection": None, "messages": None}))

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def _on_messages(self, connection: NodeConnection | None, messages: list[bytes] | None) -> None:
        """Handle our messages while xdist's own loop runs. A tick has no connection."""
        if connection is not None:
            connection.receive(messages)
        for worker in list(self._launcher.unclaimed):
            unclaimed = self._launcher.unclaimed.pop(worker)
            unclaimed.reports_crashes = False
            process = PytestProcess(unclaimed, self._job.timeout)
            self.pool.attach(worker, process, self._launcher.home_devices(worker))
        self._step()
        if self._signals:
            raise KeyboardInterrupt

    def _follow_processes(self) -> None:
        """The main loop: it runs until the pool has finished."""
        events = self._launcher.session.queue
        while not self.pool.finished:
            needs_polling = any(process.needs_polling for process in self.pool.processes)
            timeout = EXIT_POLL_SECONDS if needs_polling else TICK_SECONDS
            with contextlib.suppress(queue.Empty):
                self._on_event(*events.get(timeout=timeout))
            self._handle_waiting_events()
            self._step()
        self._handle_waiting_events()
        self.after_step()

    def _handle_waiting_events(self) -> None:
        events = self._launcher.session.queue
        for _ in range(events.qsize()):
            self._on_event(*events.get())

    def _step(self) -> None:
        """Tell the pool of signals, of a stop and of the time, and let it act."""
        stop_reason = self._session.shouldfail or self._session.shouldstop
        if len(self._signals) > self._signals_handled:
            self._signals_handled = len(self._signals)
            self.pool.interrupt(at_once=self._signals_handled > 1)
        elif stop_reason and isinstance(self.decider, Engine):
            self.pool.tell(Stopped(str(stop_reason)))
        self.pool.step()
        if self._nodes_down:  # The deferred workers wait for one that may never get to collect.
            self._offer_deferred()
        if now() >= self._next_tick:
            self._next_tick = now() + TICK_SECONDS
            self.pool.tell(Tick())
            # A fleet's logs are saved only when it has ended.
            if isinstance(self._log, AttemptLogs):
                self._log.show_life()
        self.after_step()

    def _offer_deferred(self) -> None:
        deferred = self._launcher.take_deferred()
        if deferred:
            self.pool.offer(deferred)

    def _on_event(self, name: str, arguments: dict[str, Any]) -> None:
        """Do what xdist's loop does with an event, short of its decisions."""
        xdist = self._launcher.session
        hook = self._config.hook
        node = arguments.get("node")
        if name in _EVENTS_FOR_XDIST:
            getattr(xdist, f"worker_{name}")(**arguments)
        elif name == "shardctl":
            if arguments["connection"] is not None:
                arguments["connection"].receive(arguments["messages"])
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
        self._launcher.connections[node].learn_nodeids(ids)

    def _on_joined(self, connection: Any, keep: OwnTests, view: ProcessView) -> None:
        """A process has collected, and is ready for its tests."""
        connection.expect_nodeids_for(view.order)
        self._launcher.sources.drop_spare_templates()
        self._offer_deferred()
        limit_snapshot_checks(self._config, keep.part, [])
        # Files that need a process of their own come later, and add to the count.
        to_run = Counter(file_of(test) for test in view.order if test not in self._job.done)
        self._tests_by_file |= to_run  # The larger count of each file.
        count = self._tests_by_file.total()
        self._session.testscollected = max(self._session.testscollected, count)
        if keep.part != "all":
            count_empty_part_as_passed(self._session)
        if not keep.xdist_schedules:
            self._replace_xdist_status(count)

    def _replace_xdist_status(self, test_count: int) -> None:
        """xdist would write its status over the progress whenever a further process starts."""
        plugins = self._config.pluginmanager
        if not plugins.has_plugin("terminaldistreporter"):
            return
        reporter = plugins.unregister(name="terminaldistreporter")
        if reporter is not None and self._config.option.verbose >= 0:
            workers = show_count(self._job.machine.workers, "worker")
            reporter.rewrite(f"{workers} [{show_count(test_count, 'item')}]", newline=True)

    def _our_id(self, report: pytest.TestReport) -> str:
        connection = self._launcher.connections[vars(report)["node"]]
        for test, nodeid in connection.nodeids.items():
            if nodeid == report.nodeid:
                return test
        return report.nodeid

    def _nodeid_of(self, test: str) -> str:
        for connection in self._launcher.connections.values():
            if test in connection.nodeids:
                return connection.nodeids[test]
        return test

    def _on_withdrawn(self, test: str) -> None:
        """Take back a failure that was reported before its worker was known to be broken."""
        reporter = self._config.pluginmanager.getplugin("terminalreporter")
        for report in self._failed_reports.pop(self._nodeid_of(test), ()):
            self._session.testsfailed -= 1
            if not reporter:
                continue
            for shown in reporter.stats.values():
                shown[:] = [other for other in shown if other is not report]

    def _kill_all_processes(self) -> None:
        if hasattr(self, "pool"):
            self.pool.kill()
        for connection in self._launcher.unclaimed.values():
            if connection.os_process is not None:
                connection.os_process.kill()
                connection.os_process.close()
            connection.close()
        self._launcher.sources.close()
