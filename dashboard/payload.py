"""The page's data from the store. Long tables are sent as columns, which keeps them small."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from ..durations.estimates.history import History
from ..durations.operators.names import OperatorNames
from ..durations.operators.opnames import OTHER, OpName
from ..durations.store.contents import RunRecord, StoreContents
from ..durations.trend.records import Trend
from .operators import classify
from .pace import measure_pace
from .planning_payload import PlanningPayload, PlanRequest
from .rankings import FlakyTest, RankedTest, find_flaky, rank_fixtures, rank_imports
from .regressions import Regression, find_regressions
from .suite_slowdown import find_suite_slowdown
from .todays_suite import todays_tests, usual_selection

Section = dict[str, Any]
"""A part of the page's data. The scripts in ``assets/`` read it by these keys."""


def history_sections(
    store: StoreContents,
    profile: str,
    request: PlanRequest,
    names: OperatorNames,
    trend: Trend | None = None,
) -> Section:
    """Return the sections that come from the store and its trend. `profile` is the main one."""
    history = History.of(store, profile, names)
    planning = PlanningPayload(history, request) if history.seconds else None
    planned = planning.seconds if planning else {}
    rows = todays_tests(history.profile, planning.selection if planning else None)
    # The page gets each test's name once. Other sections refer to a test by its index.
    indexes = {row.test: index for index, row in enumerate(rows)}
    unplanned = [index for test, index in indexes.items() if test not in planned]
    operators = classify(indexes, names)
    if all(name.operator == OTHER for name in operators.values()):
        operators = {}
    # The main profile needs no indexes, because its rows are in the order of the names.
    profiles = [_profile(profile, rows), *_other_profiles(store, profile, indexes)]
    pace = measure_pace(history.profile)
    regressions = find_regressions(store, profile, pace=pace)
    suite_slowdown = find_suite_slowdown(store, profile)
    return {
        "names": list(indexes),
        "profiles": profiles,
        "unplanned": unplanned,
        "records": [_record(run, pace.runs.get(run.serial)) for run in store.runs],
        "fixtures": rank_fixtures(history.profile),
        "imports": rank_imports(history.profile),
        "regressions": [_regression(regression) for regression in regressions],
        "suiteSlowdown": _regression(suite_slowdown) if suite_slowdown else None,
        "trend": _trend(store, trend, profile, regressions),
        "flaky": [_flaky(flaky) for flaky in find_flaky(store, profile)],
        "operators": _operators(operators),
        "planning": planning.section(regressions, operators) if planning else None,
    }


def _other_profiles(store: StoreContents, main: str, indexes: dict[str, int]) -> list[Section]:
    """Return the sections of all but the `main` profile, and add their new tests to `indexes`."""
    sections = []
    for name, profile in sorted(store.profiles.items()):
        if name != main:
            rows = todays_tests(profile, usual_selection(profile))
            section = _profile(name, rows)
            section["test"] = [indexes.setdefault(row.test, len(indexes)) for row in rows]
            sections.append(section)
    return sections


def _regression(regression: Regression) -> Section:
    return {**vars(regression), "run": regression.run.serial if regression.run else None}


def _flaky(flaky: FlakyTest) -> Section:
    return {**vars(flaky), "last": flaky.last.serial if flaky.last else None}


def _trend(
    store: StoreContents, trend: Trend | None, profile: str, recent: list[Regression]
) -> Section:
    if trend is None or trend.is_empty:
        return {"series": [], "slowdowns": [], "recentWeeks": []}
    from .trend import trend_section  # Imported late: it loads numpy.

    return trend_section(store, trend, profile, [regression.test for regression in recent])


def _profile(name: str, rows: list[RankedTest]) -> Section:
    # A test's pattern is its runs, outcomes and fixtures. Most tests share theirs with many
    # others, so the page gets each pattern once, and for each test an index.
    patterns: dict[object, int] = {}
    pattern_indexes = []
    for row in rows:
        pattern = (tuple(row.timing.runs), row.timing.outcomes, row.timing.uses)
        pattern_indexes.append(patterns.setdefault(pattern, len(patterns)))
    return {
        "name": name,
        "seconds": [row.seconds for row in rows],
        "median": [round(row.median, 4) for row in rows],
        "p95": [round(row.p95, 4) for row in rows],
        # The samples are text, which the page parses only for the few tests that it shows.
        "samples": [msgspec.json.encode(row.timing.seconds).decode() for row in rows],
        "pattern": pattern_indexes,
        "patterns": list(patterns),
        "gpu": [row.timing.gpu_memory for row in rows],
    }


def _record(run: RunRecord, pace: float | None) -> Section:
    # An import's time says when the file was read, not when the tests ran.
    time = None if run.source else run.time
    return {"serial": run.serial, "id": run.id, "time": time, "commit": run.commit, "pace": pace}


def _operators(names: Mapping[str, OpName]) -> Section | None:
    """Return one column for each field of `OpName`, in the order of the main profile's tests."""
    if not names:
        return None
    columns = zip(*names.values(), strict=True)
    return dict(zip(OpName._fields, columns, strict=True))
