"""The page's data. Each key is one section, and long tables are columns, to keep them small."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from ..durations.history import History
from ..durations.operators.names import OperatorNames
from ..durations.opnames import OTHER, OpName
from ..durations.store import Profile, RunRecord, Store
from ..durations.suite import suite_of_history
from .advice import advise
from .operators import classify
from .rankings import find_flaky, rank_fixtures, rank_imports, rank_tests
from .regressions import Regression, find_regressions, measure_pace
from .scaling import Model, sweet_spot

Section = dict[str, Any]

ASSUMED_SHARDS = 4


def history_sections(
    store: Store, profile: str, shards: int | None, names: OperatorNames
) -> Section:
    """All that follows from the store. `shards` is how many the suite runs on now, if known."""
    own = store.profiles.get(profile, Profile())
    places: dict[str, int] = {}
    profiles = [_profile(profile, own, places)]
    operators = classify(places, names)
    profiles += [_profile(n, p, places) for n, p in sorted(store.profiles.items()) if n != profile]
    pace = measure_pace(own)
    regressions = find_regressions(store, profile, pace=pace)
    return {
        "names": list(places),
        "profiles": profiles,
        "records": [_record(run, pace.runs.get(run.serial)) for run in store.runs],
        "fixtures": rank_fixtures(own),
        "imports": rank_imports(own),
        "regressions": [{**vars(r), "run": r.run and r.run.serial} for r in regressions],
        "flaky": [
            {**vars(f), "last": f.last and f.last.serial} for f in find_flaky(store, profile)
        ],
        "operators": _operators(operators),
        "planning": _planning(History.of(store, profile), shards, regressions, operators),
    }


def _profile(name: str, profile: Profile, places: dict[str, int]) -> Section:
    """The tests, slowest first. `places` gives each name its index, and gains the new ones."""
    rows = rank_tests(profile)
    # Most tests have their runs, outcomes and fixtures in common with many others.
    patterns: dict[object, int] = {}
    own_patterns = ((tuple(r.timing.runs), r.timing.outcomes, r.timing.uses) for r in rows)
    return {
        "name": name,
        "test": [places.setdefault(row.test, len(places)) for row in rows],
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
    if all(name.operator == OTHER for name in names.values()):
        return None
    return dict(zip(OpName._fields, zip(*names.values(), strict=True), strict=True))


def _planning(
    history: History,
    shards: int | None,
    regressions: list[Regression],
    operators: Mapping[str, OpName],
) -> Section | None:
    if not operators:
        return None
    suite = suite_of_history(history)
    current = shards or ASSUMED_SHARDS
    model = Model(suite)
    curve = model.curve(current)
    now = next(point for point in curve if point.shards == current)
    return {
        "curve": curve,
        "now": now,
        "assumed": shards is None,
        "best": sweet_spot(curve),
        "overheads": bool(suite.startup or suite.costs),
        "advice": advise(
            model,
            history.profile,
            now=now,
            curve=curve,
            regressions=regressions,
            operators=operators,
        ),
    }
