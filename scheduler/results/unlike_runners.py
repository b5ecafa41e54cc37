"""Holding the runners of one plan against each other, so that none hides a test from the rest.

Unlike machines may rightly collect different tests and skip different ones. The first shard of each
runner lists what that runner sees. `accounting` expects an answer for all of those tests. This
module doubts the answers that another runner might have given differently.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ...durations.ids import function_of, has_volatile_id
from ...durations.settings.runners import Runner
from ...durations.store.contents import Unserved
from .events import NO_VERDICT, Collected, Needs, TryResult, Walked
from .needs import meets, show_needs
from .runlog import Log, events_in
from .views import by_function, is_reshuffled

_NUMBERED = re.compile(r"(?<=[\[-])([A-Za-z_]\w*?)(\d+)(?=[\]-])")
"""pytest names a parameter that is no plain value by its argument and position: ``device0``."""


@dataclass
class RunnerView:
    """The selected tests of the whole suite, as one runner's first shard collected them."""

    tests: set[str] = field(default_factory=set)
    excused: set[str] = field(default_factory=set)
    needs: dict[str, Needs] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)

    def would_run(self, test: str) -> bool:
        return test in self.tests and test not in self.excused


@dataclass
class Comparison:
    """What `compare_runners` has found."""

    doubts: dict[str, str] = field(default_factory=dict)
    """Tests whose result proves nothing, each with the reason."""
    unserved: dict[str, Unserved] = field(default_factory=dict)
    """By runner, what later plans must not give it. Empty unless every runner has reported."""
    files_with_tests: set[str] = field(default_factory=set)
    """The files of which some runner has run tests."""


def compare_runners(logs: list[Log], results: Mapping[str, TryResult]) -> Comparison:
    """Find the results that another runner might have given differently."""
    views = _views_by_runner(logs)
    if not views:
        return Comparison()
    renumbered = _renumbered_tests(views)
    comparison = Comparison()
    skips: dict[Runner, set[str]] = defaultdict(set)
    for test, runners in _runners_by_test(logs).items():
        if test not in results:
            continue
        reasons = [_reason_to_doubt(results[test], runner, views, renumbered) for runner in runners]
        if all(reasons):
            comparison.doubts[test] = reasons[0]
            for runner in runners:
                if runner in views and _has_skipped_itself(results[test], views[runner]):
                    skips[runner].add(test)
    comparison.files_with_tests = {
        collected.file for collected in events_in(logs, Collected) if collected.tests
    }
    if _has_every_view(logs, views):
        for runner in views:
            lacks = _lacking_tests(runner, views) | renumbered[runner]
            comparison.unserved[runner.name] = Unserved(sorted(lacks), sorted(skips[runner]))
    return comparison


def _views_by_runner(logs: list[Log]) -> dict[Runner, RunnerView]:
    views: dict[Runner, RunnerView] = defaultdict(RunnerView)
    for log in logs:
        runner = log.started.runner
        if runner is None or not log.started.first_of_runner:
            continue
        view = views[runner]
        for collected in log.all(Collected):
            view.tests.update(collected.tests, collected.elsewhere)
            view.excused.update(collected.excused)
            view.needs |= collected.needs
            view.values |= collected.values
    return dict(views)


def _has_every_view(logs: list[Log], views: Mapping[Runner, RunnerView]) -> bool:
    """A first shard that died while collecting would seem to lack every test."""
    shards = {log.started.shard for log in logs}
    if len(shards) < logs[0].started.shards:
        return False
    walked: dict[Runner | None, set[str]] = defaultdict(set)
    imported: dict[Runner | None, set[str]] = defaultdict(set)
    for log in logs:
        if not log.started.first_of_runner:
            continue
        for walk in log.all(Walked):
            walked[log.started.runner].update(walk.files)
        for collected in log.all(Collected):
            imported[log.started.runner].add(collected.file)
    return all(walked[runner] and walked[runner] <= imported[runner] for runner in views)


def _runners_by_test(logs: list[Log]) -> dict[str, list[Runner]]:
    """Where each test was to run. That is one runner, unless they disagree about its needs."""
    runners: dict[str, list[Runner]] = defaultdict(list)
    for log in logs:
        runner = log.started.runner
        if runner is None:
            continue
        for collected in log.all(Collected):
            for test in collected.tests:
                if runner not in runners[test]:
                    runners[test].append(runner)
    return runners


def _reason_to_doubt(
    result: TryResult,
    runner: Runner,
    views: Mapping[Runner, RunnerView],
    renumbered: Mapping[Runner, set[str]],
) -> str:
    """Why a result from this runner does not answer for its test; "" if it does."""
    test = result.test
    own = views.get(runner)
    if own is None:  # Its first shard is missing, which the verdict says in any case.
        return ""
    if test in renumbered[runner]:
        return f"it ran on {runner.name}, and its id may mean another case on a larger runner"
    if result.outcome not in NO_VERDICT:
        return ""
    happened = f"{result.outcome} on {runner.name}"
    needs = own.needs.get(test, Needs())
    if not meets(runner, needs, among=views):
        return f"{happened}, and it needs {show_needs(needs)}"
    for other, view in views.items():
        if other == runner or not view.would_run(test):
            continue
        if not meets(other, view.needs.get(test, Needs()), among=views):
            continue
        if test in own.excused:
            return f"{happened} by a marker that does not apply on {other.name}"
        if other.size > runner.size and not runner.trust_skips:
            return f"{happened} as it ran ({result.message}), and {other.name} might run it"
    return ""


def _has_skipped_itself(result: TryResult, view: RunnerView) -> bool:
    """Whether a test skipped or xfailed as it ran, with no marker that said so beforehand."""
    return result.outcome in NO_VERDICT and view.would_run(result.test)


def _lacking_tests(runner: Runner, views: Mapping[Runner, RunnerView]) -> set[str]:
    """The tests that this runner does not collect, or excuses while another would run them."""
    own = views[runner]
    lacks = set()
    for view in views.values():
        lacks |= view.tests - own.tests
        lacks.update(filter(view.would_run, own.excused))
    return {test for test in lacks if not has_volatile_id(test)}


def _renumbered_tests(views: Mapping[Runner, RunnerView]) -> dict[Runner, set[str]]:
    """Each runner's tests whose ids may stand for other cases on the largest that has them too."""
    renumbered: dict[Runner, set[str]] = {runner: set() for runner in views}
    largest_first = sorted(views, key=lambda runner: (runner.size, runner.name), reverse=True)
    # For each function, its cases and their values on the largest runner that has it.
    references: dict[str, tuple[list[str], str | None]] = {}
    for runner in largest_first:
        for function, cases in by_function(views[runner].tests).items():
            values = views[runner].values.get(function)
            if function not in references:
                references[function] = cases, values
                continue
            expected, expected_values = references[function]
            if is_reshuffled([expected_values, values]) or _are_numbered_apart(expected, cases):
                renumbered[runner].update(set(cases).intersection(expected))
    return renumbered


def _are_numbered_apart(one: list[str], other: list[str]) -> bool:
    return set(one) != set(other) and _positions(one) != _positions(other)


def _positions(tests: Iterable[str]) -> set[tuple[str, str]]:
    """The numbered parameters in these ids: ``("device", "1")`` for ``test[device1]``."""
    found: set[tuple[str, str]] = set()
    for test in tests:
        parameters = test.removeprefix(function_of(test))
        found.update(_NUMBERED.findall(parameters))
    # Positions start at 0, which tells them from names such as float32.
    return {(name, number) for name, number in found if (name, "0") in found}
