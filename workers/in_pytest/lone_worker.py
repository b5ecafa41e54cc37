"""A supervised process that is plain pytest. pytest's own loop, or a plugin's, runs its tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pytest

from ...durations.writing import cannot_write
from ...scheduler.results.events import Collected
from ..channel import ChildEnd
from ..protocol import (
    Answer,
    Command,
    Finishing,
    ProcessSettings,
    Reply,
    SessionDone,
    decode_command,
    encode,
)
from . import compat, known_plugins
from .coverage_gate import CoverageHandover
from .exit_status import count_empty_part_as_passed
from .forking_plugins import obstacle_to_forks
from .relay import ReportReplayer, ReportWriter, node_ids_in
from .snapshot_checks import limit_snapshot_checks
from .worker_session import WorkerSession

if TYPE_CHECKING:
    from ..forking.template import TemplateParent


def use_own_temporary_folder(config: pytest.Config, settings: ProcessSettings) -> None:
    """Move into a subfolder of ``--basetemp``, or pytest would empty the earlier processes'."""
    given = config.option.basetemp
    if settings.continues and given:
        os.makedirs(given, exist_ok=True)
        own = os.path.join(given, f"process-{settings.continues + 1}")
        compat.move_temporary_folders(config, own)


class LoneWorkerSession(WorkerSession):
    """Runs one batch in pytest's own loop, after replaying the earlier processes' reports."""

    __name__ = "shardctl-worker"

    def __init__(self, channel: ChildEnd, settings: ProcessSettings) -> None:
        super().__init__()
        self._channel = channel
        self._settings = settings
        self.explains = settings.explains
        self._writer: ReportWriter | None = None
        self._earlier_reports: list[str] = []
        self._left_reports = False
        self._template_parent: TemplateParent | None = None
        if settings.template_link is not None:
            from ..forking import template  # Most runs need none.

            os.set_inheritable(settings.template_link, False)
            self._template_parent = template.TemplateParent()

    def send(self, reply: Reply) -> None:
        self._channel.send(encode(reply))

    def receive(self) -> Command | None:
        message = self._channel.receive()
        return None if message is None else decode_command(message)

    def done(self, status: int) -> SessionDone:
        done = super().done(status)
        done.left_reports = self._left_reports
        return done

    def on_collected(
        self, session: pytest.Session, collections: list[Collected]
    ) -> list[Collected]:
        """Leave a template, if one is wanted. Each of its copies returns from here too."""
        if self._template_parent is None or self._settings.template_link is None:
            return collections
        self._template_parent.watch.stop()
        capture_files, _ = compat.capture_descriptors(self.config)
        descriptors = self._template_parent.leave_template(
            self._settings.template_link,
            obstacle=obstacle_to_forks(self.config),
            private=[self._channel.descriptor],
            scratch_files=capture_files,
            own_threads=1,
        )
        if descriptors is None:
            return collections
        # From here on, this process is a copy.
        self._channel.connect(*descriptors)
        message = self._channel.receive() or b"{}"
        self._settings = msgspec.json.decode(message, type=ProcessSettings)
        use_own_temporary_folder(self.config, self._settings)
        # Or it would stay silent in a fork.
        self._report_file.connect(self._report_file.descriptor)
        self._read_earlier_reports()
        return self.begin_as_copy(session, collections)

    def replayed_node_ids(self) -> set[str]:
        return node_ids_in(self._earlier_reports)

    def on_tests_chosen(self, session: pytest.Session) -> None:
        command = self.next_tests()
        tests = command.tests if command else []
        if self._settings.continues:
            # Earlier processes' tests are replayed, and were not deselected.
            session.items[:] = [self.importer.items[test] for test in tests]
        if self._settings.continues or len(tests) < len(self.importer.order):
            limit_snapshot_checks(self.config, "tests", [])
        self.importer.keep_only(session, tests)

    @pytest.hookimpl(specname="pytest_configure", trylast=True)
    def pytest_configure_reports(self, config: pytest.Config) -> None:
        self._replayer = ReportReplayer(config)
        config.pluginmanager.register(self._replayer, "shardctl-replay")
        if self._settings.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, self.emit))
        if self._settings.coverage is not None:
            from .fleet_coverage import CoverageReceiver

            config.pluginmanager.register(CoverageReceiver(config, Path(self._settings.coverage)))
        if self._settings.reports is not None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._report_file = ChildEnd(os.open(self._settings.reports, flags))
            self._read_earlier_reports()
            self._writer = ReportWriter(config, self._write_report)
            config.pluginmanager.register(self._writer, "shardctl-reports")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._replay_earlier_reports(session)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        try:
            result = yield
        except session.Interrupted:
            if not self.exit.needs_new_process:
                raise
            result = True  # The run goes on in another process.
        self.send(Finishing())
        answer = self.wait_for(Answer)
        if answer is not None and answer.more_follows:
            self._left_reports = True
            known_plugins.leave_gates_to_next_process(self.config)
        if self.keep.part != "all":
            count_empty_part_as_passed(session)
        return result

    def _read_earlier_reports(self) -> None:
        path = Path(str(self._settings.reports))
        self._earlier_reports = path.read_text(encoding="utf-8").splitlines()

    def _write_report(self, line: str) -> None:
        try:
            self._report_file.send(line.encode())
        except OSError as error:  # As on a full disk. The run is then incomplete, not failed.
            refusal = cannot_write(Path(str(self._settings.reports)), error)
            pytest.exit(f"shardctl: {refusal.message}")

    def _replay_earlier_reports(self, session: pytest.Session) -> None:
        if self._writer is None or not self._earlier_reports:
            return
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.recorder.not_listening())
            if not self._settings.shows_replay:
                stack.enter_context(compat.terminal_muted(self.config))
            stack.enter_context(self._writer.not_listening())
            self._replayer.replay(session, self._earlier_reports)
            self._earlier_reports = []
