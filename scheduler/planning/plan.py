"""A plan: a total function from test to shard. A stale one is unbalanced, but loses no test."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Final

import msgspec
from msgspec import UNSET, Struct, UnsetType

from ...durations import jsonio
from ...durations.errors import ShardctlError
from ...durations.files import read_utf8, write_atomic
from ...durations.ids import class_of, file_of, scopes_of
from ...durations.store.contents import KnownSuites
from ..digest import digest, spread
from ..results.events import Lane, ShardNumber
from ..results.views import by_function
from .mix import Mix
from .units import Keep as Keep

FORMAT: Final = "shardctl-plan"
# A plan has the lowest version that has all its rules, since an older release would misread them.
PLAIN_VERSION: Final = 1
MIXED_VERSION: Final = 2
VERSION: Final = 3
"""Of a plan with `Rules.spread_cases`."""


class Rules(Struct, omit_defaults=True):
    """Where each test runs. The most specific rule wins, and a group beats all."""

    count: ShardNumber
    files: dict[str, ShardNumber] = {}
    """Each file's owner."""
    cuts: dict[str, ShardNumber] = {}
    """The functions of files that are cut; with ``--keep class``, their classes."""
    cases: dict[str, dict[str, ShardNumber]] = {}
    """For a function that is cut between its parameters, the shard of each ``[...]``."""
    spread: dict[str, list[ShardNumber]] = {}
    """For a file that is cut, the shards that divide its unknown functions by their names."""
    spread_cases: bool = False
    """Those shards also divide unknown cases, of a function whose cases its file's text fixes."""
    groups: dict[str, ShardNumber] = {}
    keep: Keep | None = None
    lane: Lane | None = None
    slow: frozenset[str] = frozenset()
    """The tests of the slow lane."""
    mix: Mix | None = None
    """With unlike runners. Its `place` then takes the place of `cuts`, `cases` and `spread`."""

    def owner(self, file: str) -> int:
        if self.mix is not None:
            return self.files.get(file) or self.mix.default_owner(file)
        return self.files.get(file) or spread(file, self.count) + 1

    def holders(self, files: Iterable[str]) -> dict[str, set[int]]:
        """The shards that must import each of these files. The slow lane needs only some."""
        if self.lane == "slow":
            slow_files = set(map(file_of, self.slow))
            files = (file for file in files if file in slow_files)
        holders = {file: {self.owner(file)} for file in files}
        for scope, shard in self.cuts.items():
            holders.get(file_of(scope), set()).add(shard)
        for function, cases in self.cases.items():
            holders.get(file_of(function), set()).update(cases.values())
        for file, shards in self.spread.items():
            holders.get(file, set()).update(shards)
        for file, places in self.mix.tests.items() if self.mix else ():
            holders.get(file, set()).update(places.values())
        return holders

    def with_new_cases(self, tests: Collection[str]) -> list[str]:
        """The functions of one file that `place` would spread, if their cases were fixed."""
        if not self.spread_cases or not any(file_of(test) in self.spread for test in tests):
            return []
        functions = []
        for function, members in by_function(tests).items():
            if function in self.cases:
                is_open = any(test[len(function) :] not in self.cases[function] for test in members)
            elif self.keep == "class" and class_of(function):
                is_open = False
            else:
                is_open = members != [function] and function not in self.cuts
            if is_open:
                functions.append(function)
        return functions

    def place(
        self,
        tests: Collection[str],
        *,
        holders: Collection[int],
        groups: Mapping[str, str],
        uncut: Collection[str] = (),
        fixed: Collection[str] = (),
    ) -> dict[str, int]:
        """The shard of each test of one file. Functions in `uncut` stay in one piece.

        `fixed` are those of `with_new_cases` that have the same cases in every process.
        """
        shards: dict[str, int] = {}
        for function, members in by_function(tests).items():
            home = self._home(function)
            if function in uncut:
                cases = {}
            elif function in fixed:
                cases = self._spread_cases(function, members)
            else:
                cases = self._cases(function, members)
            shards.update((test, cases.get(test[len(function) :], home)) for test in members)
        for test, group in groups.items():
            if test in shards:
                # A shard that does not import this file cannot run its part of the group.
                planned = self.groups.get(group, 0)
                shards[test] = planned if planned in holders else self.owner(file_of(test))
        if self.keep == "class" and groups:
            moved = {class_of(test): shards[test] for test in sorted(groups) if test in shards}
            moved.pop(None, None)
            shards = {test: moved.get(class_of(test), shard) for test, shard in shards.items()}
        return shards

    def _home(self, function: str) -> int:
        for scope in scopes_of(function):
            if scope in self.cuts:
                return self.cuts[scope]
        if shards := self.spread.get(file_of(function)):
            unit = (self.keep == "class" and class_of(function)) or function
            return shards[spread(unit, len(shards))]
        return self.owner(file_of(function))

    def _spread_cases(self, function: str, members: list[str]) -> dict[str, int]:
        """By each id alone, so that a case stays on its shard whichever others are selected."""
        shards = self.spread[file_of(function)]
        hashed = {test[len(function) :]: shards[spread(test, len(shards))] for test in members}
        return hashed | self.cases.get(function, {})

    def _cases(self, function: str, members: list[str]) -> dict[str, int]:
        planned = self.cases.get(function, {})
        seen = {test[len(function) :] for test in members} if planned else set()
        # Ids that replace others may differ in every process (a UUID), so only one may run them.
        return {} if seen - planned.keys() and planned.keys() - seen else planned


class PlannedShard(Struct, omit_defaults=True):
    index: int
    seconds: float
    """Start-up, imports, fixtures and tests."""
    overhead: float
    """The part of `seconds` that is not the tests' own time."""
    tests: list[str]
    """The tests known to the plan. It is the rules that decide what runs."""
    runner: str | None = None


class Guesses(Struct):
    """How much of a plan rests on no history."""

    tests: int = 0
    files: int = 0
    seconds: float = 0.0


class ShardPlan(Struct, kw_only=True):
    format: str = FORMAT
    version: int = PLAIN_VERSION
    digest: str
    profile: str
    makespan: float
    lower_bound: float
    limit: str
    """In words, what keeps the plan from being faster."""
    cost: float | UnsetType = UNSET
    """Of all shards' time, if their runners have prices."""
    guessed: Guesses
    other_lane: int = 0
    """How many known tests are left to the other lane."""
    entangled: list[str] = []
    """See `Store.entangled`. A shard that follows a plan may have no store."""
    known_suites: KnownSuites | UnsetType = UNSET
    shards: list[PlannedShard]
    rules: Rules

    def save(self, path: Path) -> None:
        write_atomic(path, self.to_json())

    def to_json(self) -> bytes:
        return (
            msgspec.json.format(msgspec.json.encode(self, order="deterministic"), indent=1) + b"\n"
        )


def load_plan(path: Path) -> ShardPlan:
    remedy = "write it again with `shardctl plan --out FILE`"
    plan = jsonio.decode_versioned(
        read_utf8(path), path, ShardPlan, name=FORMAT, version=VERSION, remedy=remedy
    )
    rules = plan.rules
    tables = [rules.files, rules.cuts, rules.groups, *rules.cases.values()]
    tables += rules.mix.tests.values() if rules.mix else []
    named = [*(table.values() for table in tables), *rules.spread.values()]
    highest = max(max(shards, default=1) for shards in named)
    is_sound = highest <= rules.count == len(plan.shards) and _has_sound_runners(plan)
    if digest(rules) != plan.digest or not is_sound:
        raise ShardctlError(f"{path}: was changed after it was written", hint=remedy)
    return plan


def _has_sound_runners(plan: ShardPlan) -> bool:
    """CI picks a shard's machine by its `runner`, so that must be the one that the rules mean."""
    mix = plan.rules.mix
    if mix is None:
        return True
    if len(set(mix.runners)) != len(mix.counts) or len(mix.runners) != len(mix.counts):
        return False
    if sum(mix.counts) != plan.rules.count:
        return False
    names = [runner.name for runner, shards in mix.shards.items() for _ in shards]
    return names == [shard.runner for shard in plan.shards]
