"""The pytest plugin of a supervised process: an ordinary session that asks what it is to run."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Container, Generator
from typing import TYPE_CHECKING

import pytest
from msgspec.structs import replace

from ...durations.ids import file_of
from ...scheduler.declarations import NEED_ENGINE
from ...scheduler.engine.policy import Label
from ...scheduler.results.events import Collected, Event, Uncollected, Walk
from ...scheduler.results.masking import has_free_text, mask_event
from .. import lifeline
from ..protocol import (
    AllRanks,
    Answer,
    Choosing,
    Collect,
    Command,
    Debugging,
    Done,
    Failing,
    Hello,
    Importing,
    Keep,
    Locking,
    Preset,
    RankStep,
    Ready,
    Reply,
    RunTests,
    TearingDown,
    WalkFirst,
)
from . import compat, known_plugins, modes
from .collection import FileImporter
from .exit_status import RETRY_AT_ONCE, ExitWatch
from .locks import Locks
from .markers import applied_to
from .naming import secrets_of
from .ordering import OrderWatch
from .rank_barrier import RankBarrier
from .recorder import ResultRecorder
from .reports import RUNS_AGAIN

if TYPE_CHECKING:
    from .learning import Learner


class WorkerSession:
    """What a lone worker and an xdist worker have in common. Register it before configuration."""

    shares_gpu = False
    explains = False
    takes_locks = True

    def __init__(self) -> None:
        self.exit = ExitWatch()
        self.stopped = False
        """It was told to run no further test."""
        self.keep = Keep(part="tests")
        self._order = OrderWatch()
        self._uncollected: list[Uncollected] = []
        self._recorder: ResultRecorder | None = None
        self._learner: Learner | None = None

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

    def collected(self, session: pytest.Session, collections: list[Collected]) -> list[Collected]:
        """Every file is imported. Returns what this process is to report of them."""
        return collections

    def begin_as_copy(
        self, session: pytest.Session, collections: list[Collected]
    ) -> list[Collected]:
        """In a template's copy, say what a new process would. The pool may want only some files."""
        self._leave_last_words()
        self.exit.hear_early_exit(lambda code: self.send(self.done(code)))
        self._preset()
        wanted = set(self._choose(self._walk))
        importer = self.importer
        unwanted = {importer.names.path(node.path) for node in importer.walker.taken} - wanted
        importer.forget_files(session, unwanted)
        for event in self._uncollected:
            if file_of(event.name) not in unwanted:
                self.send(event)
        # Without a time, since the import is no part of this process's life.
        return [replace(each, time=0.0) for each in collections if each.file not in unwanted]

    def chosen(self, session: pytest.Session) -> None:
        """The session's items are now those that this process may run."""

    @property
    def recorder(self) -> ResultRecorder:
        assert self._recorder is not None
        return self._recorder

    def done(self, status: int) -> Done:
        exit = self.exit
        return Done(status, exit.problem(status), exit.halted, poisoned=exit.needs_new_process)

    def answer(self, *kinds: type[Command]) -> Command | None:
        """The answer to what was just sent. A `Stop` may come first, and does not replace it."""
        while (command := self.receive()) is not None and not isinstance(command, kinds):
            self.stopped = True
        return command

    def next_tests(self) -> RunTests | None:
        command = None if self.stopped else self.receive()
        if not isinstance(command, RunTests):
            self.stopped = True
            return None
        for test, why in command.refusals.items():
            self.importer.refusals[self.importer.items[test]] = why
        self.importer.expect(test for task in command.tasks for test in task)
        self._trace(command.to_trace)
        return command

    def _trace(self, shares: dict[str, float]) -> None:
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
        config, self._session = self.config, session
        self.importer = FileImporter(
            config,
            preset=self._preset,
            choose=self._choose,
            emit=self.emit,
            importing=lambda file: self.send(Importing(file)),
        )
        self._recorder = ResultRecorder(
            config, self.importer, self.emit, ask=self._ask, shares_gpu=self.shares_gpu
        )
        self._recorder.fixtures.on_teardown = lambda fixture: self.send(TearingDown(fixture))
        config.pluginmanager.register(self.importer, "shardctl-importer")
        config.pluginmanager.register(self._recorder, "shardctl-recorder")
        config.pluginmanager.register(self._order, "shardctl-order")
        if self.takes_locks:
            config.pluginmanager.register(Locks(self.importer, lambda: self.send(Locking())))
        if config.pluginmanager.has_plugin("_cov"):
            config.pluginmanager.register(known_plugins.CoverageSaver(config))
        self._leave_last_words()

    def _leave_last_words(self) -> None:
        """Let the supervisor read this process's stack and output, should it die."""
        if lifeline.current is not None:
            lifeline.current.watch_faults()
            if self.config.getoption("capture", None) == "fd":
                with compat.capturing(self.config):
                    lifeline.current.share_output()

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
        ready = self._ready(session)
        for collected in self.collected(session, collections):
            self.send(collected)
        ready.order = importer.order
        self.send(ready)
        keep = self.answer(Keep)
        self.keep = keep if isinstance(keep, Keep) else Keep(importer.order, "tests")
        if self.keep.xdist_schedules:
            importer.refuse_declared(NEED_ENGINE, "xdist's own scheduler")
        if (environment := importer.rulebook.environment) and environment.ranks:
            self.config.pluginmanager.register(RankBarrier(session, self.recorder, self._meet))
        others = set(self.keep.others)
        importer.keep_only(session, [test for test in importer.order if test not in others])
        importer.expect(importer.order)
        known_plugins.limit_snapshot_checks(self.config, self.keep.part, session.items)
        self.chosen(session)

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
        self.send(Choosing())
        command = self.answer(Preset, WalkFirst)
        if isinstance(command, Preset | WalkFirst):
            self.importer.rulebook.environment = command.environment
        return command if isinstance(command, Preset) else None

    def _ready(self, session: pytest.Session) -> Ready:
        importer, rulebook = self.importer, self.importer.rulebook
        ready = Ready(importer.order, self._order.is_ordered(session))
        if ready.ordered:
            ready.tiers = dict(zip(importer.order, self._order.tiers(session), strict=False))
        ready.warnings = importer.rule_warnings()
        for path in importer.walker.left_to_others:
            ready.special_files[importer.names.path(path)] = rulebook.environment_of_file(path)
        for test in importer.order if self.explains else ():
            item = importer.items[test]
            if item in importer.refusals:
                ready.warnings.append(f"{test}: {importer.refusals[item]}")
            with contextlib.suppress(ValueError):
                ready.applied[test] = applied_to(item, rulebook.rules_for(test, item))
        return ready

    def _meet(self, step: RankStep) -> AllRanks | None:
        self.send(step)
        answer = self.answer(AllRanks)
        return answer if isinstance(answer, AllRanks) else None

    def _choose(self, walk: Walk) -> Collection[str]:
        self._walk = walk
        maxfail = self.config.getoption("maxfail", 0) or 0
        coverage = known_plugins.asks_for_coverage(self.config)
        dist = modes.xdist_together(self.config)
        self.send(Hello(walk, maxfail, dist, coverage, self.importer.import_seconds))
        command = self.answer(Collect)
        return command.files if isinstance(command, Collect) else ()

    def _ask(self, test: str, out_of_memory: bool) -> Label | None:
        may_stop_run = bool(self.config.getoption("maxfail", 0))
        self.send(Failing(test, out_of_memory, may_stop_run))
        answer = self.answer(Answer)
        if not isinstance(answer, Answer):
            return None
        if answer.ends_process and not self._session.shouldstop:
            self._session.shouldstop = RETRY_AT_ONCE
        return answer.label


def count_empty_part_as_passed(session: pytest.Session) -> None:
    """pytest's exit status 5 says that the suite has no tests, not that a part of it has none."""
    session.testscollected = session.testscollected or 1
