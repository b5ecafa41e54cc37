"""Deciding which tests may run side by side on the GPUs of one machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...durations.units import show_bytes, show_count
from ..results.events import Needs
from .claims import RoomClaim, rivals_of

CONTEXT_BYTES = 600_000_000
"""What a process holds on a device beyond what torch counts."""


@dataclass(frozen=True)
class Device:
    """One GPU, or one slice of it."""

    entry: str
    """Its name in ``CUDA_VISIBLE_DEVICES``."""
    uuid: str
    name: str
    memory: int
    """0 if unknown."""
    sliced: bool = False
    """A MIG slice. A process can use only one."""
    rocm: bool = False

    @property
    def profile(self) -> str:
        return f"cuda:{self.name}"

    def holds(self, memory: int) -> bool:
        return memory <= self.memory or not self.memory


@dataclass
class _GpuClaim(RoomClaim):
    """What one worker's batch wants of the GPUs."""

    devices: tuple[Device | None, ...]
    """None stands for the CPU, on which an exclusive test also runs alone."""
    memory: int
    exclusive: bool

    def shares_device_with(self, other: _GpuClaim) -> bool:
        return any(device in self.devices for device in other.devices)


class GpuSharing:
    """Says which devices a process gets, and admits a batch once its GPUs have room for it."""

    def __init__(
        self, devices: Sequence[Device], homes: Mapping[str, Device | None], *, pin: bool = True
    ) -> None:
        """`homes` has each worker's own device.

        Without `pin` the run has not asked for GPUs, and only happens to see some.
        """
        self._pin = pin
        self._devices = list(devices)
        self._homes = dict(homes)
        self._claims: dict[str, _GpuClaim] = {}

    def needs_here(self, needs: Needs) -> Needs:
        """In a run that has GPUs, each rank of a test gets one."""
        has_gpus = bool(needs.gpus or (self._pin and self._devices))
        if has_gpus and needs.ranks > needs.gpus:
            return replace(needs, gpus=needs.ranks)
        return needs

    def able(self, needs: Needs) -> frozenset[str]:
        """The workers that could ever meet what a test declares."""
        needs = self.needs_here(needs)
        # Memory alone is a need only on a GPU: such a test may well run on the CPU.
        if not needs.gpus and not (needs.gpu_memory and self._devices):
            return frozenset(self._homes)
        fitting = self._fitting(needs)
        if len(fitting) < needs.gpus:
            return frozenset()
        return frozenset(name for name, home in self._homes.items() if home in fitting)

    def why_unable(self, needs: Needs) -> str:
        needs = self.needs_here(needs)
        size = f" with {show_bytes(needs.gpu_memory)}" if needs.gpu_memory else ""
        wanted = f"needs {show_count(max(needs.gpus, 1), 'GPU')}{size}"
        if len(self._fitting(needs)) >= max(needs.gpus, 1):
            return f"{wanted}, and no worker is on such a GPU: use --gpus with a worker for each"
        there = ", ".join(map(_describe, self._devices))
        if needs.gpus > 1 and any(device.sliced for device in self._devices):
            there += "; a process can use only one MIG slice"
        there = there or "none (`shardctl run --gpus auto` says why)"
        return f"{wanted}, and this run has {there}"

    def devices_for(self, worker: str, needs: Needs) -> list[Device]:
        """The worker's own device, and as many more as a test needs."""
        home = self._homes[worker]
        if home is None:
            return []
        needs = self.needs_here(needs)
        fitting = self._fitting(needs)
        # Each worker begins with the device after its own, so that not all want the same ones.
        index = self._devices.index(home)
        others = self._devices[index + 1 :] + self._devices[:index]
        devices = [home, *(device for device in others if device in fitting)]
        return devices[: max(needs.gpus, 1)]

    def admit(self, worker: str, needs: Needs, memory: int) -> bool:
        """Ask to start; ask again until it is granted, and `release` afterwards."""
        if worker not in self._claims:
            needs = self.needs_here(needs)
            devices = tuple(self.devices_for(worker, needs)) or (None,)
            exclusive = needs.exclusive or needs.gpus > 1
            self._claims[worker] = _GpuClaim(devices=devices, memory=memory, exclusive=exclusive)
        claim = self._claims[worker]
        competing = rivals_of(worker, self._claims).values()
        rivals = [other for other in competing if claim.shares_device_with(other)]
        if claim.granted or not rivals or self._fit_together([claim, *rivals]):
            claim.grant_beside(rivals)
        return claim.granted

    def release(self, worker: str) -> None:
        self._claims.pop(worker, None)

    def was_crowded(self, worker: str) -> bool:
        """Whether the worker's current claim has had company on a GPU."""
        claim = self._claims.get(worker)
        return claim is not None and claim.crowded and self._homes[worker] is not None

    def _fitting(self, needs: Needs) -> list[Device]:
        usable = (device for device in self._devices if needs.gpus < 2 or not device.sliced)
        return [device for device in usable if device.holds(needs.gpu_memory)]

    def _fit_together(self, claims: list[_GpuClaim]) -> bool:
        if any(claim.exclusive for claim in claims):
            return False
        device = claims[0].devices[0]
        wanted = sum(claim.memory for claim in claims)
        if device is None or not wanted:
            return True
        processes = list(self._homes.values()).count(device)
        return device.holds(wanted + CONTEXT_BYTES * processes)


def _describe(device: Device) -> str:
    return f"{device.name} ({show_bytes(device.memory)})" if device.memory else device.name
