"""The pytest plugin of a rank beyond 0."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Generator
from pathlib import Path

import pytest

from ..channel import ChildEnd
from ..protocol import Command, Idle, ProcessSettings, Reply, decode_command, encode
from . import known_plugins
from .coverage_saving import leave_coverage_to_others
from .exit_status import count_empty_part_as_passed
from .snapshot_checks import limit_snapshot_checks
from .worker_session import WorkerSession

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.


class FurtherRank(WorkerSession):
    """Runs each test that rank 0 begins. Only rank 0 reports to plugins and to the log."""

    __name__ = "shardctl-worker"
    takes_locks = False  # Rank 0 holds them.

    def __init__(self, channel: ChildEnd, settings: ProcessSettings) -> None:
        super().__init__()
        self._channel = channel
        assert settings.further_rank is not None
        self._folder = Path(settings.further_rank)

    def send(self, reply: Reply) -> None:
        self._channel.send(encode(reply))

    def receive(self) -> Command | None:
        message = self._channel.receive()
        return None if message is None else decode_command(message)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        """Plugins see the world that rank 0 is in: plain pytest, or an xdist worker."""
        # The supervisor that started this process has written the file into a private folder.
        workerinput = pickle.loads((self._folder / "workerinput").read_bytes())
        if workerinput is not None:
            vars(config).update(workerinput=workerinput, workeroutput={})
        # pytest empties this folder, so it must not be another process's.
        config.option.basetemp = tempfile.mkdtemp(prefix="tmp-", dir=self._folder)
        return (yield)

    @pytest.hookimpl(specname="pytest_sessionstart", trylast=True)
    def pytest_sessionstart_coverage(self) -> None:
        leave_coverage_to_others(self.config)

    def on_tests_chosen(self, session: pytest.Session) -> None:
        limit_snapshot_checks(self.config, "tests", [])
        known_plugins.leave_last_failed_to_others(self.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        count_empty_part_as_passed(session)
        items = self.importer.items
        while not session.shouldstop and (command := self.next_tests()):
            ((test,),) = command.tasks  # A rank gets one task of one test at a time.
            nextitem = None if command.following is None else items[command.following]
            self.config.hook.pytest_runtest_protocol(item=items[test], nextitem=nextitem)
            self.send(Idle())
        return True
