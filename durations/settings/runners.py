"""A runner: one kind of CI machine that a plan can give shards to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from ..store.contents import Count
from ..units import show_bytes, show_count

MOST_WORKERS = 1024


class Runner(Struct, omit_defaults=True, frozen=True):
    """One ``[tool.shardctl.runners.NAME]`` table."""

    name: str
    gpus: Count = 0
    gpu_memory: Count = 0
    """The bytes of each GPU; 0 if that is not given, and then any test is taken to fit."""
    profile: str = ""
    """The profile that estimates its tests and takes its samples. A plan always names one."""
    workers: Annotated[int, Meta(ge=1, le=MOST_WORKERS)] = 1
    price: float | None = None
    """The price of one hour."""
    trust_skips: bool = False
    """A test that skips itself here counts as skipped, though a larger runner might run it."""

    @property
    def size(self) -> tuple[int, int]:
        """Runners compare by their GPUs, which are what tests skip for."""
        return self.gpus, self.gpu_memory

    def holds(self, gpu_memory: int) -> bool:
        """Whether a test that needs this much GPU memory fits."""
        return gpu_memory <= self.gpu_memory or not self.gpu_memory


def largest(runners: Iterable[Runner]) -> list[Runner]:
    """The runners with the most GPUs and then the most memory, in the order given."""
    given = list(runners)
    size = max(runner.size for runner in given)
    return [runner for runner in given if runner.size == size]


def show_gpus(gpus: int, gpu_memory: int) -> str:
    if not gpus:
        return "no GPU"
    size = f" with {show_bytes(gpu_memory)}" if gpu_memory else ""
    return f"{show_count(gpus, 'GPU')}{size}"
