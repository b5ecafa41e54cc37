"""One attempt at a run, as it stands in Redis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...scheduler.digest import digest
from ...scheduler.engine.batches import Batch, Terms
from . import scripts
from .jobs import BatchJob, BatchQueue
from .link import PREFIX, Link
from .records import Entry, Estimates, Phase, Spec, Standing, decode, encode

_RUNS = f"{PREFIX}runs"
_PAGE = 500


@dataclass(frozen=True)
class Claim:
    """The answer to asking for work. Besides the phase, at most one kind of thing is set."""

    phase: Phase
    job: str = ""
    data: bytes = b""
    since: int = 0
    """When the job was first taken, if it has been before."""
    lost: int = 0
    """How many workers have died with it."""
    offers: dict[str, Terms] = field(default_factory=dict)
    refusal: str | None = None


@dataclass
class Sequel:
    """What the end of a job brings about."""

    first: list[Batch] = field(default_factory=list)
    last: list[Batch] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    refuse: dict[str, str] = field(default_factory=dict)
    failures: int = 0
    seconds: float = 0.0
    halt: bool = False


class Ledger:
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

    def standing(self) -> Standing:
        def read() -> Any:
            pipeline = self.link.redis.pipeline()
            pipeline.hmget(self._state, "phase", "ended", "ending", "seconds")
            return pipeline.llen(self.queue.key).hgetall(self._refusals).execute()

        fields, queued, refused = self.link.call(read)
        phase: Any = _text(fields[0] or b"gone")
        ended, ending, seconds = float(fields[1] or 0), _text(fields[2]), float(fields[3] or 0)
        refusals = {_text(seat): _text(reason) for seat, reason in refused.items()}
        return Standing(phase, queued, ended, ending, seconds, refusals)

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

    def has_job(self, job: str) -> bool:
        return bool(self.link.call(lambda: self.link.redis.exists(BatchJob.key_for(job))))

    def has_orphan(self) -> bool:
        """Whether a job that has lost its worker is waiting, and anyone could take it."""
        return bool(self._run(scripts.ORPHAN)[1])

    def create(
        self, spec: Spec, estimates: Estimates, surveys: Sequence[Batch], before: Sequence[Ledger]
    ) -> bool:
        """Start the attempt that follows `before`, unless another has been quicker."""
        planning, *jobs = self.queue.store([Batch(), *surveys])
        earlier = [ledger.attempt for ledger in before]
        phase, _ = self._run(
            scripts.CREATE,
            encode(spec),
            encode(estimates),
            key=_index(spec.lead.run),
            part=part_of(spec.lead.suite, spec.lead.lane),
            before=" ".join(earlier),
            after=" ".join([*earlier, self.attempt]),
            planning=planning,
            jobs=jobs,
        )
        return phase == "running"

    def claim(self, seat: str, *, wanted: str | None = None, picky: bool = False) -> Claim:
        """Take the next job. If it has terms, or with `picky`, get offers to choose from."""
        phase, reply = self._run(scripts.CLAIM, seat=seat, wanted=wanted, picky=picky)
        match reply:
            case [b"job", job, data, since, lost]:
                return Claim(phase, _text(job), data, int(since), int(lost))
            case [b"offers", *pairs]:
                terms = (decode(each, Terms, "a job") for each in pairs[1::2])
                return Claim(phase, offers=dict(zip(map(_text, pairs[::2]), terms, strict=True)))
            case [b"refused", reason]:
                return Claim(phase, refusal=_text(reason))
        return Claim(phase)

    def append(self, seat: str, job: str, entry: Entry | None, count: int = 0) -> Phase | None:
        """Add to a log that has `count` entries. None if the worker has lost its claim."""
        data = [encode(entry)] if entry else []
        writer = entry.writer if entry else ""
        phase, lost = self._run(
            scripts.APPEND, *data, seat=seat, job=job, writer=writer, count=count
        )
        return None if lost or phase == "gone" else phase

    def finish(self, seat: str, job: str, sequel: Sequel) -> list[str] | None:
        """The ids of the jobs that go first now. None if the worker has lost its claim."""
        first = self.queue.store(sequel.first)
        _, lost = self._run(
            scripts.FINISH,
            *map(encode, sequel.entries),
            seat=seat,
            job=job,
            first=first,
            last=self.queue.store(sequel.last),
            refuse=sequel.refuse,
            failures=sequel.failures,
            maxfail=self.spec.maxfail,
            seconds=sequel.seconds,
            halt=sequel.halt,
        )
        return None if lost else first

    def leave(self, seat: str, refusal: str | None = None) -> None:
        """A job that the worker still holds goes back to the head of the queue."""
        self._run(scripts.LEAVE, seat=seat, reason=refusal)

    def reap(self) -> list[str]:
        """Take their claims from the workers that give no sign of life, and name them."""
        return [_text(seat) for seat in self._run(scripts.REAP)[1]]

    def adopt(self, function: str, job: str) -> bool:
        """Whether this job is the one to run all of a function whose ids keep changing."""
        return self._run(scripts.ADOPT, name=function, job=job)[1] == [job.encode()]

    def end(self, reason: str) -> None:
        self._run(scripts.END, reason=reason)

    def _field(self, name: str) -> bytes:
        data: bytes | None = self.link.call(lambda: self.link.redis.hget(self._state, name))
        if data is None:
            raise self.link.lost_run()
        return data

    def _run(
        self, source: str, *data: bytes, key: str | None = None, **given: object
    ) -> tuple[Phase, list[bytes]]:
        if source not in self._scripts:
            self._scripts[source] = self.link.redis.register_script(source)
        given = {name: value for name, value in given.items() if value is not None}
        arguments = [encode({**given, "attempt": self.attempt}), *data]
        keys = [*self._keys, key] if key else self._keys
        phase, *rest = self.link.call(lambda: self._scripts[source](keys, arguments))
        return phase.decode(), rest


def part_of(suite: str, lane: str | None) -> str:
    """What tells apart the runs that share an id."""
    return f"{lane or ''}:{suite}"


def attempts_of(link: Link, run_id: str) -> dict[str, list[Ledger]]:
    """For each suite and lane of a run, its attempts, oldest first."""
    parts = link.call(lambda: link.redis.hgetall(_index(run_id)))
    return {
        _text(part): [Ledger(link, attempt) for attempt in _text(attempts).split()]
        for part, attempts in sorted(parts.items())
    }


def open_attempts(link: Link) -> list[str]:
    return sorted(map(_text, link.call(lambda: link.redis.smembers(_RUNS))))


def latest_attempts(link: Link) -> list[Ledger]:
    """The latest attempt of every run that Redis still has."""
    keys = link.call(lambda: set(link.redis.scan_iter(f"{PREFIX}run:*", 1000)))

    def read() -> Any:
        pipeline = link.redis.pipeline()
        for key in keys:
            pipeline.hvals(key)
        return pipeline.execute()

    chains = (_text(attempts).split() for parts in link.call(read) for attempts in parts)
    return [Ledger(link, chain[-1]) for chain in chains if chain]


def _index(run_id: str) -> str:
    return f"{PREFIX}run:{digest(run_id)}"


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
