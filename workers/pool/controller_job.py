"""What a supervisor hands to xdist's controller, and what the controller tells it."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ...scheduler.results.events import Started
from ..protocol import ProcessSettings, SessionDone
from ..runs.attempt_logs import AttemptLogs
from .child import Console, Launch
from .job import Job


@dataclass(frozen=True)
class ControllerJob:
    """All that xdist's controller needs to run a job. It gets this as a pickled file."""

    job: Job
    log: AttemptLogs | Started
    """Logs that are not open yet or, in a fleet, the first line that the logs are to have."""
    scratch: Path
    first_id: int = 0
    """The number of the first worker among xdist's ``gw0``, ``gw1`` and so on."""

    def launch(self, console: Console | None) -> Launch:
        """Write the file, and return how to start a controller that reads it."""
        path = self.scratch / "controller-job"
        path.write_bytes(pickle.dumps(self))
        job = self.job
        settings = ProcessSettings(
            cwd_first=job.cwd_first, resumes=job.resumes, controller=str(path)
        )
        return Launch(list(job.arguments), self.scratch, settings, console=console)

    @staticmethod
    def load(path: str) -> ControllerJob:
        """Unpickling is safe: the file is in a private folder of the parent process."""
        job: ControllerJob = pickle.loads(Path(path).read_bytes())
        return job


class NewLog(Struct, tag_field="event"):
    """The controller has begun a log, which the supervisor takes over at the end."""

    path: bytes


decode_controller_message = msgspec.json.Decoder(NewLog | SessionDone).decode
