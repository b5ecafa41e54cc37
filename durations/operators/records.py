"""Operator benchmarks and kernel profiles, as they are kept and passed around."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from ..store.contents import Count, Time

PROPERTY: Final = "op_measurement"
"""The property of a test's result that holds an `OpRow` as JSON."""

_ELLIPSES = ("\u2026", "...")

Amount = Annotated[float, Meta(ge=0, le=1e30)]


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
    """The operator measurements of one run, or of one imported file."""

    name: str
    """The run that measured it, or the file that it was imported from."""
    rows: list[OpRow]
    profile: str | None = None
    """The hardware that shardctl measured on; None for another tool's figures."""
    time: Time = 0.0
    format: str = "shardctl-benchmark"
    version: int = 1


class Kernel(Struct):
    """The calls of one kernel or operator in a profile, added up."""

    name: str
    calls: Count
    total_ns: Count
    min_ns: Count | None = None
    max_ns: Count | None = None


class KernelProfile(Struct):
    """Where the time of one execution of a test went."""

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
    """How one kernel differs between two profiles. None means that a profile lacks it."""

    name: str
    before_ns: int | None
    after_ns: int | None
    change_ns: int
    calls_before: int | None
    calls_after: int | None


class ProfileHistory(Struct):
    """The recent profiles of one test, oldest first."""

    test: str
    profiles: Annotated[list[KernelProfile], Meta(min_length=1)]
    format: str = "shardctl-kernels"
    version: int = 1

    @property
    def previous(self) -> KernelProfile | None:
        """The profile before the latest that was taken in the same way."""
        *earlier, last = self.profiles
        for profile in reversed(earlier):
            # The source of an "nsys" profile is a file's name, which says nothing of the hardware.
            is_same_source = profile.kind == "nsys" or profile.source == last.source
            if profile.kind == last.kind and is_same_source:
                return profile
        return None

    def changes(self) -> list[OperatorChange]:
        """What differs from `previous`, the largest difference first."""
        previous = self.previous
        if previous is None:
            return []
        latest = self.profiles[-1]
        names = {kernel.name for kernel in (*previous.kernels, *latest.kernels)}
        cut_names = sorted(name for name in names if name.endswith(_ELLIPSES))
        old = _totals_by_name(previous, cut_names)
        new = _totals_by_name(latest, cut_names)
        changes = []
        for name in old | new:
            if old.get(name) == new.get(name):
                continue
            before_ns, calls_before = old.get(name, (None, None))
            after_ns, calls_after = new.get(name, (None, None))
            change_ns = (after_ns or 0) - (before_ns or 0)
            changes.append(
                OperatorChange(name, before_ns, after_ns, change_ns, calls_before, calls_after)
            )
        return sorted(changes, key=lambda change: -abs(change.change_ns))


def _totals_by_name(profile: KernelProfile, cut_names: list[str]) -> dict[str, tuple[int, int]]:
    """The nanoseconds and the calls of each kernel.

    Nsight Systems' text cuts long names short, so each of `cut_names` stands for all that begin so.
    """
    beginnings = {name.rstrip("".join(_ELLIPSES)): name for name in cut_names}
    totals: dict[str, tuple[int, int]] = {}
    for kernel in profile.kernels:
        names = (name for start, name in beginnings.items() if kernel.name.startswith(start))
        name = next(names, kernel.name)
        time, calls = totals.get(name, (0, 0))
        totals[name] = time + kernel.total_ns, calls + kernel.calls
    return totals
