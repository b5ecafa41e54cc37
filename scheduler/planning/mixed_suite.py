"""Estimating one suite for each runner of a plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ...durations.estimates.history import History
from ...durations.ids import file_of
from ...durations.operators.names import OperatorNames
from ...durations.settings.runners import Runner
from ...durations.store.contents import StoreContents, Unserved
from ..results.events import Collected, Needs
from .eligibility import MixedSuite
from .share import suite_of_collected

Timings = StoreContents | dict[str, float]


def with_profile(runner: Runner, runners: Collection[Runner], timings: Timings) -> Runner:
    """Name the profile of a runner whose table does not. `runners` are all of the project's."""
    if runner.profile:
        return runner
    recorded = timings.profiles if isinstance(timings, StoreContents) else {}
    alike = [other for other in runners if bool(other.gpus) == bool(runner.gpus)]
    fitting = [name for name in recorded if name.startswith("cuda:")] if runner.gpus else ["cpu"]
    # Plain runs record under the hardware's name. That is this runner's if no other could have it.
    if runner.name not in recorded and len(alike) == len(fitting) == 1:
        return replace(runner, profile=fitting[0])
    return replace(runner, profile=runner.name)


def mixed_suite(
    runners: Collection[Runner],
    timings: Timings,
    collections: Collection[Collected],
    *,
    selection: str | None = None,
    names: OperatorNames | None = None,
) -> MixedSuite:
    """`collections` is what the planning machine sees. Other runners may have seen more."""
    unserved: Mapping[str, Unserved] = {}
    if isinstance(timings, StoreContents):
        unserved = timings.unserved.get(selection or ".", {})
    collections = _with_tests_of_other_runners(collections, unserved)
    histories = {runner: History.of(timings, runner.profile, names) for runner in runners}
    suites = {
        runner: suite_of_collected(history, collections, selection)
        for runner, history in histories.items()
    }
    needs: dict[str, Needs] = {}
    excused: set[str] = set()
    for collected in collections:
        needs |= collected.needs
        excused.update(collected.excused)
    return MixedSuite(suites, histories, needs, excused, unserved)


def _with_tests_of_other_runners(
    collections: Collection[Collected], unserved: Mapping[str, Unserved]
) -> list[Collected]:
    """Add the tests that the last run found on other runners only.

    One that has since been deleted is weighed once more, which costs only balance.
    """
    files = {
        collected.file: replace(collected, tests=list(collected.tests)) for collected in collections
    }
    seen = {test for collected in collections for test in collected.tests}
    lacked = {test for record in unserved.values() for test in record.lacks}
    for test in sorted(lacked - seen):
        file = file_of(test)
        files.setdefault(file, Collected(file=file)).tests.append(test)
    return list(files.values())
