"""shardctl in xdist's controller: it sets the workers up, and keeps a log for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from ..durations.errors import ShardctlError
from ..scheduler.engine.gpu_sharing import Admission, Device
from ..scheduler.planning.share import Share
from ..scheduler.results.events import Event, Finished, Problem, Result, Uncollected
from ..scheduler.results.verdict import ExitCode
from .clock import now
from .gpu.devices import doubts_about, pinned_to
from .in_pytest.inprocess import Lead
from .pool.worker import hash_seed
from .system import thread_limits
from .xdist_link import Link
from .xdist_scheduler import DurationScheduling
from .xdist_tasks import Work


class XdistController:
    """With ``--shardctl-shard`` alone it only records; xdist schedules as it usually does."""

    def __init__(self, config: pytest.Config, lead: Lead) -> None:
        self._config, self._lead, self._options = config, lead, lead.options
        self._manages: bool = config.option.shardctl
        self._specs: list[Any] = []
        self._homes: dict[str, Device | None] = {}
        self._links: dict[Any, Link] = {}
        self._share: Share | None = None
        self._scheduling = self._died = False
        self._retries: Counter[str] = Counter()
        self._fatal_files: list[str] = []

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        # A worker's replacement gets the same spec, and so the same place and GPU.
        self._specs = list(specs)
        local = [at for at, spec in enumerate(specs, 1) if spec.popen and not spec.via]
        devices = self._options.devices
        for number, spec in enumerate(specs, 1):
            home, env = None, {}
            if number in local:
                env = thread_limits(len(local))
                if devices and not spec.env.keys() & pinned_to(devices).keys():
                    home = devices[local.index(number) % len(devices) if self._manages else 0]
                    env |= pinned_to([home])
            self._homes[str(number)] = home
            if self._manages:
                env |= {"SHARDCTL_WORKER_ID": str(number), "SHARDCTL_WORKER_COUNT": str(len(specs))}
                spec.env = env | spec.env
        self._options.warnings += doubts_about(devices)
        patch = pytest.MonkeyPatch()
        patch.setenv("PYTHONHASHSEED", hash_seed())  # Too late in spec.env: Python has started.
        self._config.add_cleanup(patch.undo)

    def pytest_configure_node(self, node: Any) -> None:
        place = next(at for at, spec in enumerate(self._specs, 1) if spec is node.gateway.spec)
        self._links[node] = Link(node, str(place), self._homes[str(place)])
        node.workerinput["shardctl_fatal_files"] = list(self._fatal_files)

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, object, object]:
        usual = yield
        # A project's own scheduler may know of constraints that we do not.
        stock = type(usual).__module__.startswith("xdist.") and self._config.option.dist != "each"
        if not (self._manages and stock):
            return usual
        self._scheduling = True
        return DurationScheduling(self._config, self._links, len(self._specs), self._work)

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        link = self._links[node]
        self._listen(link)
        if link.hello is None:
            return
        if self._share is None:
            self._share = Share(self._options.sharding, self._options.history, link.hello.walk)
            self._share.settle(link.collections)
            self._lead.open(self._share, len(self._specs))
        link.collections = [self._share.divide(collected) for collected in link.collections]
        self._write(link, *link.collections)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if link := self._links.get(getattr(report, "node", None)):
            self._listen(link)
            if link.down and link.running and not report.failed:  # A plugin repeats the crash.
                self._retries[link.running.test] += 1

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        link = self._links[node]
        if link.down:
            return
        link.down = True
        self._listen(link)
        self._died |= bool(error)
        died = f"worker {node.gateway.id} died"
        if not error or link.retired:
            self._write(link, Finished(time=now()))
        elif began := link.running:
            seconds = round(max(now() - began.time, 0.0), 6)
            crash = Result(test=began.test, outcome="crashed", time=began.time, seconds=seconds)
            crash.message = crash.detail = f"{died}: {error}"
            self._write(link, crash)
        elif link.importing:
            self._blame_file(link.importing, f"{died} importing {link.importing}: {error}")
        else:
            self._lead.journal.write(Problem(message=f"{died} outside any test", detail=str(error)))
        # A file that it was told to leave out, as an argument names its tests, would kill each one.
        avoidable = link.importing not in (None, *node.workerinput["shardctl_fatal_files"])
        if error and (link.retired or link.running or avoidable):
            self._spare_restart()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for link in self._links.values():
            self._listen(link)
        if self._share is None and self._died and session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            self._lead.open(None)  # Or pytest would only say that it found no tests.

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lead.header(self._share if self._options.sharded else None):
            terminalreporter.write_line(line)

    def _work(self, links: Sequence[Link]) -> Work | None:
        if self._share is None:
            return None
        admission = Admission(self._options.devices, self._homes)
        work = Work(self._share, links, admission, self._config.option.dist)
        if any(task.needs.exclusive for task in work.tasks):
            self._options.warnings.append("exclusive=True takes shardctl run; xdist ignores it")
        return work

    def _blame_file(self, file: str, message: str) -> None:
        """Report a file that kills its importer once. Later workers leave it out."""
        if file not in self._fatal_files:
            self._fatal_files.append(file)
            self._lead.journal.write(Uncollected(name=file, outcome="error", message=message))
            report = pytest.CollectReport(file, "failed", message, [])
            self._config.hook.pytest_collectreport(report=report)

    def _spare_restart(self) -> None:
        """xdist's default limit is against endless restarts. A test that runs once causes none."""
        session = self._config.pluginmanager.getplugin("dsession")
        limit = getattr(session, "_max_worker_restart", None)
        if self._scheduling and limit and self._config.option.maxworkerrestart is None:
            vars(session)["_max_worker_restart"] = limit + 1

    def _listen(self, link: Link) -> None:
        self._write(link, *link.receive())

    def _write(self, link: Link, *events: Event) -> None:
        link.unlogged += events
        if self._share is None or not link.unlogged:
            return
        events, link.unlogged = tuple(link.unlogged), []
        try:
            link.log = link.log or self._lead.journal.open_worker(
                worker=link.slot,
                time=link.since,
                profile=self._options.profile or (link.device.profile if link.device else "cpu"),
                device=link.device.entry if link.device else None,
                startup=round(link.startup, 4),
                hash_seed=hash_seed(),
            )
            for event in events:
                if isinstance(event, Result):
                    event.retry = self._retries[event.test]
                    event.predicted = self._share.suite.seconds.get(event.test)
                link.log.write(event)
        except ShardctlError as error:
            pytest.exit(f"shardctl: {error}", ExitCode.INCOMPLETE)
