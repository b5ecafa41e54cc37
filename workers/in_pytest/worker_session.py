"""The pytest plugin of a supervised process: an ordinary session that asks what it is to run."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Container, Generator
from typing import TYPE_CHECKING, TypeVar

import pytest
from msgspec.structs import replace

from ...durations.ids import file_of
from ...scheduler.declarations import NEED_ENGINE
from ...scheduler.engine.policy import Label
from ...scheduler.results.events import Collected, Event, Uncollected, Walk
from ...scheduler.results.masking import has_free_text, mask_event
from .. import supervisor_link
from ..protocol import (
    AllRanks,
    Answer,
    CollectionDone,
    Command,
    Debugging,
    Failing,
    FilePreset,
    ImportFiles,
    Importing,
    Locking,
    OwnTests,
    RankStep,
    Reply,
    RunTests,
    SessionDone,
    TearingDown,
    WalkDone,
    WalkFirst,
    WalkStarting,
)
from . import compat, known_plugins, modes
from .collection import FileImporter
from .coverage_saving import CoverageSaver
from .exit_status import RETRY_AT_ONCE, ExitWatch
from .locks import LockHolder
from .markers import applied_to
from .naming import secrets_of
from .ordering import OrderWatch
from .rank_barrier import RankBarrier
from .recorder import ResultRecorder
from .reports import RUNS_AGAIN
from .snapshot_checks import limit_snapshot_checks

if TYPE_CHECKING:
    from .learning import ReachLearner


_Expected = TypeVar("_Expected", bound=Command)


class WorkerSession:
    """What a lone worker, an xdist worker and a further rank have in common.

    It leads the exchange in `protocol` up to the first test. A subclass carries the messages and
    runs the tests. Register it before pytest is configured.
    """

    shares_gpu = False
    """Other workers may use this one's GPU, so it gives its cached memory back after each test."""
    explains = False
    """See `ProcessSettings.explains`."""
    takes_locks = True
    sends_tiers = True
    """Whether `CollectionDone.tiers` is filled in, which costs a little for every test."""

    def __init__(self) -> None:
        self.exit = ExitWatch()
        self.stopped = False
        """The process was told to run no further test."""
        self.keep = OwnTests(part="tests")
        self._order_watch = OrderWatch()
        self._uncollected: list[Uncollected] = []
        """Kept since a template's copy must send them again."""
        self._recorder: ResultRecorder | None = None
        self._learner: ReachLearner | None = None

    def send(self, reply: Reply) -> None:
        raise NotImplementedError

    def receive(self) -> Command | None:
        """Wait for the next command. None if no more can come."""
        raise NotImplementedError

    def emit(self, event: Event) -> None:
        if isinstance(event, Uncollected):
            self._uncollected.append(event)
        if has_free_text(event):  # Some secrets are known only here, as those of a .env file.
            mask_event(event, secrets_of(self.config))
        self.send(event)

    def on_collected(
        self, session: pytest.Session, collections: list[Collected]
    ) -> list[Collected]:
        """Called when every file is imported. Returns what this process is to report of them."""
        return collections

    def begin_as_copy(
        self, session: pytest.Session, collections: list[Collected]
    ) -> list[Collected]:
        """In a template's copy, send what a new process would. It may get only some files."""
        self._prepare_for_crash()
        self.exit.watch_early_exit(lambda code: self.send(self.done(code)))
        self._preset()
        wanted = set(self._choose(self._walk))
        importer = self.importer
        imported = {importer.names.path(node.path) for node in importer.walker.taken}
        unwanted = imported - wanted
        importer.forget_files(session, unwanted)
        for event in self._uncollected:
            if file_of(event.name) not in unwanted:
                self.send(event)
        # Without a time, since the import is no part of this process's life.
        return [
            replace(collected, time=0.0)
            for collected in collections
            if collected.file not in unwanted
        ]

    def replayed_node_ids(self) -> set[str]:
        """The tests that other processes have run, and that this one will report too."""
        return set()

    def on_tests_chosen(self, session: pytest.Session) -> None:
        """Called when the session's items are those that this process may run."""

    @property
    def recorder(self) -> ResultRecorder:
        assert self._recorder is not None
        return self._recorder

    def done(self, status: int) -> SessionDone:
        problem = self.exit.problem(status)
        return SessionDone(
            status, problem, self.exit.halted, needs_new_process=self.exit.needs_new_process
        )

    def wait_for(self, *kinds: type[_Expected]) -> _Expected | None:
        """Wait for the answer to what was just sent. None if the supervisor has gone."""
        while (command := self.receive()) is not None:
            if isinstance(command, kinds):
                return command
            self.stopped = True  # It is a `Stop`, which may come first and replaces no answer.
        return None

    def next_tests(self) -> RunTests | None:
        """Wait for the next tests, and prepare for them. None if there are no more."""
        command = None if self.stopped else self.receive()
        if not isinstance(command, RunTests):
            self.stopped = True
            return None
        for test, why in command.refusals.items():
            self.importer.refusals[self.importer.items[test]] = why
        self.importer.expect(command.tests)
        self._expect_traces(command.to_trace)
        return command

    def _expect_traces(self, shares: dict[str, float]) -> None:
        if self._learner is None and shares and self.config.getini("shardctl_learn"):
            from .learning import start_learning  # Most runs learn nothing.

            self._learner = start_learning(self.config, lambda: self.recorder.running, self.send)
        if self._learner is not None:
            self._learner.expect(shares)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self.config = config
        config.pluginmanager.register(self.exit, "shardctl-exit")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # This late, so that of the hook wrappers that ask to be outermost, ours are.
        config = self.config
        self._session = session
        self.importer = FileImporter(
            config,
            preset=self._preset,
            choose=self._choose,
            emit=self.emit,
            importing=lambda file: self.send(Importing(file)),
        )
        self._recorder = ResultRecorder(
            config, self.importer, self.emit, ask=self._ask_for_label, shares_gpu=self.shares_gpu
        )
        self._recorder.fixtures.on_teardown = lambda fixture: self.send(TearingDown(fixture))
        config.pluginmanager.register(self.importer, "shardctl-importer")
        config.pluginmanager.register(self._recorder, "shardctl-recorder")
        config.pluginmanager.register(self._order_watch, "shardctl-order")
        if self.takes_locks:
            config.pluginmanager.register(LockHolder(self.importer, lambda: self.send(Locking())))
        if config.pluginmanager.has_plugin("_cov"):
            config.pluginmanager.register(CoverageSaver(config))
        self._prepare_for_crash()

    def _prepare_for_crash(self) -> None:
        """Let the supervisor read this process's stack and output, should it die."""
        if supervisor_link.current is not None:
            supervisor_link.current.watch_faults()
            if self.config.getoption("capture", None) == "fd":
                with compat.capturing(self.config):
                    supervisor_link.current.share_output()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self.send(Importing(None))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield  # The other implementations may still change the tests.
        importer = self.importer
        if not importer.has_collected:
            return
        collections = importer.describe(session)
        ready = self._describe_collection(session)
        for collected in self.on_collected(session, collections):
            self.send(collected)
        ready.order = importer.order  # A copy may have dropped some files.
        self.send(ready)
        keep = self.wait_for(OwnTests)
        if keep is None:  # The supervisor has gone, so no test is to run.
            keep = OwnTests(importer.order, "tests")
        self.keep = keep
        if self.keep.xdist_schedules:
            importer.refuse_declared(NEED_ENGINE, "xdist's own scheduler")
        environment = importer.rule_lookup.environment
        if environment is not None and environment.ranks:
            barrier = RankBarrier(session, self.recorder, self._meet_ranks)
            self.config.pluginmanager.register(barrier)
        # pytest must not count a test as deselected if it will also count its result.
        replayed = self.replayed_node_ids()
        session.items[:] = [item for item in session.items if item.nodeid not in replayed]
        others = set(self.keep.others)
        importer.keep_only(session, [test for test in importer.order if test not in others])
        importer.expect(importer.order)
        limit_snapshot_checks(self.config, self.keep.part, session.items)
        self.on_tests_chosen(session)

    def pytest_enter_pdb(self) -> None:
        self.send(Debugging())

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        if hasattr(report, RUNS_AGAIN):
            return "rerun", "R", ("RERUN", {"yellow": True})
        return None

    def _preset(self) -> Container[str] | None:
        """Ask which files to import. None if that depends on the walk."""
        self.send(WalkStarting())
        command = self.wait_for(FilePreset, WalkFirst)
        if isinstance(command, FilePreset | WalkFirst):
            self.importer.rule_lookup.environment = command.environment
        return command if isinstance(command, FilePreset) else None

    def _describe_collection(self, session: pytest.Session) -> CollectionDone:
        importer = self.importer
        rule_lookup = self.importer.rule_lookup
        ready = CollectionDone(importer.order, self._order_watch.is_ordered(session))
        if ready.ordered and self.sends_tiers:
            ready.tiers = dict(zip(importer.order, self._order_watch.tiers(session), strict=False))
        ready.warnings = importer.rule_warnings()
        for path in importer.walker.left_to_others:
            ready.special_files[importer.names.path(path)] = rule_lookup.environment_of_file(path)
        if self.explains:
            self._explain_settings(ready)
        return ready

    def _explain_settings(self, ready: CollectionDone) -> None:
        importer = self.importer
        for test in importer.order:
            item = importer.items[test]
            if item in importer.refusals:
                ready.warnings.append(f"{test}: {importer.refusals[item]}")
            with contextlib.suppress(ValueError):  # A malformed marker, which has its refusal.
                rules = importer.rule_lookup.rules_for(test, item)
                ready.applied[test] = applied_to(item, rules)

    def _meet_ranks(self, step: RankStep) -> AllRanks | None:
        self.send(step)
        return self.wait_for(AllRanks)

    def _choose(self, walk: Walk) -> Collection[str]:
        """Report the walk, and return the files to import."""
        self._walk = walk
        maxfail = self.config.getoption("maxfail", 0) or 0
        coverage = known_plugins.asks_for_coverage(self.config)
        dist = modes.xdist_together(self.config)
        self.send(WalkDone(walk, maxfail, dist, coverage, self.importer.import_seconds))
        command = self.wait_for(ImportFiles)
        return () if command is None else command.files

    def _ask_for_label(self, test: str, out_of_memory: bool) -> Label | None:
        may_stop_run = bool(self.config.getoption("maxfail", 0))
        self.send(Failing(test, out_of_memory, may_stop_run))
        answer = self.wait_for(Answer)
        if answer is None:
            return None
        if answer.ends_process and not self._session.shouldstop:
            self._session.shouldstop = RETRY_AT_ONCE
        return answer.label
