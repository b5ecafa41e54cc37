"""``shardctl plan --runners``: one plan for unlike machines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from ...durations.errors import ShardctlError
from ...durations.estimates.history import History
from ...durations.estimates.suite import EstimatedSuite
from ...durations.ids import file_of
from ...durations.operators.names import OperatorNames
from ...durations.settings.runner_tables import parse_counts
from ...durations.settings.runners import Runner
from ...durations.store.contents import StoreContents
from ...scheduler.planning.mixed_planner import make_mixed_plan, plan_cheapest_mix
from ...scheduler.planning.mixed_suite import Timings, mixed_suite, with_profile
from ...scheduler.planning.plan import Keep, ShardPlan
from ...scheduler.results.events import Collected, Needs
from ..output.terminal import warn


@dataclass(frozen=True)
class Found:
    """The tests to plan."""

    collections: list[Collected]
    selection: str | None
    keep: Keep | None

    @classmethod
    def of_suite(cls, suite: EstimatedSuite, selection: str | None, keep: Keep | None) -> Found:
        """Tests that are known by name only. The shards will move those that declare needs."""
        files: dict[str, Collected] = {}
        for test in suite.seconds:
            collected = files.setdefault(file_of(test), Collected(file=file_of(test)))
            collected.tests.append(test)
            if test in suite.groups:
                collected.needs[test] = Needs(group=suite.groups[test])
        return cls(list(files.values()), selection, keep)


def plan_for_runners(
    text: str | None,
    runners: Mapping[str, Runner],
    target: float | None,
    timings: Timings,
    names: OperatorNames,
    find_tests: Callable[[History], Found],
) -> ShardPlan:
    """`text` is the value of ``--runners``. Without it, all runners may be used."""
    counts = _wanted_runners(text, runners, timings, has_target=target is not None)
    found = find_tests(_history_of_all(timings, names))
    mixed = mixed_suite(counts, timings, found.collections, selection=found.selection, names=names)
    if target is not None:
        return plan_cheapest_mix(mixed, counts, target, keep=found.keep)
    numbers = {runner: count for runner, count in counts.items() if count is not None}
    return make_mixed_plan(mixed, numbers, keep=found.keep)


def _history_of_all(timings: Timings, names: OperatorNames) -> History:
    """Every recorded test. Each profile of a mixed run has only those that fell to its runner."""
    history = History.of(timings, None, names)
    history.seconds = history.borrowed | history.seconds
    profiles = timings.profiles.values() if isinstance(timings, StoreContents) else ()
    tests = {test: timing for profile in profiles for test, timing in profile.tests.items()}
    history.profile = replace(history.profile, tests=tests | history.profile.tests)
    return history


def _wanted_runners(
    text: str | None, runners: Mapping[str, Runner], timings: Timings, *, has_target: bool
) -> dict[Runner, int | None]:
    """Each runner of the plan with its number of shards, which for a target is the most allowed."""
    counts = parse_counts(",".join(runners) if text is None else text, runners)
    for runner, count in counts.items():
        if has_target and runner.price is None:
            raise ShardctlError(
                f"--target looks for the cheapest mix, and the runner {runner.name} has no price",
                hint=f"add price to [tool.shardctl.runners.{runner.name}]",
            )
        if count is None and not has_target:
            raise ShardctlError(
                f"--runners does not say how many shards {runner.name} has",
                hint=f"write {runner.name}=2, or give --target 10m to have that chosen",
            )
        recorded = timings.profiles if isinstance(timings, StoreContents) else {}
        if recorded and runner.profile and runner.profile not in recorded:
            warn(
                f'the store has no profile "{runner.profile}" for the runner {runner.name}; '
                f"estimating from {', '.join(recorded)}"
            )
    return {with_profile(each, runners.values(), timings): count for each, count in counts.items()}
