"""The page's data. Each key is one section, and long tables are columns, to keep them small."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from ..durations.history import History
from ..durations.operators.names import OperatorNames
from ..durations.opnames import OTHER, OpName
from ..durations.store import Profile, RunRecord, Store
from .operators import classify
from .planning_payload import Planning, PlanRequest
from .rankings import RankedTest, find_flaky, rank_fixtures, rank_imports, rank_tests
from .regressions import find_regressions, measure_pace

Section = dict[str, Any]


def history_sections(
    store: Store, profile: str, request: PlanRequest, names: OperatorNames
) -> Section:
    """All that follows from the store."""
    history = History.of(store, profile, names)
    own = history.profile
    planning = Planning(history, request) if history.seconds else None
    planned = planning.seconds if planning else {}
    rows = _todays_rows(own, planned)
    places = {row.test: at for at, row in enumerate(rows)}
    unplanned = places.keys() - planned.keys()
    profiles = [_profile(profile, rows)]
    operators = classify(places, names)
    if all(name.operator == OTHER for name in operators.values()):
        operators = {}
    for name, other in sorted(store.profiles.items()):
        if name != profile:
            theirs = _todays_rows(other, {})
            # The first profile's tests are in the order of `names`. The others point into it.
            indexes = [places.setdefault(row.test, len(places)) for row in theirs]
            profiles.append(_profile(name, theirs) | {"test": indexes})
    pace = measure_pace(own)
    regressions = find_regressions(store, profile, pace=pace)
    return {
        "names": list(places),
        "profiles": profiles,
        "unplanned": sorted(places[test] for test in unplanned),
        "records": [_record(run, pace.runs.get(run.serial)) for run in store.runs],
        "fixtures": rank_fixtures(own),
        "imports": rank_imports(own),
        "regressions": [{**vars(r), "run": r.run and r.run.serial} for r in regressions],
        "flaky": [
            {**vars(f), "last": f.last and f.last.serial} for f in find_flaky(store, profile)
        ],
        "operators": _operators(operators),
        "planning": planning and planning.section(regressions, operators),
    }


def _todays_rows(profile: Profile, planned: Mapping[str, float]) -> list[RankedTest]:
    """The tests that still exist, slowest first. One that is skipped now takes no time."""
    skipped = {test for test, seconds in planned.items() if not seconds}
    rows = [row for row in rank_tests(profile) if not row.timing.missed]
    last = [replace(row, seconds=0.0) for row in rows if row.test in skipped]
    return [row for row in rows if row.test not in skipped] + last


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
