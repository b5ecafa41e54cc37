"""What a supervised run is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...durations.errors import Warn
from ...durations.estimates.history import History
from ...scheduler.engine.catalog import Isolate
from ...scheduler.engine.gpu_sharing import Device, GpuSharing
from ...scheduler.engine.policy import Policy
from ...scheduler.engine.tasks import Place
from ...scheduler.engine.workers import WorkerInfo
from ...scheduler.planning.share import Sharding
from ...scheduler.results.events import Walk
from ...scheduler.risks import Risks
from ..gpu.devices import pinning_variables
from ..system import thread_limits

if TYPE_CHECKING:
    from ...scheduler.results.unfinished import WantedScopes

WeighRisks = Callable[[History, Callable[[str], None]], Risks]
"""Its second argument shows the user a line."""


def no_history(warn: Warn) -> History:
    return History()


class SomeTests(Sharding):
    """The one shard of a job that runs only some tests, whose results nobody merges."""

    @property
    def leaves_gates_to_merge(self) -> bool:
        """Some tests alone could not meet a coverage gate, so the run must not apply it."""
        return True


@dataclass(frozen=True)
class Machine:
    """The workers of one machine, and its GPUs."""

    workers: int = 1
    devices: Sequence[Device] = ()
    pin: bool = False
    """Deal the devices out to the workers. Otherwise each sees all, and uses the first."""
    profile: str | None = None
    """The profile to record samples under, instead of each device's own."""
    name: str = ""
    """In a fleet, what its workers' names begin with."""
    memory: int = 0
    """The bytes that its workers may hold together. 0 means what is free when a run starts."""

    @property
    def in_fleet(self) -> bool:
        return bool(self.name)

    @property
    def worker_names(self) -> list[str]:
        prefix = f"{self.name}/" if self.name else ""
        return [f"{prefix}{number}" for number in range(1, self.workers + 1)]

    def number_of(self, worker: str) -> int:
        """The worker's number on this machine, from 1."""
        return int(worker.rpartition("/")[2])

    def home_of(self, worker: str) -> Device | None:
        """The GPU that a worker uses unless a test needs more. None without GPUs."""
        if not self.devices:
            return None
        if not self.pin:
            return self.devices[0]
        position = (self.number_of(worker) - 1) % len(self.devices)
        return self.devices[position]

    def info(self, worker: str) -> WorkerInfo:
        home = self.home_of(worker)
        if home is None:
            place = Place(self.name, profile=self.profile or "cpu")
        else:
            place = Place(self.name, home.entry, self.profile or home.profile, home.name)
        home_first = sorted(self.devices, key=lambda device: device != home)
        return WorkerInfo(worker, place, [device.memory for device in home_first])

    def gpu_sharing(self) -> GpuSharing:
        homes = {name: self.home_of(name) for name in self.worker_names}
        return GpuSharing(self.devices, homes, pin=self.pin)

    def identity_variables(self, worker: str) -> dict[str, str]:
        number = self.number_of(worker)
        return {"SHARDCTL_WORKER_ID": str(number), "SHARDCTL_WORKER_COUNT": str(self.workers)}

    def hardware_variables(self, devices: Sequence[Device]) -> dict[str, str]:
        pinning = pinning_variables(devices) if self.pin and devices else {}
        return thread_limits(self.workers) | pinning


@dataclass(frozen=True)
class Job:
    """The tests to run, and how. A job is pickled for xdist's controller: it can hold no lambda."""

    arguments: Sequence[str] = ()
    """For pytest."""
    sharding: Sharding = field(default_factory=Sharding)
    machine: Machine = field(default_factory=Machine)
    load_history: Callable[[Warn], History] = no_history
    weigh_risks: WeighRisks | None = None
    """With it, the tests that are most likely to fail start first."""
    announces_failures: bool = False
    check_walk: Callable[[Walk], None] | None = None
    """Raises `ShardctlError` if pytest has found another suite than the one that is meant."""
    retries: int = 0
    timeout: float | None = None
    isolate: Isolate | None = None
    recycle_after: int | None = None
    quarantine: Container[str] = ()
    done: Collection[str] = ()
    """Tests that an earlier attempt has answered."""
    resumes: bool = False
    replay: Sequence[str] | None = None
    """Run just these tests, in this order."""
    wanted: WantedScopes | None = None
    """Run just these tests, with those that they must stay together with."""
    replay_files: Sequence[str] = ()
    """With `replay` or `wanted`, import just these files. Empty for all."""
    adopt_xdist: bool = False
    """Start again with as many workers as an ``-n`` in pytest's options asks for."""
    cwd_first: bool = False
    """Put the current folder first on ``sys.path``, as ``python -m pytest`` does."""
    debug: bool = False

    @property
    def needs_controller(self) -> bool:
        """Whether several processes are certain. A lone worker is otherwise plain pytest."""
        return self.machine.workers > 1 or bool(self.isolate or self.recycle_after)

    def policy(self) -> Policy:
        return Policy(
            retries=self.retries,
            recycle_after=self.recycle_after,
            quarantine=self.quarantine,
            pin=self.machine.pin,
            memory=self.machine.memory,
        )
