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
from ..results.views import groups_of
from .units import Keep, units_of


class Mix(Struct, omit_defaults=True, dict=True):
    """The part of a plan's `PlanRules` that says which runner each shard has, and what it runs."""

    runners: list[Runner]
    counts: list[ShardNumber]
    """How many shards each runner has. Shards are numbered through the runners in this order."""
    tests: dict[str, dict[str, ShardNumber]] = {}
    """By file, the shard of each known test. A key is the rest of the test's id."""

    @cached_property
    def shards(self) -> dict[Runner, range]:
        """The numbers of each runner's shards."""
        shards = {}
        first = 1
        for runner, count in zip(self.runners, self.counts, strict=True):
            shards[runner] = range(first, first + count)
            first += count
        return shards

    @cached_property
    def first_shards(self) -> set[int]:
        return {shards[0] for shards in self.shards.values()}

    @cached_property
    def default_shards(self) -> range:
        """The shards that take the tests which the plan does not know."""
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
        listed = self.tests.get(collected.file, {})
        groups = groups_of(collected)
        shards: dict[str, int] = {}
        for unit in units_of(collected.tests, groups=groups, whole=collected.unordered, keep=keep):
            # A unit's groups decide first, then where its tests are listed, then the file's owner.
            of_groups = {planned_groups.get(groups[test], 0) for test in unit if test in groups}
            # A shard that does not import this file cannot run its part of the group.
            planned = {
                shard for shard in of_groups if shard in holders or shard in self.first_shards
            }
            if not planned:
                names = [test.removeprefix(collected.file) for test in unit]
                planned = {listed[name] for name in names if name in listed}
            planned_shard = min(planned, default=owner)
            declared = [collected.needs[test] for test in unit if test in collected.needs]
            shards |= dict.fromkeys(unit, self._serving(planned_shard, declared))
        return shards

    def _serving(self, shard: int, needs: list[Needs]) -> int:
        """This shard if its runner meets the needs, and else the first of a runner that does."""
        if not needs:
            return shard
        able = able_runners(self.runners, needs)
        if self.runner_of(shard) in able:
            return shard
        # Where no runner is able, the test still gets a shard, and is an error there.
        runner = largest(able or self.runners)[0]
        return self.shards[runner][0]
