"""``pytest --shardctl-shard I/N`` and ``pytest --shardctl``: a shard in pytest's own process."""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Generator
from functools import cached_property

import pytest

from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...scheduler.declarations import NEED_SUPERVISOR
from ...scheduler.engine.policy import Label
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Collected, Event, TryResult, Walk
from ...scheduler.results.masking import has_free_text, mask_event
from ...scheduler.results.verdict import ExitCode
from ..clock import now
from ..pool.job import Machine
from ..pool.shard_selection import part_of
from ..protocol import FilePreset
from .collection import FileImporter
from .coverage_gate import CoverageHandover
from .exit_status import count_empty_part_as_passed
from .locks import LockHolder
from .log_keeper import LogKeeper
from .modes import listing_flag
from .naming import secrets_of
from .recorder import ResultRecorder
from .snapshot_checks import limit_snapshot_checks


class InProcessShard:
    """A pytest plugin that selects the shard's tests and logs their results. pytest runs them."""

    def __init__(self, config: pytest.Config, log_keeper: LogKeeper) -> None:
        self._config = config
        self._log_keeper = log_keeper
        self._options = log_keeper.options
        self._share: Share | None = None
        self._only_lists = listing_flag(config.option) is not None
        self._getpid = os.getpid
        self._pid = os.getpid()
        self._importer = FileImporter(
            config, preset=self._preset, choose=self._choose, emit=self._emit
        )
        self._recorder = ResultRecorder(config, self._importer, self._emit, ask=self._label_failure)
        config.pluginmanager.register(self._importer, "shardctl-importer")
        config.pluginmanager.register(self._recorder, "shardctl-recorder")
        config.pluginmanager.register(LockHolder(self._importer))
        if self._options.sharding.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, self._emit))
        self._quarantined: set[str] = set()
        """The failing tests that were reported to plugins as expected failures."""
        log_keeper.on_early_exit = self._on_early_exit

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        # pytest prints its listing in this hook. Otherwise, other hooks may still change the tests.
        if self._only_lists:
            self._select_own_tests(session)
        yield
        if not self._only_lists:
            self._select_own_tests(session)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        is_lane = self._share is not None and self._share.plan.rules.lane
        if self._options.sharding.count > 1 or is_lane:
            count_empty_part_as_passed(session)
        return result

    @cached_property
    def _history(self) -> History:
        return self._options.load_history(self._options.warnings.append)

    def _preset(self) -> Container[str] | None:
        """All files if the shard imports all, or None if the walk must come first."""
        return FilePreset() if self._options.sharding.imports_every_file(self._history) else None

    def _label_failure(self, test: str, out_of_memory: bool) -> Label | None:
        if test not in self._options.job.quarantine:
            return None
        self._quarantined.add(test)
        return "quarantined"

    def _choose(self, walk: Walk) -> Collection[str]:
        """Work out the shard's share from the walk, and return the files to import."""
        started = self._log_keeper.logs.started
        started.startup = now() - started.time - self._importer.import_seconds
        share = Share(self._options.sharding, self._history, walk)
        self._share = share
        if not share.must_collect:
            self._settle(share, [])
        return walk.files if share.imports_all else share.files

    def _settle(self, share: Share, collections: list[Collected]) -> None:
        share.settle(collections)
        if not self._only_lists:
            self._log_keeper.open(share)

    def _select_own_tests(self, session: pytest.Session) -> None:
        """Leave the session with the shard's own tests."""
        share = self._share
        importer = self._importer
        if share is None or not importer.has_collected:
            return
        collections = importer.describe(session)
        importer.refuse_declared(NEED_SUPERVISOR, "pytest's own process")
        self._options.warnings += importer.rule_warnings()
        if not share.settled:
            self._settle(share, collections)
        divided = [share.divide(collected) for collected in collections]
        own: set[str] = set()
        for collected in divided:
            own.update(collected.tests)
        importer.keep_only(session, [test for test in importer.order if test in own])
        importer.expect(importer.order)
        limit_snapshot_checks(self._config, part_of(share, divided), session.items)
        for collected in share.for_log(divided):
            self._refuse_unmet_needs(collected)
            self._emit(collected)
        reporter = self._config.pluginmanager.getplugin("terminalreporter")
        if reporter is not None:
            reporter.write_line(f"shardctl: {share.describe()}")

    def _refuse_unmet_needs(self, collected: Collected) -> None:
        """Fail the tests that ask for GPUs which this machine lacks."""
        for test, needs in collected.needs.items():
            if needs.gpus or needs.gpu_memory:
                gpus = Machine(devices=self._options.devices).gpu_sharing()
                if not gpus.able(needs):
                    self._importer.refusals[self._importer.items[test]] = gpus.why_unable(needs)

    def _emit(self, event: Event) -> None:
        if self._getpid() != self._pid:  # A forked child must not write into its parent's log.
            return
        if isinstance(event, TryResult) and self._share:
            event.predicted = self._share.suite.seconds.get(event.test)
            event.quarantined = event.failed and event.test in self._quarantined
        if has_free_text(event):
            mask_event(event, secrets_of(self._config))
        try:
            self._log_keeper.logs.write(event)
        except ShardctlError as error:
            pytest.exit(f"shardctl: {error}", ExitCode.INCOMPLETE)

    def _on_early_exit(self, status: int) -> None:
        if test := self._recorder.running:
            self._emit(
                TryResult(test=test, outcome="crashed", message=f"called os._exit({status})")
            )
