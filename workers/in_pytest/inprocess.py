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
from ..pool.intake import part_of
from ..pool.job import Machine
from ..protocol import Preset
from .collection import FileImporter
from .coverage_gate import CoverageHandover
from .known_plugins import limit_snapshot_checks
from .lead import Lead
from .locks import Locks
from .modes import listing_flag
from .naming import secrets_of
from .recorder import ResultRecorder
from .server import count_empty_part_as_passed


class InProcess:
    def __init__(self, config: pytest.Config, lead: Lead) -> None:
        self._config, self._lead, self._options = config, lead, lead.options
        self._share: Share | None = None
        self._only_lists = listing_flag(config.option) is not None
        self._getpid, self._pid = os.getpid, os.getpid()
        self._importer = FileImporter(
            config, preset=self._preset, choose=self._choose, emit=self._emit
        )
        self._recorder = ResultRecorder(config, self._importer, self._emit, ask=self._label)
        config.pluginmanager.register(self._importer, "shardctl-importer")
        config.pluginmanager.register(self._recorder, "shardctl-recorder")
        config.pluginmanager.register(Locks(self._importer))
        if self._options.sharding.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, self._emit))
        self._quarantined: set[str] = set()
        """The failing tests that were reported to plugins as expected failures."""
        lead.on_early_exit = self._on_early_exit

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        # pytest prints its listing in this hook. Otherwise, other hooks may still change the tests.
        if self._only_lists:
            self._select(session)
        yield
        if not self._only_lists:
            self._select(session)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._options.sharding.count > 1 or (self._share and self._share.plan.rules.lane):
            count_empty_part_as_passed(session)
        return result

    @cached_property
    def _history(self) -> History:
        return self._options.load_history(self._options.warnings.append)

    def _preset(self) -> Container[str] | None:
        return Preset() if self._options.sharding.imports_every_file(self._history) else None

    def _label(self, test: str, out_of_memory: bool) -> Label | None:
        if test not in self._options.job.quarantine:
            return None
        self._quarantined.add(test)
        return "quarantined"

    def _choose(self, walk: Walk) -> Collection[str]:
        started = self._lead.journal.started
        started.startup = now() - started.time - self._importer.import_seconds
        share = self._share = Share(self._options.sharding, self._history, walk)
        if not share.must_collect:
            self._settle(share, [])
        return walk.files if share.imports_all else share.files

    def _settle(self, share: Share, collections: list[Collected]) -> None:
        share.settle(collections)
        if not self._only_lists:
            self._lead.open(share)

    def _select(self, session: pytest.Session) -> None:
        """Leave the session with the shard's own tests."""
        share, importer = self._share, self._importer
        if share is None or not importer.has_collected:
            return
        collections = importer.describe(session)
        importer.refuse_declared(NEED_SUPERVISOR, "pytest's own process")
        self._options.warnings += importer.rule_warnings()
        if not share.settled:
            self._settle(share, collections)
        divided = [share.divide(collected) for collected in collections]
        own = {test for collected in divided for test in collected.tests}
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
            self._lead.journal.write(event)
        except ShardctlError as error:
            pytest.exit(f"shardctl: {error}", ExitCode.INCOMPLETE)

    def _on_early_exit(self, status: int) -> None:
        if test := self._recorder.running:
            self._emit(
                TryResult(test=test, outcome="crashed", message=f"called os._exit({status})")
            )
