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
class PlannableTests:
    """The tests to plan."""

    collections: list[Collected]
    selection: str | None
    keep: Keep | None

    @classmethod
    def of_suite(
        cls, suite: EstimatedSuite, selection: str | None, keep: Keep | None
    ) -> PlannableTests:
        """Wrap tests that are known only by name, so that their markers are unknown.

        If such a test turns out to need another runner, the shards move it there.
        """
        files: dict[str, Collected] = {}
        for test in suite.seconds:
            collected = files.setdefault(file_of(test), Collected(file=file_of(test)))
            collected.tests.append(test)
            if test in suite.groups:
                collected.needs[test] = Needs(group=suite.groups[test])
        return cls(list(files.values()), selection, keep)


def plan_for_runners(
    runners_option: str | None,
    runners: Mapping[str, Runner],
    target: float | None,
    timings: Timings,
    names: OperatorNames,
    find_tests: Callable[[History], PlannableTests],
) -> ShardPlan:
    """Plan for the runners that ``--runners`` names, or for all `runners` without that option.

    With a `target`, choose the cheapest mix of runners that meets it.
    """
    counts = _shards_by_runner(runners_option, runners, timings, has_target=target is not None)
    found = find_tests(_history_of_all_profiles(timings, names))
    mixed = mixed_suite(counts, timings, found.collections, selection=found.selection, names=names)
    if target is not None:
        return plan_cheapest_mix(mixed, counts, target, keep=found.keep)
    fixed_counts = {runner: count for runner, count in counts.items() if count is not None}
    return make_mixed_plan(mixed, fixed_counts, keep=found.keep)


def _history_of_all_profiles(timings: Timings, names: OperatorNames) -> History:
    """Return a history that has every recorded test.

    After a mixed run, each profile has only the tests that its own runner was given.
    """
    history = History.of(timings, None, names)
    history.seconds = history.borrowed | history.seconds
    tests = {}
    if isinstance(timings, StoreContents):
        for profile in timings.profiles.values():
            tests.update(profile.tests)
    tests.update(history.profile.tests)
    history.profile = replace(history.profile, tests=tests)
    return history


def _shards_by_runner(
    runners_option: str | None, runners: Mapping[str, Runner], timings: Timings, *, has_target: bool
) -> dict[Runner, int | None]:
    """Return each runner's number of shards. With a target it is a limit, and None is no limit."""
    if runners_option is None:
        runners_option = ",".join(runners)
    counts = parse_counts(runners_option, runners)
    recorded_profiles = timings.profiles if isinstance(timings, StoreContents) else {}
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
        if recorded_profiles and runner.profile and runner.profile not in recorded_profiles:
            warn(
                f'the store has no profile "{runner.profile}" for the runner {runner.name}; '
                f"estimating from {', '.join(recorded_profiles)}"
            )
    return {
        with_profile(runner, runners.values(), timings): count for runner, count in counts.items()
    }
