"""shardctl in an xdist worker: it keeps the shard's tests, and sends the controller its events."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Generator

import pytest

from ..durations.history import History
from ..scheduler.results.events import Collected, Needs, Walk
from .in_pytest.inprocess import Runner
from .in_pytest.options import Options
from .protocol import Hello, Idle, Importing, Leaving, Reply, encode


class XdistWorker(Runner):
    def __init__(self, config: pytest.Config, options: Options) -> None:
        super().__init__(config, options)
        # Out of the way of plugins that copy or print the worker's input.
        self._channel = vars(config)["workerinput"].pop("shardctl")
        self._fatal: list[str] = vars(config)["workerinput"].pop("shardctl_fatal_files")
        self._pinned = config.option.shardctl

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self.write(Importing(None))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self.importer.has_collected:
            return
        collections = self.importer.describe(session.items)
        collections += [Collected(file=file) for file in self._fatal]
        self.select(session, collections)
        # Undivided: the log then follows the controller's plan, even if this one's differs.
        for collected in collections:
            self.write(collected)
        self.write(Idle([self.importer.ids[item] for item in session.items]))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield  # Registered after the recorder, so this runs once that has its result.
        if self.recorder.poisoned:
            with contextlib.suppress(Exception):
                item.session._setupstate.teardown_exact(None)
            self.write(Leaving(go_on=True))
            os._exit(1)  # xdist replaces a worker only if it dies.
        return result

    def choose(self, walk: Walk) -> Collection[str]:
        self.write(Hello(walk))
        return [file for file in super().choose(walk) if file not in self._fatal]

    def importing(self, file: str) -> None:
        self.write(Importing(file))

    def history(self) -> History:
        return self.options.history if self.options.sharding.count > 1 else History()

    def why_unable(self, needs: Needs) -> str | None:
        if needs.gpus > 1 and self._pinned and self.options.devices:
            return f"needs {needs.gpus} GPUs, and an xdist worker has one: use shardctl run --gpus"
        return super().why_unable(needs)

    def write(self, event: Reply) -> None:
        with contextlib.suppress(OSError):  # The controller has gone, as after Ctrl-C.
            self._channel.send(encode(event))
