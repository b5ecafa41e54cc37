"""A supervised process that is plain pytest. pytest's own loop, or a plugin's, runs its tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pytest

from ...durations.files import cannot_write
from ...scheduler.results.events import Collected
from ..channel import ChildEnd
from ..protocol import (
    Answer,
    Command,
    Done,
    Finishing,
    ProcessSettings,
    Reply,
    decode_command,
    encode,
)
from . import compat, known_plugins
from .coverage_gate import CoverageHandover
from .relay import ReportReplayer, ReportWriter
from .server import WorkerSession, count_empty_part_as_passed

if TYPE_CHECKING:
    from ..forking.template import TemplateParent


def use_own_temporary_folder(config: pytest.Config, settings: ProcessSettings) -> None:
    """pytest would empty the ``--basetemp`` that the run's earlier processes have used."""
    if settings.continues and (given := config.option.basetemp):
        os.makedirs(given, exist_ok=True)
        own = os.path.join(given, f"process-{settings.continues + 1}")
        compat.move_temporary_folders(config, own)


class LoneServer(WorkerSession):
    __name__ = "shardctl-worker"

    def __init__(self, channel: ChildEnd, settings: ProcessSettings) -> None:
        super().__init__()
        self._channel, self._settings = channel, settings
        self.explains = settings.explains
        self._writer: ReportWriter | None = None
        self._earlier: list[str] = []
        self._left_reports = False
        self._origin: TemplateParent | None = None
        if settings.template_link is not None:
            from ..forking import template  # Most runs need none.

            os.set_inheritable(settings.template_link, False)
            self._origin = template.TemplateParent()

    def send(self, reply: Reply) -> None:
        self._channel.send(encode(reply))

    def receive(self) -> Command | None:
        message = self._channel.receive()
        return None if message is None else decode_command(message)

    def done(self, status: int) -> Done:
        done = super().done(status)
        done.left_reports = self._left_reports
        return done

    def collected(self, session: pytest.Session, collections: list[Collected]) -> list[Collected]:
        if self._origin is None or self._settings.template_link is None:
            return collections
        self._origin.watch.stop()
        capture_files, _ = compat.capture_descriptors(self.config)
        descriptors = self._origin.leave_template(
            self._settings.template_link,
            obstacle=known_plugins.obstacle_to_forks(self.config),
            private=[self._channel.descriptor],
            scratch_files=capture_files,
            own_threads=1,
        )
        if descriptors is None:
            return collections
        self._channel.connect(*descriptors)
        self._settings = msgspec.json.decode(self._channel.receive() or b"{}", type=ProcessSettings)
        use_own_temporary_folder(self.config, self._settings)
        self._reports.connect(self._reports.descriptor)  # It stays silent in any other fork.
        self._read_earlier()
        return self.begin_as_copy(session, collections)

    def chosen(self, session: pytest.Session) -> None:
        command = self.next_tests()
        tests = [test for task in command.tasks for test in task] if command else []
        if self._settings.continues:
            # Earlier processes' tests are replayed, and were not deselected.
            session.items[:] = [self.importer.items[test] for test in tests]
        if self._settings.continues or len(tests) < len(self.importer.order):
            known_plugins.limit_snapshot_checks(self.config, "tests", [])
        self.importer.keep_only(session, tests)

    @pytest.hookimpl(specname="pytest_configure", trylast=True)
    def pytest_configure_reports(self, config: pytest.Config) -> None:
        self._replay = ReportReplayer(config)
        config.pluginmanager.register(self._replay, "shardctl-replay")
        if self._settings.leaves_gates_to_merge:
            config.pluginmanager.register(CoverageHandover(config, self.emit))
        if self._settings.coverage is not None:
            from .fleet_coverage import CoverageReceiver

            config.pluginmanager.register(CoverageReceiver(config, Path(self._settings.coverage)))
        if self._settings.reports is not None:
            self._reports = ChildEnd(
                os.open(self._settings.reports, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            )
            self._read_earlier()
            self._writer = ReportWriter(config, self._keep_report)
            config.pluginmanager.register(self._writer, "shardctl-reports")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._replay_earlier(session)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        try:
            result = yield
        except session.Interrupted:
            if not self.exit.needs_new_process:
                raise
            result = True  # The run goes on in another process.
        self.send(Finishing())
        answer = self.answer(Answer)
        if isinstance(answer, Answer) and answer.more_follows:
            self._left_reports = True
            known_plugins.leave_gates_to_next_process(self.config)
        if self.keep.part != "all":
            count_empty_part_as_passed(session)
        return result

    def _read_earlier(self) -> None:
        self._earlier = Path(str(self._settings.reports)).read_text(encoding="utf-8").splitlines()

    def _keep_report(self, line: str) -> None:
        try:
            self._reports.send(line.encode())
        except OSError as error:  # As on a full disk. The run is then incomplete, not failed.
            refusal = cannot_write(Path(str(self._settings.reports)), error)
            pytest.exit(f"shardctl: {refusal.message}")

    def _replay_earlier(self, session: pytest.Session) -> None:
        if self._writer is None or not self._earlier:
            return
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.recorder.not_listening())
            if not self._settings.shows_replay:
                stack.enter_context(compat.terminal_muted(self.config))
            self._writer.listening = False
            self._replay.replay(session, self._earlier)
            self._writer.listening, self._earlier = True, []
