"""``pytest --shardctl-shard I/N`` and ``pytest --shardctl``: a shard in pytest's own process."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator, Iterable

import pytest

from ...durations.errors import ShardctlError
from ...durations.history import History
from ...durations.units import show_count
from ...scheduler.engine.gpu_sharing import Admission
from ...scheduler.planning.share import Share
from ...scheduler.results.events import (
    Collected,
    Event,
    Needs,
    Result,
    Uncollected,
    Walk,
    is_failure,
)
from ...scheduler.results.runs import Attempt, Run
from ...scheduler.results.verdict import ExitCode, judge
from ..clock import now
from ..exits import INTERRUPTED, TESTS_FAILED, unexplained_exit
from ..runs.journal import Journal
from ..runs.timings import record_or_warn
from ..system import watch_os_exit
from .collection import Importer
from .modes import listing_flag
from .options import Options
from .recorder import Recorder

_MOST_LISTED = 20
_QUIET_ENDS = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Lead:
    """The part of the process that was started: it keeps the log and answers for the exit code."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.journal = Journal(options.identity)
        self._summary: list[str] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        quiet = session.exitstatus in _QUIET_ENDS and not listing_flag(session.config.option)
        if quiet and not self.journal.is_open:  # It was told to leave before there was a plan.
            self.open(None)
        if self.journal.is_open:
            self._conclude(session)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in (*self.options.warnings, *self._summary):
            terminalreporter.write_line(f"shardctl: {line}", red=True)

    def open(self, share: Share | None, workers: int = 1) -> None:
        try:
            self.journal.open(share, workers=workers)
        except ShardctlError as error:
            raise pytest.UsageError(str(error)) from error

    def header(self, share: Share | None) -> list[str]:
        lines = [f"shardctl: warning: {warning}" for warning in self.options.warnings]
        self.options.warnings.clear()
        return [*lines, f"shardctl: {share.describe()}"] if share else lines

    def _conclude(self, session: pytest.Session) -> None:
        code = int(session.exitstatus)
        attempt = self.journal.attempt
        failures = code == TESTS_FAILED and _ends_with_failures(attempt)
        if code != INTERRUPTED and (problem := unexplained_exit(code, failures=failures)):
            self.journal.write(problem)
        self.journal.close(interrupted=code == INTERRUPTED)
        verdict = judge(Run([attempt]), whole_run=False)
        if not self.options.sharded:
            record_or_warn(self.options.store, verdict, self.options.warnings.append)
        if code in _QUIET_ENDS:
            session.exitstatus = verdict.code
            self._summary += [problem.message for problem in verdict.problems]
        if verdict.not_run:
            self._summary.append(f"{show_count(len(verdict.not_run), 'test')} did not run:")
            self._summary += [f"  {test}" for test in verdict.not_run[:_MOST_LISTED]]


def _ends_with_failures(attempt: Attempt) -> bool:
    last_tries = (tries[-1] for tries in attempt.tries().values())
    return any(map(is_failure, [*last_tries, *attempt.all(Uncollected)]))


class Runner:
    """The part of a process that runs tests: it imports its shard's files and keeps its tests."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.options = options
        self.share: Share | None = None
        self._pid = os.getpid()
        self.importer = Importer(
            config, choose=self.choose, emit=self.emit, importing=self.importing
        )
        self.recorder = Recorder(config, self.importer, self.emit)
        config.pluginmanager.register(self.importer, "shardctl-importer")
        config.pluginmanager.register(self.recorder, "shardctl-recorder")

    def choose(self, walk: Walk) -> Collection[str]:
        share = self.share = Share(self.options.sharding, self.history(), walk)
        if not share.must_collect:
            self.settle(share, [])
        return walk.files if share.imports_all else share.files

    def importing(self, file: str) -> None:
        """A file is about to be imported."""

    def history(self) -> History:
        return self.options.history

    def settle(self, share: Share, collections: list[Collected]) -> None:
        share.settle(collections)

    def select(self, session: pytest.Session, collections: list[Collected]) -> list[Collected]:
        """Leave the session with the shard's own tests."""
        assert self.share is not None
        if not self.share.settled:
            self.settle(self.share, collections)
        divided = [self.share.divide(collected) for collected in collections]
        own = {test for collected in divided for test in collected.tests}
        ids = self.importer.ids
        self.importer.keep_only(session, [item for item in session.items if ids[item] in own])
        self._refuse(pair for collected in divided for pair in collected.needs.items())
        return divided

    def why_unable(self, needs: Needs) -> str | None:
        devices = self.options.devices
        admission = Admission(devices, {"": devices[0] if devices else None})
        return None if admission.able(needs) else admission.why_unable(needs)

    def emit(self, event: Event) -> None:
        if os.getpid() == self._pid:  # A forked child must not write into its parent's log.
            self.write(event)

    def write(self, event: Event) -> None:
        raise NotImplementedError

    def _refuse(self, declared: Iterable[tuple[str, Needs]]) -> None:
        for test, needs in declared:
            if (needs.gpus or needs.gpu_memory) and (why := self.why_unable(needs)):
                self.importer.refusals[self.importer.items[test]] = why


class InProcess(Runner):
    def __init__(self, config: pytest.Config, lead: Lead) -> None:
        super().__init__(config, lead.options)
        self._lead = lead
        self._records = not listing_flag(config.option)
        config.add_cleanup(watch_os_exit(self._on_os_exit))

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._lead.header(self.share)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.importer.has_collected:
            for collected in self.select(session, self.importer.describe(session.items)):
                self.emit(collected)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if empty and self.share and not self._records:
            session.exitstatus = pytest.ExitCode.OK

    def choose(self, walk: Walk) -> Collection[str]:
        self._lead.journal.started.startup = now() - self.options.identity.since
        return super().choose(walk)

    def settle(self, share: Share, collections: list[Collected]) -> None:
        super().settle(share, collections)
        if self._records:
            self._lead.open(share)

    def write(self, event: Event) -> None:
        if isinstance(event, Result) and self.share:
            event.predicted = self.share.suite.seconds.get(event.test)
        try:
            self._lead.journal.write(event)
        except ShardctlError as error:
            pytest.exit(f"shardctl: {error}", ExitCode.INCOMPLETE)

    def _on_os_exit(self, status: int) -> int:
        if test := self.recorder.running:
            self.emit(Result(test=test, outcome="crashed", message=f"called os._exit({status})"))
        return status or ExitCode.FAILED


def attach(config: pytest.Config) -> None:
    """Register the plugins for this process: plain pytest, or xdist's controller or worker."""
    try:
        options = Options(config)
    except ShardctlError as error:
        raise pytest.UsageError(str(error)) from error
    plugin: object
    if "shardctl" in getattr(config, "workerinput", ()):
        from ..xdist_worker import XdistWorker

        plugin = XdistWorker(config, options)
    else:
        lead = Lead(options)
        config.pluginmanager.register(lead, "shardctl-lead")
        distributed = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
        if distributed and not listing_flag(config.option):
            from ..xdist_controller import XdistController

            plugin = XdistController(config, lead)
        else:
            plugin = InProcess(config, lead)
    config.pluginmanager.register(plugin, "shardctl-shard")
