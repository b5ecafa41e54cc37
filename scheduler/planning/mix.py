"""The rules of a plan whose shards are on unlike runners.

A known test runs where it is listed. Any other goes to the largest runner, which is least likely
to skip it. A test whose needs that shard's runner does not meet goes to the first shard of one that
does: those shards import every file, so they see the test whatever the plan knew.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from msgspec import Struct

from ...durations.settings.runners import Runner, largest
from ..digest import spread
from ..results.events import Collected, Needs, ShardNumber
from ..results.needs import able_runners
from .units import Keep, units_of


class Mix(Struct, omit_defaults=True, dict=True):
    runners: list[Runner]
    counts: list[ShardNumber]
    """How many shards each runner has. Shards are numbered through the runners in this order."""
    tests: dict[str, dict[str, ShardNumber]] = {}
    """By file, the shard of each known test. A key is the rest of the test's id."""

    @cached_property
    def shards(self) -> dict[Runner, range]:
        shards, first = {}, 1
        for runner, count in zip(self.runners, self.counts, strict=True):
            shards[runner] = range(first, first + count)
            first += count
        return shards

    @cached_property
    def first_shards(self) -> set[int]:
        return {shards[0] for shards in self.shards.values()}

    @cached_property
    def default_shards(self) -> range:
        """Those that take the tests which the plan does not know."""
        return self.shards[largest(self.runners)[0]]

    def runner_of(self, shard: int) -> Runner:
        return next(runner for runner, shards in self.shards.items() if shard in shards)

    def default_owner(self, file: str) -> int:
        return self.default_shards[spread(file, len(self.default_shards))]

    def place(
        self,
        collected: Collected,
        *,
        owner: int,
        holders: Collection[int],
        planned_groups: dict[str, int],
        keep: Keep | None,
    ) -> dict[str, int]:
        """The shard of each test of one file."""
        file, needs = collected.file, collected.needs
        listed = self.tests.get(file, {})
        groups = {test: each.group for test, each in needs.items() if each.group is not None}
        shards: dict[str, int] = {}
        for unit in units_of(collected.tests, groups=groups, whole=collected.unordered, keep=keep):
            of_groups = {planned_groups.get(groups[test], 0) for test in unit if test in groups}
            # A shard that does not import this file cannot run its part of the group.
            planned = {each for each in of_groups if each in holders or each in self.first_shards}
            names = (test.removeprefix(file) for test in unit)
            planned = planned or {listed[name] for name in names if name in listed}
            declared = [needs[test] for test in unit if test in needs]
            shards |= dict.fromkeys(unit, self._serving(min(planned, default=owner), declared))
        return shards

    def _serving(self, shard: int, needs: list[Needs]) -> int:
        if not needs:
            return shard
        able = able_runners(self.runners, needs)
        if self.runner_of(shard) in able:
            return shard
        # Where no runner is able, the test still gets a shard, and is an error there.
        return self.shards[largest(able or self.runners)[0]][0]
