"""The page's data. Each key is one section, and long tables are columns, to keep them small."""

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
from .planning_payload import PlanningPayload, PlanRequest
from .rankings import RankedTest, find_flaky, rank_fixtures, rank_imports
from .regressions import Regression, find_regressions, measure_pace
from .suite_slowdown import find_suite_slowdown
from .todays_suite import todays_tests, usual_selection

Section = dict[str, Any]


def history_sections(
    store: StoreContents,
    profile: str,
    request: PlanRequest,
    names: OperatorNames,
    trend: Trend | None = None,
) -> Section:
    """All that follows from the store and its trend."""
    history = History.of(store, profile, names)
    own = history.profile
    planning = PlanningPayload(history, request) if history.seconds else None
    planned = planning.seconds if planning else {}
    rows = todays_tests(own, planning.selection if planning else None)
    places = {row.test: at for at, row in enumerate(rows)}
    unplanned = places.keys() - planned.keys()
    profiles = [_profile(profile, rows)]
    operators = classify(places, names)
    if all(name.operator == OTHER for name in operators.values()):
        operators = {}
    for name, other in sorted(store.profiles.items()):
        if name != profile:
            theirs = todays_tests(other, usual_selection(other))
            # The first profile's tests are in the order of `names`. The others point into it.
            indexes = [places.setdefault(row.test, len(places)) for row in theirs]
            profiles.append(_profile(name, theirs) | {"test": indexes})
    pace = measure_pace(own)
    regressions = find_regressions(store, profile, pace=pace)
    suite_slowdown = find_suite_slowdown(store, profile)
    return {
        "names": list(places),
        "profiles": profiles,
        "unplanned": sorted(places[test] for test in unplanned),
        "records": [_record(run, pace.runs.get(run.serial)) for run in store.runs],
        "fixtures": rank_fixtures(own),
        "imports": rank_imports(own),
        "regressions": list(map(_regression, regressions)),
        "suiteSlowdown": suite_slowdown and _regression(suite_slowdown),
        "trend": _trend(store, trend, profile, regressions),
        "flaky": [
            {**vars(f), "last": f.last and f.last.serial} for f in find_flaky(store, profile)
        ],
        "operators": _operators(operators),
        "planning": planning and planning.section(regressions, operators),
    }


def _regression(regression: Regression) -> Section:
    return {**vars(regression), "run": regression.run and regression.run.serial}


def _trend(
    store: StoreContents, trend: Trend | None, profile: str, recent: list[Regression]
) -> Section:
    if trend is None or trend.is_empty:
        return {"series": [], "slowdowns": [], "recentWeeks": []}
    from .trend import trend_section  # It loads numpy.

    return trend_section(store, trend, profile, [each.test for each in recent])


def _profile(name: str, rows: list[RankedTest]) -> Section:
    # Most tests have their runs, outcomes and fixtures in common with many others.
    patterns: dict[object, int] = {}
    own_patterns = ((tuple(r.timing.runs), r.timing.outcomes, r.timing.uses) for r in rows)
    return {
        "name": name,
        "seconds": [row.seconds for row in rows],
        "median": [round(row.median, 4) for row in rows],
        "p95": [round(row.p95, 4) for row in rows],
        # As text, which the page parses only for the few tests that it shows.
        "samples": [msgspec.json.encode(row.timing.seconds).decode() for row in rows],
        "pattern": [patterns.setdefault(each, len(patterns)) for each in own_patterns],
        "patterns": list(patterns),
        "gpu": [row.timing.gpu_memory for row in rows],
    }


def _record(run: RunRecord, pace: float | None) -> Section:
    # An import's time says when the file was read, not when the tests ran.
    time = None if run.source else run.time
    return {"serial": run.serial, "id": run.id, "time": time, "commit": run.commit, "pace": pace}


def _operators(names: Mapping[str, OpName]) -> Section | None:
    """One column for each part of the names, in the order of the first profile's tests."""
    if not names:
        return None
    return dict(zip(OpName._fields, zip(*names.values(), strict=True), strict=True))
