"""What a supervisor hands to xdist's controller, and what the controller tells it."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ...scheduler.results.events import Started
from ..protocol import Done, ProcessSettings
from ..runs.journal import AttemptLogs
from .child import Console, Launch
from .job import Job

_NEEDS_XDIST = "shardctl.workers.in_pytest.needs_xdist"


@dataclass(frozen=True)
class ControllerJob:
    job: Job
    log: AttemptLogs | Started
    """A journal that is not open yet or, in a fleet, the first line that its logs are to have."""
    scratch: Path
    first_id: int = 0
    """Of xdist's ``gw0``, ``gw1`` and so on."""

    def launch(self, console: Console | None) -> Launch:
        path = self.scratch / "controller-job"
        path.write_bytes(pickle.dumps(self))
        job = self.job
        settings = ProcessSettings(
            cwd_first=job.cwd_first, resumes=job.resumes, controller=str(path)
        )
        # xdist gives its workers the controller's arguments, and nothing else of it.
        return Launch(["-p", _NEEDS_XDIST, *job.arguments], self.scratch, settings, console=console)

    @staticmethod
    def load(path: str) -> ControllerJob:
        """The file is in a private folder of the process that started this one."""
        job: ControllerJob = pickle.loads(Path(path).read_bytes())
        return job


class NewLog(Struct, tag_field="event"):
    path: bytes


decode_news = msgspec.json.Decoder(NewLog | Done).decode
