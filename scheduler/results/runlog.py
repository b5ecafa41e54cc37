"""Writing and reading one run log: append-only JSON Lines, one event a line."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from ...durations.errors import ShardctlError
from ...durations.files import read_utf8
from ...durations.jsonio import Header, decode_versioned
from ...durations.project import FOLDER, make_folder
from ...durations.secrets import Secrets
from ...durations.writing import cannot_write
from ..digest import digest
from .events import FORMAT, VERSION, Event, Finished, Started
from .masking import has_free_text, mask_event

E = TypeVar("E", bound=Event)

encode_event = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder(Event).decode


def runs_folder(root: Path, logs: Path | None = None) -> Path:
    """The folder of all runs' logs. `logs` is what ``--logs`` or ``SHARDCTL_LOGS`` names."""
    return logs or root / FOLDER / "runs"


@contextlib.contextmanager
def offering_another_folder() -> Iterator[None]:
    """Add ``--logs`` to the hint of an error that is raised while logs are written."""
    try:
        yield
    except ShardctlError as error:
        error.hint = f"{error.hint}, or name another folder with --logs or SHARDCTL_LOGS"
        raise


def run_folder(runs: Path, run_id: str) -> Path:
    """A run's folder. An id may be any text, so only a harmless one is used as it is."""
    name = re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", run_id)[:80]
    if name != run_id:
        # The digest keeps apart two ids that differ only in what was replaced or cut.
        name += f"-{digest(run_id)[:8]}"
    return runs / name


class LogWriter:
    """Appends to a log, unbuffered, so that what a killed process had recorded is on disk."""

    def __init__(self, log: Log) -> None:
        """Add to a log that exists."""
        self.log = log
        self.path = log.path
        self._stream: io.FileIO | None = None

    @classmethod
    def begin(cls, runs: Path, started: Started) -> LogWriter:
        """Create a log with its first line."""
        worker = "" if started.worker is None else "-worker-" + re.sub(r"\W", "_", started.worker)
        name = f"shard-{started.shard}{worker}-{started.writer}.jsonl"
        writer = cls(Log(run_folder(runs, started.run) / name, started))
        make_folder(writer.path.parent)
        writer._append(started)
        return writer

    def write(self, event: Event) -> None:
        if has_free_text(event):
            mask_event(event, Secrets.of_process())
        self._append(event)
        self.log.events.append(event)

    def close(self) -> None:
        """Give the descriptor back. A further event opens the file again."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _append(self, event: Event) -> None:
        line = encode_event(event) + b"\n"
        try:
            if self._stream is None:
                self._stream = self.path.open("ab", buffering=0)
            while line:  # An unbuffered write may take only a part.
                line = line[self._stream.write(line) :]
        except OSError as error:
            raise cannot_write(self.path, error) from error


@dataclass
class Log:
    """One log file in memory."""

    path: Path
    started: Started
    events: list[Event] = field(default_factory=list)
    """Everything after the first line. A sample's identity is its writer and its index here."""
    damage: str | None = None
    """Why the rest of the file could not be read."""

    def all(self, kind: type[E]) -> Iterator[E]:
        return (event for event in self.events if isinstance(event, kind))

    @property
    def finished(self) -> Finished | None:
        return next(self.all(Finished), None)


def events_in(logs: Iterable[Log], kind: type[E]) -> Iterator[E]:
    """The events of one kind, log by log."""
    for log in logs:
        yield from log.all(kind)


def read_started(path: Path) -> Started | None:
    """A log's first line; None if the file is no run log, or was cut off before its end."""
    try:
        with path.open("rb") as stream:
            line = stream.readline(1 << 24)
    except OSError:
        line = b""
    if not line.startswith(b'{"'):  # Packed or re-encoded on its way here, or unreadable.
        line = read_utf8(path).partition(b"\n")[0]
    return _decode_started(line, path)


def read_log(path: Path) -> Log:
    """A log, up to its first damaged line."""
    lines = io.BytesIO(read_utf8(path))
    started = _decode_started(lines.readline(), path)
    if started is None:
        raise ShardctlError(
            f"{path}: is not a shardctl run log",
            hint=f"give a .jsonl file from {FOLDER}/runs/<run id>/",
        )
    log = Log(path, started)
    for number, line in enumerate(lines, 2):
        if line.isspace():
            continue
        try:
            log.events.append(decode_event(line))
        except (ValueError, RecursionError):
            state = "damaged" if line.endswith(b"\n") else "cut off"
            log.damage = f"line {number} is {state}"
            break
    if started.version == 1:  # Format 1 was written unmasked, and reports are made from it.
        secrets = Secrets.of_process(started.arguments)
        for event in (started, *log.events):
            mask_event(event, secrets)
    return log


def _decode_started(line: bytes, path: Path) -> Started | None:
    try:
        if msgspec.json.decode(line, type=Header).format != FORMAT:
            return None
    except (ValueError, RecursionError):
        return None
    # Passing over a log that says it is one could let an earlier attempt stand for a failed one.
    remedy = "restore a good copy, or delete it and run its shard again"
    return decode_versioned(line, path, Started, name=FORMAT, version=VERSION, remedy=remedy)
