"""A task: what a queue hands to a worker.

A task carries everything that was decided about it so far. So in a fleet it can travel to another
machine, and the engine there decides as the first one would have.
"""

from __future__ import annotations

from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from ..results.events import PLAIN, Environment, Needs

BATCH_SECONDS = 0.05
"""Short tests are handed out together up to this time, to save round trips."""

NO_NEEDS = Needs()


class Place(Struct, frozen=True):
    """Where a worker runs. Workers in one place share whatever is broken there."""

    machine: str = ""
    device: str = ""
    profile: str = "cpu"
    """The name that its timings are recorded under."""
    hardware: str = ""

    def is_like_but_not(self, other: Place) -> bool:
        """Whether this is another place with the same hardware, so that a pass blames `other`."""
        return self != other and (self.profile, self.hardware) == (other.profile, other.hardware)


class IdSource(Struct, eq=False):
    """The process whose test ids a task uses."""

    worker: str
    signatures: dict[str, str] = {}
    """`views.signatures` of its parametrized functions."""


class CrossCheckOutcome(Enum):
    """What another worker made of a test that failed on a suspect."""

    NOT_PASSED = "not passed"
    PASSED_NEARBY = "passed nearby"
    """On the same device and host, or on other hardware."""
    PASSED_ELSEWHERE = "passed elsewhere"


class CrossCheck(Struct, omit_defaults=True):
    """Marks a task whose results only tell whether a worker is broken, and are not recorded."""

    suspect: str
    place: Place
    test: str
    finding: CrossCheckOutcome | None = None
    """Set once another worker has tried `test`. The task then goes back to the suspect."""


class Withdrawal(Struct):
    """A recorded failure that stops counting once its test has another result."""

    log: str
    reason: str
    unless_in: Place | None = None
    """For a broken worker's failure: the new result must come from a like but other place."""


class Requirements(Struct, omit_defaults=True, frozen=True):
    """Who should take a task. See `workers.may_take`."""

    gpus: int = 0
    gpu_memory: int = 0
    kind: str = ""
    """Only a worker of this kind will do, since another kind has skipped the tests."""
    only: str = ""
    """The name of the worker that should take it."""
    avoid: str = ""
    """The name of a worker that should not."""
    avoid_place: Place | None = None
    """The worker should be in another place with the same hardware."""
    is_check: bool = False
    environment: Environment = PLAIN
    locks: tuple[str, ...] = ()


NO_REQUIREMENTS = Requirements()


class Task(Struct, eq=False, omit_defaults=True):
    """One test, or several that must run in one process, in order."""

    tests: list[str]
    estimates: list[float]
    """The seconds of each test."""
    source: IdSource | None = None
    """Left out only while the task is stored in a batch, which holds it for all its tasks."""
    guessed: bool = False
    """Its first test has no history, so the estimates are guesses."""
    positions: tuple[float, float] = (0, 0)
    """The first and last place that it takes in pytest's order. A promoted one lies between two."""
    rank: int = 0
    """Its place, from 1, among the tasks that were promoted as likely to fail. 0 for the rest."""
    to_trace: dict[str, float] = {}
    """See `Risks.to_trace`."""
    fixture: str = ""
    """The key of the most expensive shared fixture that it needs."""
    setup_seconds: float = 0.0
    """What its shared fixtures cost a worker that does not have them standing."""
    needs: Needs = NO_NEEDS
    memory: int = 0
    """GPU memory, as declared or else as recorded."""
    host_memory: int = 0
    alone: bool = False
    """No other test of the machine may run beside it."""
    process: str = ""
    """Only tasks that agree on this may share a process. Most have none."""
    own_files_only: bool = False
    """A process that is started for it serves few tests, and imports only their files."""
    sequence: list[str] = []
    """If later tests may need earlier ones: all of them, since only all can run again."""
    retry: int = 0
    """0 for the first try, 1 for the first retry. The highest try of a test counts."""
    retries_used: int = 0
    """How many of those tries count against ``--retries``. A plugin's reruns do not."""
    is_urgent: bool = False
    """A retry that stays with its worker, and goes before all else."""
    requirements: Requirements = NO_REQUIREMENTS
    check: CrossCheck | None = None
    withdraws: dict[str, Withdrawal] = {}
    job: str = ""
    """In a fleet, the claim under which this machine holds it."""

    @property
    def seconds(self) -> float:
        return sum(self.estimates)

    @property
    def stays_with_worker(self) -> bool:
        """Whether the task never goes back to the queue, since no other worker is to run it."""
        if self.is_urgent:
            return True
        # Nobody else can try a suspect's failures again in a fresh process of the suspect's.
        return self.check is not None and self.check.finding is not None and bool(self.tests)

    def with_tests(self, tests: list[str]) -> Task:
        """The same task for other tests. One that it did not have gets the mean estimate."""
        known = dict(zip(self.tests, self.estimates, strict=True))
        mean = self.seconds / max(len(self.tests), 1)
        return replace(self, tests=tests, estimates=[known.get(test, mean) for test in tests])

    def to_repeat(self, failed: list[str]) -> Task:
        """A task that runs failed tests again, with what they may need and on any worker."""
        again = self.with_tests(self.sequence or failed)
        any_worker = replace(self.requirements, only="", avoid="", avoid_place=None, is_check=False)
        return replace(again, requirements=any_worker, withdraws={}, is_urgent=False)
