"""Operator benchmarks and kernel profiles, as they are kept and passed around."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from ..store.contents import Count

PROPERTY: Final = "op_measurement"
"""The property of a test's result that holds an `OpRow` as JSON."""

_ELLIPSES = ("\u2026", "...")

Amount = Annotated[float, Meta(ge=0, le=1e30)]
Time = Annotated[float, Meta(ge=0, le=1e11)]


class OpRow(Struct, omit_defaults=True):
    """One operator on one set of inputs. None is missing, not zero."""

    operator: str
    inputs: str
    forward_ms: Amount | None = None
    backward_ms: Amount | None = None
    memory_bytes: Count | None = None
    models: dict[str, Count] = {}
    """How often each model makes this call."""


class Benchmark(Struct):
    name: str
    """The run that measured it, or the file that it was imported from."""
    rows: list[OpRow]
    profile: str | None = None
    """The hardware that shardctl measured on; None for another tool's figures."""
    time: Time = 0.0
    format: str = "shardctl-benchmark"
    version: int = 1


class Kernel(Struct):
    name: str
    calls: Count
    total_ns: Count
    min_ns: Count | None = None
    max_ns: Count | None = None


class KernelProfile(Struct):
    kind: Literal["cuda", "aten", "nsys"]
    kernels: list[Kernel]
    """The longest first."""
    source: str = ""
    """The hardware that it ran on, or the file that it came from."""
    time: Time = 0.0
    wall_ns: Count | None = None
    outside_ns: Count | None = None
    """The part of the wall time in which no kernel ran."""

    @property
    def total_ns(self) -> int:
        return sum(kernel.total_ns for kernel in self.kernels)

    @property
    def title(self) -> str:
        what = {"cuda": "CUDA kernels on", "aten": "ATen operators on", "nsys": "CUDA kernels in"}
        return f"{what[self.kind]} {self.source}"


class OperatorChange(Struct):
    name: str
    before_ns: int | None
    after_ns: int | None
    change_ns: int
    calls_before: int | None
    calls_after: int | None


class Profiled(Struct):
    """The recent profiles of one test, oldest first."""

    test: str
    profiles: Annotated[list[KernelProfile], Meta(min_length=1)]
    format: str = "shardctl-kernels"
    version: int = 1

    @property
    def previous(self) -> KernelProfile | None:
        """The profile before the latest that was taken in the same way."""
        *earlier, last = self.profiles
        alike = (p for p in reversed(earlier) if p.kind == last.kind)
        return next((p for p in alike if p.kind == "nsys" or p.source == last.source), None)

    def changes(self) -> list[OperatorChange]:
        """What differs from `previous`, the largest difference first."""
        if self.previous is None:
            return []
        both = self.previous, self.profiles[-1]
        cut = sorted({k.name for side in both for k in side.kernels if k.name.endswith(_ELLIPSES)})
        old, new = (_by_name(side, cut) for side in both)
        changes = []
        for name in old | new:
            (before, calls_before), (after, calls_after) = (
                side.get(name, (None, None)) for side in (old, new)
            )
            if old.get(name) != new.get(name):
                change = (after or 0) - (before or 0)
                changes.append(
                    OperatorChange(name, before, after, change, calls_before, calls_after)
                )
        return sorted(changes, key=lambda change: -abs(change.change_ns))


def _by_name(profile: KernelProfile, cut: list[str]) -> dict[str, tuple[int, int]]:
    """Nsight Systems' text cuts long names short: a `cut` one stands for all that begin so."""
    beginnings = {name.rstrip("".join(_ELLIPSES)): name for name in cut}
    totals: dict[str, tuple[int, int]] = {}
    for kernel in profile.kernels:
        names = (name for start, name in beginnings.items() if kernel.name.startswith(start))
        name = next(names, kernel.name)
        time, calls = totals.get(name, (0, 0))
        totals[name] = time + kernel.total_ns, calls + kernel.calls
    return totals
