"""A plan is a set of rules that gives every test a shard, even a test that it has never seen.

So a stale plan is unbalanced, but loses no test. Plans are stored: field names are file format.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final

import msgspec
from msgspec import UNSET, Struct, UnsetType

from ...durations import jsonio
from ...durations.errors import ShardctlError
from ...durations.files import read_utf8
from ...durations.ids import class_of, file_of, scopes_of
from ...durations.store.contents import KnownSuites
from ...durations.writing import write_atomic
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
"""The version of a plan with `PlanRules.spread_cases`."""


class PlanRules(Struct, omit_defaults=True):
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
    """Set for unlike runners. Its `place` is then used instead of `cuts`, `cases` and `spread`."""

    def owner(self, file: str) -> int:
        """The shard that runs those of a file's tests that no other rule is about."""
        if self.mix is not None:
            return self.files.get(file) or self.mix.default_owner(file)
        return self.files.get(file) or spread(file, self.count) + 1

    def scope_to_cut(self, function: str) -> str:
        """The name under which `cuts` has a function: with ``--keep class``, that of its class."""
        if self.keep == "class":
            return class_of(function) or function
        return function

    def holders(self, files: Iterable[str]) -> dict[str, set[int]]:
        """The shards that must import each of these files. The slow lane needs only some."""
        if self.lane == "slow":
            slow_files = set(map(file_of, self.slow))
            files = (file for file in files if file in slow_files)
        holders = {file: {self.owner(file)} for file in files}
        for file, shards in self._shards_in_cut_files():
            if file in holders:
                holders[file].update(shards)
        return holders

    def highest_shard(self) -> int:
        """The highest number that any rule names."""
        named = {*self.files.values(), *self.groups.values()}
        for _, shards in self._shards_in_cut_files():
            named.update(shards)
        return max(named, default=1)

    def _shards_in_cut_files(self) -> Iterator[tuple[str, Iterable[int]]]:
        """For each rule about a part of a file: that file, and the shards that the rule names."""
        for scope, shard in self.cuts.items():
            yield file_of(scope), [shard]
        for function, cases in self.cases.items():
            yield file_of(function), cases.values()
        yield from self.spread.items()
        if self.mix is not None:
            for file, places in self.mix.tests.items():
                yield file, places.values()

    def with_new_cases(self, tests: Collection[str]) -> list[str]:
        """The functions of one file that `place` would spread, if their cases were fixed."""
        if not self.spread_cases or not any(file_of(test) in self.spread for test in tests):
            return []
        functions = []
        for function, members in by_function(tests).items():
            if function in self.cases:
                planned = self.cases[function]
                has_new_cases = any(test.removeprefix(function) not in planned for test in members)
            elif self.keep == "class" and class_of(function):
                has_new_cases = False
            else:
                has_new_cases = members != [function] and function not in self.cuts
            if has_new_cases:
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
            home = self._shard_of_function(function)
            if function in uncut:
                cases = {}
            elif function in fixed:
                cases = self._spread_cases(function, members)
            else:
                cases = self._planned_cases(function, members)
            for test in members:
                shards[test] = cases.get(test.removeprefix(function), home)
        for test, group in groups.items():
            if test in shards:
                # A shard that does not import this file cannot run its part of the group.
                planned = self.groups.get(group, 0)
                shards[test] = planned if planned in holders else self.owner(file_of(test))
        if self.keep == "class" and groups:
            return _with_classes_following(shards, grouped=groups)
        return shards

    def _shard_of_function(self, function: str) -> int:
        for scope in scopes_of(function):
            if scope in self.cuts:
                return self.cuts[scope]
        shards = self.spread.get(file_of(function))
        if shards:
            return shards[spread(self.scope_to_cut(function), len(shards))]
        return self.owner(file_of(function))

    def _spread_cases(self, function: str, members: list[str]) -> dict[str, int]:
        """Place cases by each id alone, so that one stays whichever others are selected."""
        shards = self.spread[file_of(function)]
        hashed = {
            test.removeprefix(function): shards[spread(test, len(shards))] for test in members
        }
        return hashed | self.cases.get(function, {})

    def _planned_cases(self, function: str, members: list[str]) -> dict[str, int]:
        """The planned shard of each of a function's cases, unless it must now stay whole."""
        planned = self.cases.get(function)
        if not planned:
            return {}
        present = {test.removeprefix(function) for test in members}
        has_new_cases = not present <= planned.keys()
        has_lost_cases = not planned.keys() <= present
        # Ids that replace others may differ in every process (a UUID), so only one may run them.
        if has_new_cases and has_lost_cases:
            return {}
        return planned


def _with_classes_following(shards: dict[str, int], grouped: Iterable[str]) -> dict[str, int]:
    """Move each class that has a test of a group to that test's shard, so that it stays whole."""
    shard_of_class: dict[str | None, int] = {}
    for test in sorted(grouped):
        test_class = class_of(test)
        if test in shards and test_class is not None:
            shard_of_class[test_class] = shards[test]
    return {test: shard_of_class.get(class_of(test), shard) for test, shard in shards.items()}


class PlannedShard(Struct, omit_defaults=True):
    """What a plan expects of one shard."""

    index: int
    seconds: float
    """The time of start-up, imports, fixtures and tests."""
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
    """A plan as it is stored: the `rules`, and the times that follow from them."""

    format: str = FORMAT
    version: int = PLAIN_VERSION
    digest: str
    """A digest of the rules. Shards whose digests agree divide the tests in the same way."""
    profile: str
    makespan: float
    """The seconds of the slowest shard."""
    lower_bound: float
    limit: str
    """In words, what keeps the plan from being faster."""
    cost: float | UnsetType = UNSET
    """The price of all shards' time, if their runners have prices."""
    guessed: Guesses
    other_lane: int = 0
    """How many known tests are left to the other lane."""
    entangled: list[str] = []
    """See `StoreContents.entangled`. A shard that follows a plan may have no store."""
    known_suites: KnownSuites | UnsetType = UNSET
    shards: list[PlannedShard]
    rules: PlanRules

    def save(self, path: Path) -> None:
        write_atomic(path, self.to_json())

    def to_json(self) -> bytes:
        compact = msgspec.json.encode(self, order="deterministic")
        return msgspec.json.format(compact, indent=1) + b"\n"


def load_plan(path: Path) -> ShardPlan:
    remedy = "write it again with `shardctl plan --out FILE`"
    plan = jsonio.decode_versioned(
        read_utf8(path), path, ShardPlan, name=FORMAT, version=VERSION, remedy=remedy
    )
    rules = plan.rules
    has_every_shard = rules.highest_shard() <= rules.count == len(plan.shards)
    if digest(rules) != plan.digest or not has_every_shard or not _has_sound_runners(plan):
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
    names = []
    for runner, shards in mix.shards.items():
        names += [runner.name] * len(shards)
    return names == [shard.runner for shard in plan.shards]
