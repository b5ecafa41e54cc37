"""The pytest plugin of the controller that ``shardctl run`` or ``shardctl worker`` has started."""

from __future__ import annotations

import os
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from ...scheduler.results.events import Started
from ..channel import ChildEnd
from ..pool.controller_job import ControllerJob, NewLog
from ..pool.pool import debug_log
from ..protocol import SessionDone, encode
from .controller import Controller, say
from .early_templates import EarlyTemplates
from .exit_status import ExitWatch
from .heap import freeze_for_good
from .launcher import Launcher
from .process_sources import ProcessSources


class SupervisedController:
    """Leaves the early templates, and then sets up the `Controller` for the supervisor's job."""

    __name__ = "shardctl-worker"

    def __init__(self, channel: ChildEnd, job_file: str) -> None:
        self._channel = channel
        self._controller_job = ControllerJob.load(job_file)
        self.exit = ExitWatch()
        self._early_templates = EarlyTemplates(self.workers, private=[channel.descriptor])

    @property
    def workers(self) -> int:
        return self._controller_job.job.machine.workers

    def done(self, status: int) -> SessionDone:
        return SessionDone(status, self.exit.problem(status), self.exit.halted)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Generator[None, pytest.Config, pytest.Config]:
        config = yield
        self._early_templates.after_conftests(config)
        freeze_for_good(config)
        return config

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        controller_job = self._controller_job
        config.pluginmanager.register(self.exit, "shardctl-exit")
        debug = debug_log(controller_job.job, say)
        sources = ProcessSources(
            config, controller_job.scratch, debug, self._early_templates.templates
        )
        launcher = Launcher(
            config,
            lambda workers: replace(controller_job.job.machine, workers=workers),
            controller_job.scratch,
            sources,
            first_id=controller_job.first_id,
            own_temp_folders=self.workers > 1,
        )
        controller: Controller
        if isinstance(controller_job.log, Started):
            from .fleet_controller import FleetController

            controller = FleetController(
                config, controller_job.job, launcher, self._channel, controller_job.log
            )
        else:
            controller_job.log.on_new_log = self._report_new_log
            controller = Controller(config, controller_job.job, launcher, controller_job.log, say)
        config.pluginmanager.register(controller, "shardctl-controller")

    def _report_new_log(self, path: Path) -> None:
        self._channel.send(encode(NewLog(os.fsencode(path))))
