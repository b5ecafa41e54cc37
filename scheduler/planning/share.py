"""One shard's share of a suite. Every shard derives the same plan, and takes its part of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from ...durations.errors import ShardctlError, quote
from ...durations.estimates.history import History
from ...durations.estimates.suite import EstimatedSuite, suite_of_files, suite_of_tests
from ...durations.estimates.totals import files_with_totals
from ...durations.ids import file_of, function_of, has_volatile_id
from ...durations.settings.runners import Runner
from ...durations.store.contents import KnownSuites
from ...durations.store.matching import match_files
from ...durations.units import show_count
from ..results.events import MAX_SHARDS, PLAIN, Collected, Lane, Needs, Walk, Walked
from ..results.views import groups_of
from .plan import Keep, ShardPlan
from .planner import SLOW_SECONDS, make_plan


@dataclass(frozen=True)
class Sharding:
    """Which part of a suite is asked for."""

    index: int = 1
    count: int = 1
    plan: ShardPlan | None = None
    keep: Keep | None = None
    lane: Lane | None = None
    slow_threshold: float = SLOW_SECONDS
    collect_all: bool = False
    awaits_merge: bool = False
    """A shard was named, so ``merge`` gives the verdict on the whole."""
    stands_in_for: tuple[int, int] | None = None
    """The index and count of a shard that could not learn its share, and so runs every test."""
    known_suites: KnownSuites | None = None
    """What the shard hands on to ``merge``."""

    def __post_init__(self) -> None:
        if self.plan is None:
            return
        rules = self.plan.rules
        if rules.count != self.count:
            raise ShardctlError(
                f"the plan is for {rules.count} shards, not {self.count}",
                hint=f"run each of the shards 1/{rules.count} to {rules.count}/{rules.count}",
            )
        _check_flag_fits_plan("lane", self.lane, rules.lane)
        _check_flag_fits_plan("keep", self.keep, rules.keep)

    def standing_in(self, plan: ShardPlan | None = None) -> Sharding:
        """This shard, running every test. `plan` is one for a single shard."""
        return replace(
            self,
            index=1,
            count=1,
            plan=plan,
            lane=self.own_lane,
            collect_all=True,
            stands_in_for=self.place,
        )

    @property
    def place(self) -> tuple[int, int]:
        """The index and count that the run knows this shard by."""
        return self.stands_in_for or (self.index, self.count)

    @property
    def own_lane(self) -> Lane | None:
        return self.plan.rules.lane if self.plan else self.lane

    @property
    def runner(self) -> Runner | None:
        """This shard's runner, if the plan is for unlike runners."""
        mix = self.plan.rules.mix if self.plan else None
        return mix.runner_of(self.index) if mix else None

    @property
    def is_first(self) -> bool:
        """Whether this shard checks the others: the plan's first, or else its runner's first."""
        mix = self.plan.rules.mix if self.plan else None
        return self.index in mix.first_shards if mix else self.index == 1

    @property
    def leaves_gates_to_merge(self) -> bool:
        """Whether a gate on the whole suite, such as coverage, can be applied only by ``merge``."""
        _, count = self.place
        return self.awaits_merge and (count > 1 or self.own_lane is not None)

    def entangled(self, history: History) -> list[str]:
        """The files whose tests are known to depend on which other files are imported."""
        if history.entangled or self.plan is None:
            return history.entangled
        return self.plan.entangled

    def imports_every_file(self, history: History) -> bool:
        """Whether this shard imports every file, as far as is known before the folders are walked.

        The first shard always does. It sees what plain pytest sees, and the verdict compares the
        other shards with that.
        """
        must_collect = self.plan is None and history.is_empty
        return self.is_first or self.collect_all or must_collect or bool(self.entangled(history))


def _check_flag_fits_plan(flag: str, given: str | None, planned: str | None) -> None:
    if given not in (None, planned):
        raise ShardctlError(
            f"the plan was not made with --{flag} {given}",
            hint=f"give --{flag} to `shardctl plan`; it is fixed in the plan",
        )


def parse_shard(text: str) -> tuple[int, int]:
    """The index and the count of a shard that is written as ``I/N``."""
    before, _, after = text.partition("/")
    parts = [before.strip(), after.strip()]
    # `int` refuses thousands of digits with an error of its own.
    if all(part.isdecimal() and len(part) < 10 for part in parts):
        index, count = map(int, parts)
        if 1 <= index <= count <= MAX_SHARDS:
            return index, count
    raise ShardctlError(
        f"there is no shard {quote(text)}",
        hint="write it as I/N, counting from 1: the shards of 8 are 1/8 to 8/8",
    )


def suite_of_collected(
    history: History, collections: Iterable[Collected], selection: str | None
) -> EstimatedSuite:
    """A suite whose files were all imported: its groups and hints are today's."""
    files = {collected.file: collected for collected in collections}
    tests = []
    deselected = []
    all_needs: dict[str, Needs] = {}
    for collected in files.values():
        tests += collected.tests
        deselected += collected.deselected
        all_needs |= collected.needs
    hints = {test: needs.seconds for test, needs in all_needs.items() if needs.seconds is not None}
    suite = suite_of_tests(
        history, tests, files=files, selection=selection, hints=hints, deselected=deselected
    )
    suite.groups = {}
    for file, collected in files.items():
        suite.groups |= groups_of(collected)
        suite.whole.update(collected.unordered)
        if collected.one_shard:
            suite.whole.add(file)
    return suite


def keep_new_functions_whole(suite: EstimatedSuite) -> None:
    """An id that has no history may differ in the next process, and so would that one's plan.

    A class's total is often all that is known of a long function, so that one is cut regardless.
    """
    for test in suite.guessed:
        if test not in suite.from_totals or has_volatile_id(test):
            suite.whole.add(function_of(test))


class Share:
    """The plan as one shard sees it: which files it imports, and which of their tests it runs.

    Call `settle` before anything else: with every file's tests if `must_collect`.
    """

    def __init__(self, sharding: Sharding, history: History, walk: Walk) -> None:
        self.sharding = sharding
        self.history = history
        self.walk = walk
        self._reason_to_collect = self._why_collect() if sharding.plan is None else None
        self.must_collect = self._reason_to_collect is not None
        """The store says too little to plan from, so all files are imported before planning."""
        self.reason_for_all = self._why_import_all()
        """Why every shard imports every file, unless that was asked for."""
        self.imports_all = sharding.imports_every_file(history) or self.reason_for_all is not None
        self.settled = False

    def settle(self, collections: Iterable[Collected] = ()) -> None:
        """Make the plan, unless one was given, and find this shard's files."""
        sharding = self.sharding
        walk = self.walk
        if self.must_collect:
            self.suite = suite_of_collected(self.history, collections, walk.selection)
            volatile = filter(has_volatile_id, self.suite.guessed)
            self.suite.whole.update(map(function_of, volatile))
            # Only the plan must be so careful. A machine's workers can compare their ids.
            planned = replace(self.suite, whole=set(self.suite.whole))
            keep_new_functions_whole(planned)
        else:
            self.suite = suite_of_files(self.history, walk.files, walk.selection)
            planned = self.suite
        self.plan = sharding.plan or make_plan(
            planned,
            sharding.count,
            keep="file" if walk.whole_files else sharding.keep,
            lane=sharding.lane,
            slow_threshold=sharding.slow_threshold,
        )
        self._holders = self.plan.rules.holders(walk.files)
        self.files = [file for file, shards in self._holders.items() if sharding.index in shards]
        self.settled = True

    def walked(self) -> Walked:
        """The event that tells the verdict which files must be imported, and by which shard."""
        files = self._holders if self.sharding.is_first else self.files
        owners = {file: self.plan.rules.owner(file) for file in files}
        return Walked(files=owners, share=self.files, roots=self.walk.roots)

    def divide(self, collected: Collected) -> Collected:
        """Sort a file's selected tests into this shard's, other shards' and the other lane's."""
        rules = self.plan.rules
        if collected.excused and not (rules.mix and self.sharding.is_first):
            collected = msgspec.structs.replace(collected, excused=[])
        fixed = self._with_fixed_cases(collected)
        collected = _without_source(collected)
        if rules.count == 1 and rules.lane is None:
            return collected
        groups = groups_of(collected)
        slow_groups = {group for test, group in groups.items() if test in rules.slow}
        shards = self._place(collected, groups, fixed)
        own = []
        elsewhere = []
        other_lane = []
        for test in collected.tests:
            # One slow test takes its whole group into the slow lane.
            is_slow = test in rules.slow or groups.get(test) in slow_groups
            lane = "slow" if is_slow else "fast"
            if rules.lane not in (None, lane):
                other_lane.append(test)
            elif shards[test] == self.sharding.index:
                own.append(test)
            else:
                elsewhere.append(test)
        return msgspec.structs.replace(
            collected, tests=own, elsewhere=elsewhere, other_lane=other_lane
        )

    def for_log(self, divided: Iterable[Collected]) -> list[Collected]:
        """The first shard lists all tests. The others list their own, and count the rest."""
        divided = map(_without_source, divided)  # A replay's files have not been divided.
        if self.sharding.is_first:
            return list(divided)
        own_files = set(self.files)
        return [
            _abridged(collected)
            for collected in divided
            if collected.tests or collected.file in own_files
        ]

    def forecast(self, workers: int) -> dict[str, float]:
        """The plan's times for this shard, if several workers share its tests."""
        # A mixed plan has counted on its runner's workers already.
        if workers == 1 or self.sharding.runner is not None:
            return {}
        suite = self.suite
        shard = self.plan.shards[self.sharding.index - 1]
        # Every worker starts pytest and imports all of the shard's files.
        files = self.walk.files if self.sharding.is_first else self.files
        imports = {key for file in files for key in suite.uses.get(file, ())}
        in_every_worker = suite.startup + sum(suite.costs[key] for key in imports)
        longest = max((suite.seconds.get(test, 0.0) for test in shard.tests), default=0.0)
        even_share = (shard.seconds - in_every_worker) / workers
        seconds = round(in_every_worker + max(even_share, longest), 6)
        return {"predicted": seconds, "lower_bound": seconds}

    def describe(self) -> str:
        """The share in words, for the head of the run's output."""
        sharding = self.sharding
        parts = []
        if sharding.count > 1:
            parts.append(f"shard {sharding.index}/{sharding.count} of plan {self.plan.digest}")
        if sharding.runner:
            parts.append(f"on {sharding.runner.name}")
        if self.plan.rules.lane:
            parts.append(f"{self.plan.rules.lane} lane")
        parts.append(self._describe_files())
        return ", ".join(parts)

    def _describe_files(self) -> str:
        all_files = show_count(len(self.walk.files), "file")
        if self.reason_for_all:
            return f"importing all {all_files}, since {self.reason_for_all}"
        if self.sharding.count == 1:
            return all_files
        if self.sharding.is_first:
            return f"tests of {len(self.files):,} of {all_files}, and importing all as a check"
        imported = self.walk.files if self.imports_all else self.files
        return f"{len(imported):,} of {all_files}"

    def _with_fixed_cases(self, collected: Collected) -> set[str]:
        """The functions whose new cases may go to different shards."""
        if collected.parametrized is None or collected.special:
            return set()
        functions = set(self.plan.rules.with_new_cases(collected.tests))
        # A special process divides these again, and its variables may give it other cases.
        special = (test for test, needs in collected.needs.items() if needs.environment != PLAIN)
        functions.difference_update(map(function_of, special))
        if not functions:
            return set()
        from .fixed_cases import with_fixed_cases  # Most runs have no new function.

        return with_fixed_cases(collected.parametrized, functions)

    def _place(
        self, collected: Collected, groups: dict[str, str], fixed: set[str]
    ) -> dict[str, int]:
        rules = self.plan.rules
        owner = rules.owner(collected.file)
        holders = self._holders.get(collected.file, ())
        is_whole = collected.one_shard or self.walk.whole_files  # The plan may not have known that.
        if rules.mix is not None:
            keep = "file" if is_whole else rules.keep
            return rules.mix.place(
                collected, owner=owner, holders=holders, planned_groups=rules.groups, keep=keep
            )
        if is_whole:
            return dict.fromkeys(collected.tests, owner)
        return rules.place(
            collected.tests, holders=holders, groups=groups, uncut=collected.unordered, fixed=fixed
        )

    def _why_import_all(self) -> str | None:
        if self.walk.needs_all:
            return self.walk.needs_all
        if self.walk.linking and self.sharding.count > 1:
            return f"a test in {self.walk.linking} names one in another file"
        entangled = self.sharding.entangled(self.history)
        if entangled and self.sharding.count > 1:
            return f"the tests of {entangled[0]} depend on which other files are imported"
        return self._reason_to_collect

    def _why_collect(self) -> str | None:
        """Why the store alone is not enough to plan from; None if it is."""
        if self.sharding.count == 1 and self.sharding.lane is None:
            return None
        history = self.history
        files = self.walk.files
        recorded = {*map(file_of, history.seconds or history.borrowed), *history.profile.files}
        if len(match_files(recorded, files)) * 2 < len(files):
            return "most test files have no history"
        measured = set(match_files(history.profile.files, files).values())
        unmeasured = set(self.walk.grouped) - measured
        if unmeasured:
            return f"{min(unmeasured)} may hold groups that the store does not know"
        totals = files_with_totals(history, files, self.walk.selection)
        if totals:
            return f"only a total time is known for the tests of {totals[0]}"
        return None


def _without_source(collected: Collected) -> Collected:
    """The event without `parametrized`, which only dividing needs and no log holds."""
    if collected.parametrized is None:
        return collected
    return msgspec.structs.replace(collected, parametrized=None)


def _abridged(collected: Collected) -> Collected:
    """The event with only what concerns this shard's own tests. See `Collected.unlisted`."""
    own = set(collected.tests)
    functions = set(map(function_of, own))
    left_out = collected.elsewhere or collected.other_lane or collected.deselected
    if not left_out or collected.special:  # The first shard has not seen what such a process has.
        return collected
    return msgspec.structs.replace(
        collected,
        elsewhere=[],
        other_lane=[],
        deselected=[],
        unlisted=len(collected.elsewhere),
        cut=sorted(functions.intersection(map(function_of, collected.elsewhere))),
        needs={test: needs for test, needs in collected.needs.items() if test in own},
        values={name: value for name, value in collected.values.items() if name in functions},
        unordered=[function for function in collected.unordered if function in functions],
    )
