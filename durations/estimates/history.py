"""What is known about a suite on one profile, in the form that estimates are made from."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from ..operators.names import OperatorNames
from ..store.contents import Profile, StoreContents


@dataclass
class History:
    """One profile of a store, and what the other profiles add to it."""

    seconds: dict[str, float] = field(default_factory=dict)
    """The current estimate of each test, under the name that it was recorded by."""
    profile_name: str = "cpu"
    profile: Profile = field(default_factory=Profile)
    borrowed: dict[str, float] = field(default_factory=dict)
    """Tests that only other profiles have run, scaled to this one's speed."""
    whole: frozenset[str] = frozenset()
    """Functions and files that a plan must not cut."""
    speeds: dict[str, float] = field(default_factory=dict)
    """For each other profile, how many times faster than this one it runs the same tests."""
    borrowed_memory: dict[str, int] = field(default_factory=dict)
    """The peak GPU memory that other profiles have seen."""
    names: OperatorNames = field(default_factory=OperatorNames)
    entangled: list[str] = field(default_factory=list)
    """See `StoreContents.entangled`."""
    measured_runs: frozenset[int] = frozenset()
    """The serials of the runs that shardctl has measured itself, and not imported."""
    last_commit: str | None = None
    """The commit of the latest run that has one."""

    @property
    def is_empty(self) -> bool:
        return not (self.seconds or self.borrowed or self.profile.files)

    @classmethod
    def of(
        cls,
        source: StoreContents | dict[str, float],
        profile: str | None = None,
        names: OperatorNames | None = None,
    ) -> History:
        """The history of a profile; by default, of the store's default profile."""
        names = names or OperatorNames()
        if not isinstance(source, StoreContents):
            return cls(source, profile or "cpu", names=names)
        name = profile or source.default_profile
        own = source.profiles.get(name, Profile())
        history = cls(own.estimates(), name, own, whole=frozenset(source.whole), names=names)
        history.entangled = source.entangled
        history.measured_runs = frozenset(run.serial for run in source.runs if run.source is None)
        commits = [run.commit for run in source.runs if run.commit]
        history.last_commit = commits[-1] if commits else None
        others = sorted(source.profiles.keys() - {name})
        # The first profile that has a test lends it, so the default one goes first.
        others.sort(key=lambda other: other != source.default_profile)
        for other in others:
            history._borrow(other, source.profiles[other].estimates())
            history._borrow_memory(source.profiles[other])
        return history

    def _borrow_memory(self, other: Profile) -> None:
        for test, timing in other.tests.items():
            if timing.gpu_memory > self.borrowed_memory.get(test, 0):
                self.borrowed_memory[test] = timing.gpu_memory

    def _borrow(self, name: str, theirs: dict[str, float]) -> None:
        """Take over the estimates of tests that only profile `name` has, at this one's speed."""
        # Tests under 10 ms time pytest, not the hardware.
        ratios = [
            ours / theirs[test]
            for test, ours in self.seconds.items()
            if min(ours, theirs.get(test, 0)) > 0.01
        ]
        scale = statistics.median(ratios) if ratios else 1.0
        self.speeds[name] = scale
        for test, seconds in theirs.items():
            if test not in self.seconds:
                self.borrowed.setdefault(test, seconds * scale)
