"""One attempt at a run, as it stands in Redis."""

from __future__ import annotations

import platform
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...scheduler.digest import digest
from ...scheduler.engine.batches import Batch
from ...scheduler.engine.tasks import Terms
from . import scripts
from .jobs import BatchQueue
from .link import PREFIX, Link
from .records import Entry, Estimates, Order, Phase, Spec, Standing, decode, encode

_RUNS = f"{PREFIX}runs"
_PAGE = 500


@dataclass(frozen=True)
class Claim:
    """The answer to asking for work: a job, offers to choose from, or nothing."""

    job: str = ""
    data: bytes = b""
    since: int = 0
    """When the job was first taken, if it has been before."""
    lost: int = 0
    """How many workers have died with it."""
    offers: dict[str, Terms] = field(default_factory=dict)


@dataclass
class Change:
    """What a member stores in one step."""

    entries: list[Entry] = field(default_factory=list)
    views: dict[str, Entry] = field(default_factory=dict)
    """By digest. One that is new is stored, and queued to be formed into batches."""
    first: list[Batch] = field(default_factory=list)
    last: list[Batch] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)
    refuse: dict[str, str] = field(default_factory=dict)
    failures: int = 0
    seconds: float = 0.0
    halt: bool = False


class LostClaim(Exception):
    """The machine was presumed dead, or the run is over or gone. What it has to say is dropped."""


class RunState:
    def __init__(self, link: Link, attempt: str) -> None:
        self.link, self.attempt = link, attempt
        self.queue = BatchQueue(link, attempt)
        self._state = state = f"{PREFIX}attempt:{attempt}"
        self._log, self._refusals = f"{state}:log", f"{state}:refusals"
        self._keys = [state, f"{state}:held", self.queue.key, self._log, self._refusals, _RUNS]
        self._scripts: dict[str, Any] = {}

    @cached_property
    def spec(self) -> Spec:
        return decode(self._field("spec"), Spec, "a run")

    def estimates(self) -> Estimates:
        return decode(self._field("estimates"), Estimates, "estimates")

    def order(self) -> Order:
        """With the secrets in its arguments, which Redis keeps only until the attempt is done."""
        arguments = decode(self._field("arguments"), list[str], "pytest's arguments")
        return replace(self.spec.order, arguments=arguments)

    def standing(self) -> Standing:
        def read() -> Any:
            pipeline = self.link.redis.pipeline()
            pipeline.hmget(self._state, "phase", "ended", "ending", "seconds", "views")
            return pipeline.llen(self.queue.key).hgetall(self._refusals).execute()

        fields, queued, refused = self.link.call(read)
        phase: Any = _text(fields[0] or b"gone")
        ended, ending, seconds = float(fields[1] or 0), _text(fields[2]), float(fields[3] or 0)
        refusals = {_text(worker): _text(reason) for worker, reason in refused.items()}
        return Standing(phase, queued, ended, ending, seconds, refusals, int(fields[4] or 0))

    def entries(self, after: str = "0") -> Iterator[tuple[str, Entry]]:
        """The logs' entries with their positions. A position begins with its time in ms."""

        def read() -> Any:
            return self.link.redis.xrange(self._log, f"({after}", "+", _PAGE)

        while page := self.link.call(read):
            for position, fields in page:
                after = position.decode()
                yield after, decode(fields.get(b"entry", b""), Entry, "a log")
            if len(page) < _PAGE:
                return

    def entry_count(self) -> int:
        return int(self.link.call(lambda: self.link.redis.xlen(self._log)))

    def create(self, spec: Spec, estimates: Estimates, before: Sequence[RunState]) -> bool:
        """Start the attempt that follows `before`, unless another has been quicker."""
        earlier = [state.attempt for state in before]
        phase, _ = self.run_script(
            scripts.CREATE,
            encode(replace(spec, order=spec.order.masked())),
            encode(estimates),
            encode(spec.order.arguments),
            key=_index(spec.lead.run),
            part=part_of(spec.lead.suite, spec.lead.lane),
            before=" ".join(earlier),
            after=" ".join([*earlier, self.attempt]),
        )
        return phase == "running"

    def reap(self) -> list[str]:
        """Take their claims from the machines that give no sign of life, and name them."""
        return [_text(member).partition("/")[0] for member in self.run_script(scripts.REAP)[1]]

    def end(self, reason: str) -> None:
        self.run_script(scripts.END, reason=reason)

    def _field(self, name: str) -> bytes:
        data: bytes | None = self.link.call(lambda: self.link.redis.hget(self._state, name))
        if data is None:
            raise self.link.lost_run()
        return data

    def run_script(
        self, source: str, *data: bytes, key: str | None = None, **given: object
    ) -> tuple[Phase, list[bytes]]:
        if source not in self._scripts:
            self._scripts[source] = self.link.redis.register_script(source)
        given = {name: value for name, value in given.items() if value is not None}
        arguments = [encode({**given, "attempt": self.attempt}), *data]
        keys = [*self._keys, key] if key else self._keys
        phase, *rest = self.link.call(lambda: self._scripts[source](keys, arguments))
        return phase.decode(), rest


class Membership:
    """One machine's part in an attempt. It begins with the machine's first change."""

    def __init__(self, state: RunState, machine: str) -> None:
        self.state = state
        self.phase: Phase = "running"
        """As Redis last told it."""
        self._machine = machine
        self._member = f"{machine}/{uuid.uuid4().hex[:8]}"
        self._changes = 0
        self._jobs: set[str] = set()

    @property
    def has_joined(self) -> bool:
        return self._changes > 0

    def reserve_ids(self, folder: Path, count: int) -> int:
        """The first of this many xdist worker ids that no other job in this folder has."""
        place = digest(platform.node(), ascii(folder))
        reply = self._run(scripts.RESERVE_IDS, machine=self._machine, folder=place, ids=count)
        return int(reply[0]) if reply else 0

    def claim(self, *, wanted: str | None = None, picky: bool = False, leave: int = 0) -> Claim:
        """Take the next job, unless only `leave` are queued.

        If it has terms, or with `picky`, get offers to choose from instead.
        """
        known = sorted(self._jobs)
        match self._run(scripts.CLAIM, wanted=wanted, picky=picky, leave=leave, known=known):
            case [b"job", job, data, since, lost]:
                self._jobs.add(_text(job))
                return Claim(_text(job), data, int(since), int(lost))
            case [b"offers", *pairs]:
                terms = (decode(each, Terms, "a job") for each in pairs[1::2])
                return Claim(offers=dict(zip(map(_text, pairs[::2]), terms, strict=True)))
            case [b"lost"]:
                raise LostClaim
        return Claim()

    def apply(self, change: Change) -> None:
        queue = self.state.queue
        planning = queue.store([Batch(view=entry.writer) for entry in change.views.values()])
        lost = self._run(
            scripts.APPLY,
            *map(encode, [*change.entries, *change.views.values()]),
            count=self._changes,
            views=[
                {"digest": d, "job": job} for d, job in zip(change.views, planning, strict=True)
            ],
            first=queue.store(change.first),
            last=queue.store(change.last),
            finished=change.finished,
            refuse=change.refuse,
            failures=change.failures,
            maxfail=self.state.spec.maxfail,
            seconds=round(change.seconds, 3),
            halt=change.halt,
        )
        if lost or self.phase == "gone":
            raise LostClaim
        self._changes += 1
        self._jobs.difference_update(change.finished)

    def has_orphan(self) -> bool:
        """Whether a job that has lost its worker is waiting, and anyone could take it."""
        return bool(self._run(scripts.ORPHAN))

    def leave(self, refusals: dict[str, str]) -> None:
        """The jobs that it still holds go back to the head of the queue."""
        self._run(scripts.LEAVE, refuse=refusals)

    def _run(self, source: str, *data: bytes, **given: Any) -> list[bytes]:
        self.phase, reply = self.state.run_script(source, *data, member=self._member, **given)
        return reply


def part_of(suite: str, lane: str | None) -> str:
    """What tells apart the runs that share an id."""
    return f"{lane or ''}:{suite}"


def attempts_of(link: Link, run_id: str) -> dict[str, list[RunState]]:
    """For each suite and lane of a run, its attempts, oldest first."""
    parts = link.call(lambda: link.redis.hgetall(_index(run_id)))
    return {
        _text(part): [RunState(link, attempt) for attempt in _text(attempts).split()]
        for part, attempts in sorted(parts.items())
    }


def open_attempts(link: Link) -> list[str]:
    return sorted(map(_text, link.call(lambda: link.redis.smembers(_RUNS))))


def latest_attempts(link: Link) -> list[RunState]:
    """The latest attempt of every run that Redis still has."""
    keys = link.call(lambda: set(link.redis.scan_iter(f"{PREFIX}run:*", 1000)))

    def read() -> Any:
        pipeline = link.redis.pipeline()
        for key in keys:
            pipeline.hvals(key)
        return pipeline.execute()

    chains = (_text(attempts).split() for parts in link.call(read) for attempts in parts)
    return [RunState(link, chain[-1]) for chain in chains if chain]


def _index(run_id: str) -> str:
    return f"{PREFIX}run:{digest(run_id)}"


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
