"""The tables of ``shardctl slow``."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ...dashboard.operators import total_by_part
from ...dashboard.rankings import Flaky, Total, rank_fixtures, rank_imports, total_by
from ...dashboard.regressions import Regression, commit_range
from ...dashboard.suite_slowdown import WHOLE_SUITE
from ...dashboard.todays_suite import todays_tests, usual_selection
from ...durations.estimates.history import History
from ...durations.ids import file_of, function_of
from ...durations.store.contents import RunRecord
from ...durations.units import show_bytes, show_seconds
from ..output.tables import Column, Table

if TYPE_CHECKING:
    from ...dashboard.trend import Slowdown

GROUPINGS = ("test", "function", "file", "fixture", "import", "op", "dtype", "family", "device")

_NOT_MEASURED = "none recorded; `shardctl run` measures them"
_TIME = Column("seconds", "Time", show_seconds)
_SHARE = Column("share", "Share", "{:.1%}".format)
_TESTS = Column("tests", "Tests", "{:,}".format)
_CHANGE = (
    Column("name", "Test"),
    Column("before", "Before", show_seconds),
    Column("after", "After", show_seconds),
    Column("ratio", "Change", "{:,.1f}x".format),
)
_COMMITS = (
    Column("commits", "Began in"),
    Column("last_fast_commit", None),
    Column("first_slow_commit", None),
)


def slowest_table(history: History, by: str) -> Table:
    if by == "test":
        return _tests(history)
    if by in ("fixture", "import"):
        costs = (rank_fixtures if by == "fixture" else rank_imports)(history.profile)
        kind = Column("kind", "Scope" if by == "fixture" else "Kind")
        columns = [Column("name", by.title()), _TIME, kind, _TESTS]
        return Table("rows", f"Dearest {by}s", columns, list(map(vars, costs)), _NOT_MEASURED)
    noun = "operator" if by == "op" else by
    columns = [Column("name", noun.title()), _TIME, _SHARE, _TESTS]
    totals: Sequence[Total]
    if by in ("function", "file"):
        totals = total_by(history.seconds, file_of if by == "file" else function_of)
    else:
        totals = total_by_part(history, noun)
    if by == "op":
        columns.insert(2, Column("backward_seconds", "Of it backward", show_seconds))
    return Table("rows", f"Test time by {noun}", columns, list(map(vars, totals)))


def _tests(history: History) -> Table:
    rows = [
        {
            "name": row.test,
            "seconds": row.seconds,
            "median": row.median,
            "p95": row.p95,
            "share": row.share,
            "samples": len(row.timing.seconds),
            "compile_seconds": row.timing.compile_seconds or None,
            "gpu_memory_bytes": row.timing.gpu_memory or None,
            "memory_bytes": row.timing.memory or None,
        }
        for row in todays_tests(history.profile, usual_selection(history.profile))
    ]
    varied = any(row["samples"] != 1 for row in rows)
    columns = [
        Column("name", "Test"),
        _TIME,
        Column("median", "Median" if varied else None, show_seconds),
        Column("p95", "p95" if varied else None, show_seconds),
        _SHARE,
        Column("samples", None),
        Column("compile_seconds", "Last compile", show_seconds),
        Column("gpu_memory_bytes", "GPU memory", show_bytes),
        Column("memory_bytes", "Memory", show_bytes),
    ]
    return Table("rows", "Slowest tests", columns, rows)


def regressions_table(regressions: list[Regression]) -> Table:
    columns = [
        *_CHANGE,
        Column("samples", "Slow runs", str),
        Column("run", "Since"),
        Column("commit", None),
        *_COMMITS,
        Column("kind", None),
    ]
    rows = []
    for each in regressions:
        row: dict[str, object] = {**vars(each), **_run(each.run), **_change(each)}
        row |= _commits(each.last_fast_commit, each.run.commit if each.run else None)
        row["kind"] = "suite" if each.test == WHOLE_SUITE else "test"
        rows.append(row)
    return Table("regressions", "Slowed down", columns, rows)


def earlier_slowdowns_table(slowdowns: list[Slowdown]) -> Table:
    columns = [*_CHANGE, Column("week", "Week of"), *_COMMITS]
    rows = []
    for each in slowdowns:
        week = datetime.fromtimestamp(each.monday, UTC).date().isoformat()
        commits = _commits(each.last_fast_commit, each.first_slow_commit)
        rows.append({**_change(each), "week": week, **commits})
    return Table("earlier", "Slowed down earlier in the year", columns, rows)


def _change(slowed: Regression | Slowdown) -> dict[str, object]:
    ratio = slowed.after / slowed.before if slowed.before else None
    return {"name": slowed.test, "before": slowed.before, "after": slowed.after, "ratio": ratio}


def _commits(last_fast: str | None, first_slow: str | None) -> dict[str, object]:
    shown = commit_range(last_fast, first_slow)
    return {"commits": shown, "last_fast_commit": last_fast, "first_slow_commit": first_slow}


def flaky_table(flaky: list[Flaky]) -> Table:
    columns = [
        Column("name", "Test"),
        Column("flakes", "Flaked", str),
        Column("runs", "Of runs", str),
        Column("lost", "Time lost", show_seconds),
        Column("run", "Last in"),
        Column("commit", "Commit"),
    ]
    rows = [{**vars(each), **_run(each.last), "name": each.test} for each in flaky]
    return Table("flaky", "Flaky tests", columns, rows)


def _run(record: RunRecord | None) -> dict[str, str | None]:
    commit = record.commit[:12] if record and record.commit else None
    return {"run": record.id if record else None, "commit": commit}
