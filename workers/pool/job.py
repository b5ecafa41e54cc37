"""What a supervised run is asked to do, and how each of its processes is started."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.engine.tasks import Isolate
from ...scheduler.planning.share import Sharding
from ..gpu.devices import pinned_to
from ..protocol import Settings
from ..system import thread_limits
from .worker import Launch


@dataclass(frozen=True)
class Job:
    arguments: Sequence[str] = ()
    """For pytest."""
    sharding: Sharding = field(default_factory=Sharding)
    workers: int = 1
    devices: Sequence[Device] = ()
    pin: bool = False
    """Deal the devices out to the workers. Otherwise each sees all, and uses the first."""
    profile: str | None = None
    """Record under this name instead of each device's."""
    retries: int = 0
    timeout: float | None = None
    isolate: Isolate | None = None
    recycle_after: int | None = None
    quarantined: Callable[[str], bool] | None = None
    done: Collection[str] = ()
    """Tests that an earlier attempt has answered."""
    resumes: str | None = None
    """The selection of that attempt."""
    replay: Sequence[str] | None = None
    """Run just these tests, in this order."""
    replay_files: Sequence[str] = ()
    console: Literal["stdout", "stderr"] | None = None
    """Show pytest's own output there. Only for one worker."""
    adopt_xdist: bool = False
    """Start again with as many workers as an ``-n`` in pytest's options asks for."""
    cwd_first: bool = False

    def home_of(self, number: int) -> Device | None:
        return self.devices[number % len(self.devices) if self.pin else 0] if self.devices else None


class Launcher:
    """Keeps a job's processes out of each other's way."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self.started = 0
        self._job, self._scratch = job, scratch

    def launch(self, number: int, devices: Sequence[Device]) -> Launch:
        job, scratch = self._job, self._scratch
        self.started += 1
        name = f"w{number + 1}-{self.started}"
        env = {
            **thread_limits(job.workers),
            **(pinned_to(devices) if job.pin else {}),
            "SHARDCTL_WORKER_ID": str(number + 1),
            "SHARDCTL_WORKER_COUNT": str(job.workers),
        }
        settings = Settings(cwd_first=job.cwd_first, junit=job.console is not None)
        # pytest has one exit code for too little coverage and for a failure that is forgiven.
        if job.console is None or job.quarantined:
            settings.coverage_file = str(scratch / f"coverage-{name}")
        else:
            settings.coverage_append = self.started > 1 or job.resumes is not None
        if job.workers > 1:
            settings.place = number, job.workers, scratch.name
            settings.temp = str(scratch / name)
            temp = scratch / f"tmp{number + 1}"
            temp.mkdir(exist_ok=True)
            env["TMPDIR"] = str(temp)
            env["PYTEST_XDIST_WORKER"] = f"gw{number}"
            env["PYTEST_XDIST_WORKER_COUNT"] = str(job.workers)
        return Launch(job.arguments, scratch, env, settings, job.console, job.timeout)

    def coverage_launch(self) -> Launch | None:
        """A process that reports on the coverage data of all others, if they left any."""
        parts = sorted(map(os.fspath, self._scratch.glob("coverage-*")))
        settings = Settings(coverage_parts=parts, junit=False, cwd_first=self._job.cwd_first)
        settings.coverage_append = self._job.resumes is not None
        return Launch(self._job.arguments, self._scratch, settings=settings) if parts else None
