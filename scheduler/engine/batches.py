"""A fleet's batches: how they are formed, and who may take one. Pure policy.

A run goes through three kinds of batch. Surveys import the files, side by side. One planning batch
turns what they found into batches of tests: long work first, and smaller ones towards the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from ...durations.ids import file_of, function_of
from ..digest import digest
from ..results.events import Needs, Uncollected
from .dispatch import BATCH_SECONDS, Task, long_first
from .tasks import TaskMaker

_FEWEST_WORKERS = 4
"""Others may join later, so even a lone worker's batches leave room for this many."""
_ROUNDS = 6
"""A batch holds this fraction of one worker's share of the work that is left."""
_GRAINS = 100
"""Balancing a worker's share more finely than this costs more in imports than it gains."""
_COARSEST_GRAIN = 1.0
_SECONDS_AROUND_A_TEST = 0.001
"""pytest's own work, which no sample includes."""
_MOST_SECONDS = 30.0
_MOST_TESTS = 250
_MOST_FILES = 25
_MOST_PIECES = 8
_OVERRUN = 1.25


class Unit(Struct, array_like=True):
    """One test, or several that run in one process, with the estimate of each."""

    tests: list[str]
    seconds: list[float]
    ordered: bool = False
    """Its later tests may need the earlier ones."""


class Source(Struct, omit_defaults=True):
    """A file as the process saw it whose ids the batches use."""

    process: str = ""
    functions: dict[str, str] = {}
    """The `views.signatures` of its parametrized functions."""
    broken: bool = False
    """It could not be collected in full there."""


class Terms(Struct, omit_defaults=True, frozen=True):
    """Who should take a batch."""

    gpus: int = 0
    gpu_memory: int = 0
    avoid: str = ""
    """The start of the names of the workers that should leave it to others."""
    only: str = ""
    """The process that knows its tests by these ids."""
    trial: bool = False


class Trial(Struct, omit_defaults=True):
    """A second opinion on a worker. If the batch goes well elsewhere, that one was at fault."""

    suspect: str
    charge: str
    stop: bool = True
    voids: dict[str, list[str]] = {}
    """Its failed tests, by the log that holds them."""
    again: list[Batch] = []
    errors: list[Uncollected] = []
    """What it could not import, if that is the charge."""


class Batch(Struct, omit_defaults=True):
    files: dict[str, Source] = {}
    """What to import. With none, this is the planning batch."""
    units: list[Unit] = []
    slack: float = BATCH_SECONDS
    """By how much it may overrun before that is worth another worker's imports."""
    needs: Needs = Needs()
    memory: int = 0
    process: str = ""
    """Only batches that agree on this may share a process."""
    retry: int = 0
    retries_used: int = 0
    avoid: str = ""
    only: str = ""
    trial: Trial | None = None

    @property
    def terms(self) -> Terms:
        needs = self.needs
        return Terms(needs.gpus, needs.gpu_memory, self.avoid, self.only, self.trial is not None)

    @property
    def seconds(self) -> float:
        return sum(sum(unit.seconds) for unit in self.units)

    @property
    def budget(self) -> float:
        """After this long, the units that have not begun are better off with other workers."""
        return min(self.seconds, _MOST_SECONDS) * _OVERRUN + self.slack

    def part(self, units: Sequence[Unit]) -> Batch:
        functions = {function_of(test) for unit in units for test in unit.tests}
        files = _narrowed(self.files, functions)
        return replace(self, files=files, units=list(units), trial=None)

    def pieces(self, units: Sequence[Unit], done: int) -> list[Batch]:
        """What is left after `done` units used the budget up, in parts of about that size."""
        size = max(done, 1, -(-len(units) // _MOST_PIECES))
        return [self.part(units[at : at + size]) for at in range(0, len(units), size)]


class Seat(Struct, omit_defaults=True):
    """One worker of a fleet, as the others see it."""

    name: str
    profile: str = "cpu"
    gpus: list[int] = []
    """The memory of each GPU that it can use, its own first; 0 where that is unknown."""
    attempt: str = ""
    """What it is working on."""
    process: str = ""

    def suits(self, terms: Terms) -> bool:
        fitting = [not memory or memory >= terms.gpu_memory for memory in self.gpus]
        return (
            sum(fitting) >= terms.gpus
            and all(fitting[:1])
            and not (terms.avoid and self.name.startswith(terms.avoid))
            and terms.only in ("", self.process)
        )


def choose(
    offers: Mapping[str, Terms], seat: Seat, peers: Collection[Seat], *, on_trial: bool
) -> str | None:
    """The first batch that suits a worker, or else one that suits nobody and must not be left.

    A worker on trial takes only trials: two suspects would otherwise wait for each other.
    """
    offers = {job: terms for job, terms in offers.items() if terms.trial or not on_trial}
    for job, terms in offers.items():
        if seat.suits(terms):
            return job
    for job, terms in offers.items():
        hardware = Terms(terms.gpus, terms.gpu_memory)
        fits_here = seat.suits(hardware) or not any(peer.suits(hardware) for peer in peers)
        if (fits_here or on_trial) and not any(peer.suits(terms) for peer in peers):
            return job
    return None


def surveys(files: Sequence[str], workers: int) -> list[Batch]:
    """Neighbouring files stay together, since they tend to need the same libraries."""
    size = max(1, min(len(files) // (2 * max(workers, _FEWEST_WORKERS)), _MOST_FILES))
    chunks = (files[at : at + size] for at in range(0, len(files), size))
    return [Batch({file: Source() for file in chunk}) for chunk in chunks]


def form(
    maker: TaskMaker,
    tests: Iterable[str],
    sources: Mapping[str, Source],
    *,
    workers: int,
    done: Collection[str] = (),
) -> list[Batch]:
    """Every test that is not `done` in one batch, in the order in which to hand them out."""
    tasks = []
    for bundle in maker.bundle(tests):
        if open_tests := [test for test in bundle if test not in done]:
            tasks.append(maker.task(bundle if maker.depend_on_order(bundle) else open_tests))
    workers = max(workers, _FEWEST_WORKERS)
    share = sum(map(_weight, tasks)) / workers
    grain = min(max(share / _GRAINS, BATCH_SECONDS), _COARSEST_GRAIN)
    chunks = _chunks(_arrange(tasks, maker.costs, grain), maker.costs, workers, grain)
    return [
        replace(_batch(maker, chunk, sources), slack=round(slack, 3)) for chunk, slack in chunks
    ]


def _weight(task: Task) -> float:
    return task.seconds + _SECONDS_AROUND_A_TEST * len(task.tests)


def _arrange(tasks: Sequence[Task], costs: Mapping[str, float], grain: float) -> list[Task]:
    """Long tasks, then file by file.

    The small batches at the end scatter their files over all workers, so the files that are dear
    to start on go early. So do those with new tests, which may turn out to be long.
    """
    files = defaultdict(list)
    for task in tasks:
        files[task.files[0]].append(task)

    def urgency(own: list[Task]) -> tuple[bool, float]:
        shared = sum(costs[key] for key in {key for task in own for key in task.costs})
        return any(task.guessed for task in own), shared + _SECONDS_AROUND_A_TEST * len(own)

    by_file = [task for own in sorted(files.values(), key=urgency, reverse=True) for task in own]
    long = list(takewhile(lambda task: task.seconds > 2 * grain, long_first(by_file, costs)))
    taken = {task.tests for task in long}
    return [*long, *(task for task in by_file if task.tests not in taken)]


def _chunks(
    tasks: Sequence[Task], costs: Mapping[str, float], workers: int, grain: float
) -> Iterator[tuple[list[Task], float]]:
    """Each with its slack: an overrun matters little while much other work is left."""
    share = sum(map(_weight, tasks)) / workers
    chunk: list[Task] = []
    seconds = usual = 0.0
    for task in tasks:
        if chunk:
            first = chunk[0]
            # Whoever takes the rest of a file pays for its import and fixtures again.
            shared = sum(costs[key] for key in task.costs) if task.files == chunk[-1].files else 0
            room = max(usual, min(shared, share / 2))
            alike = (task.process, task.needs) == (first.process, first.needs)
            if not alike or seconds + task.seconds > room or len(chunk) >= _MOST_TESTS:
                yield chunk, usual
                chunk, share, seconds = [], share - seconds / workers, 0.0
        usual = max(min(share / _ROUNDS, _MOST_SECONDS), grain)
        chunk.append(task)
        seconds += _weight(task)
    if chunk:
        yield chunk, usual


def _batch(maker: TaskMaker, tasks: Sequence[Task], sources: Mapping[str, Source]) -> Batch:
    units = [
        Unit(
            list(task.tests),
            [round(maker.suite.seconds[test], 6) for test in task.tests],
            maker.depend_on_order(task.tests),
        )
        for task in tasks
    ]
    first = tasks[0]
    return Batch(
        _narrowed(sources, {function_of(test) for task in tasks for test in task.tests}),
        units,
        needs=first.needs,
        memory=max(task.memory for task in tasks),
        process="" if first.process is None else digest(repr(first.process)),
    )


def _narrowed(sources: Mapping[str, Source], functions: Iterable[str]) -> dict[str, Source]:
    files: dict[str, Source] = {}
    for function in sorted(functions):
        file = file_of(function)
        if file not in files:
            files[file] = replace(sources[file], functions={})
        if signature := sources[file].functions.get(function):
            files[file].functions[function] = signature
    return files
