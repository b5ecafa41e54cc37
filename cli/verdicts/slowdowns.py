"""The slow-downs that a verdict's summary lists."""

from __future__ import annotations

from collections import defaultdict

from ...dashboard.regressions import Regression, find_regressions
from ...dashboard.suite_slowdown import find_suite_slowdown
from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import as_store
from ...durations.updates.changes import Edit
from ...scheduler.results.events import TryResult
from ...scheduler.results.save_timings import measure
from ...scheduler.results.verdict import Verdict
from ...workers.runs.timings import add_runs


def slowed_down(location: StoreLocation, verdicts: list[Verdict]) -> list[Regression]:
    """Return the slow-downs of the whole suite, and then those of the tests in these runs."""
    try:
        store = as_store(open_store(location).read(), location)
    except ShardctlError:
        # The verdict does not depend on the store, and the steps that do have already warned.
        return []
    # The runs may not have been saved, so add them to this copy of the store.
    add_runs(Edit(store), [measure(verdict) for verdict in verdicts])
    of_suites = []
    of_tests = []
    for profile, tests in sorted(_tests_by_profile(verdicts).items()):
        if not tests or profile not in store.profiles:
            continue
        suite_slowdown = find_suite_slowdown(store, profile)
        if suite_slowdown is not None:
            of_suites.append(suite_slowdown)
        for regression in find_regressions(store, profile):
            if regression.test in tests:
                of_tests.append(regression)
    return of_suites + of_tests


def _tests_by_profile(verdicts: list[Verdict]) -> dict[str, set[str]]:
    tests: dict[str, set[str]] = defaultdict(set)
    for verdict in verdicts:
        for log in verdict.run.logs:
            tests[log.started.profile].update(result.test for result in log.all(TryResult))
    return tests
