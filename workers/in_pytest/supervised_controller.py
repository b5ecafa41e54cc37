"""The pytest plugin of the controller that ``shardctl run`` or ``shardctl worker`` has started."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import pytest

from ...scheduler.results.events import Started
from ..channel import ChildEnd
from ..pool.control import ControllerJob, NewLog
from ..protocol import Done, encode
from .controller import Controller, say
from .exit_status import ExitWatch
from .launcher import Launcher


class SupervisedController:
    __name__ = "shardctl-worker"

    def __init__(self, channel: ChildEnd, job_file: str) -> None:
        self._channel, self._given = channel, ControllerJob.load(job_file)
        self.exit = ExitWatch()

    @property
    def workers(self) -> int:
        return self._given.job.machine.workers

    def done(self, status: int) -> Done:
        return Done(status, self.exit.problem(status), self.exit.halted)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        given = self._given
        config.pluginmanager.register(self.exit, "shardctl-exit")
        launcher = Launcher(
            config,
            lambda workers: replace(given.job.machine, workers=workers),
            given.scratch,
            first_id=given.first_id,
            own_temp_folders=self.workers > 1,
        )
        controller: Controller
        if isinstance(given.log, Started):
            from .fleet_controller import FleetController

            controller = FleetController(config, given.job, launcher, self._channel, given.log)
        else:
            given.log.on_new_log = self._tell_of_log
            controller = Controller(config, given.job, launcher, given.log, say)
        config.pluginmanager.register(controller, "shardctl-controller")

    def _tell_of_log(self, path: Path) -> None:
        self._channel.send(encode(NewLog(os.fsencode(path))))
