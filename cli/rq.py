"""The class for ``rq worker -w shardctl.cli.rq.Worker``."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rq.defaults import RQ_KEY_PREFIX

from ..durations.errors import ShardctlError
from ..durations.project import project_root
from ..durations.settings.lookup import CommandSettings, bad_setting
from ..workers.fleet.host import HostOptions, WorkerHost
from ..workers.fleet.lease import DEFAULT_LEASE, LEASE_HINT, is_lease
from ..workers.fleet.link import RedisLink
from ..workers.fleet.on_rq import KEY_PREFIX
from ..workers.fleet.on_rq.worker import RqWorker
from ..workers.fleet.standing_worker import serve_runs
from ..workers.pool.machines import machine_for
from .output.terminal import fail, note, warn

__all__ = ["Worker"]


class Worker(RqWorker):
    """``shardctl worker`` under RQ's own command. Its options come from the settings."""

    def work(self, burst: bool = False, *_: Any, **options: Any) -> bool:
        try:
            _check_rq_options(options.get("max_jobs"))
            most_idle = 0 if burst else options.get("max_idle_time")
            serve_runs(self._make_host(), most_idle=most_idle, first=self)
        except ShardctlError as error:
            fail(error.message, error.hint, error.exit_code)
        return bool(self.successful_job_count)

    def _make_host(self) -> WorkerHost:
        # These URLs may hold a password, and pytest's processes may print their environment.
        for name in ("RQ_REDIS_URL", "SHARDCTL_REDIS"):
            os.environ.pop(name, None)
        root = project_root()
        settings = CommandSettings(root, "worker")
        machine = machine_for(
            settings.text("jobs"),
            settings.text("gpus"),
            settings.count("workers-per-gpu") or None,
            settings.text("profile"),
            warn=warn,
        )
        machine = replace(machine, memory=settings.size("memory"))
        allow_setting = settings.find("allow", is_path=True, multiple=True)
        allowed_paths = allow_setting.value if allow_setting else []
        options = HostOptions(
            lease=_lease(settings),
            debug=settings.switch("debug"),
            allowed=[Path(path) for path in allowed_paths],
        )
        return WorkerHost(RedisLink(self.connection, warn=warn), machine, root, note, options)


def _check_rq_options(max_jobs: int | None) -> None:
    if RQ_KEY_PREFIX != KEY_PREFIX:
        raise ShardctlError(
            f"RQ keeps its keys under {RQ_KEY_PREFIX}, and shardctl's runs are under {KEY_PREFIX}",
            hint=f"start rq with RQ_KEY_PREFIX={KEY_PREFIX} in its environment",
        )
    if max_jobs is not None:
        raise ShardctlError(
            "--max-jobs would end the worker in the middle of a run",
            hint="use --burst or --max-idle-time; each run gets fresh pytest processes in any case",
        )


def _lease(settings: CommandSettings) -> float:
    setting = settings.find("lease")
    seconds = settings.seconds("lease")
    if setting is None or seconds is None:
        return DEFAULT_LEASE
    if not is_lease(seconds):
        raise bad_setting(setting, LEASE_HINT)
    return seconds
