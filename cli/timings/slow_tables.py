"""The tables of ``shardctl slow``."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ...dashboard.operators import total_by_part
from ...dashboard.rankings import (
    FlakyTest,
    SharedCost,
    Total,
    rank_fixtures,
    rank_imports,
    total_by,
)
from ...dashboard.regressions import Regression, commit_range
from ...dashboard.suite_slowdown import WHOLE_SUITE
from ...dashboard.todays_suite import todays_tests, usual_selection
from ...durations.estimates.history import History
from ...durations.ids import file_of, function_of
from ...durations.store.contents import RunRecord
from ...durations.units import show_bytes, show_seconds
from ..output.tables import Column, Table

if TYPE_CHECKING:
    from ...dashboard.trend_slowdowns import Slowdown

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
    """Return the table for one of the `GROUPINGS`."""
    if by == "test":
        return _tests_table(history)
    if by == "fixture":
        return _shared_costs_table(by, rank_fixtures(history.profile), kind_title="Scope")
    if by == "import":
        return _shared_costs_table(by, rank_imports(history.profile), kind_title="Kind")
    if by == "file":
        return _totals_table(by, total_by(history.seconds, file_of))
    if by == "function":
        return _totals_table(by, total_by(history.seconds, function_of))
    part = "operator" if by == "op" else by
    return _totals_table(part, total_by_part(history, part))


def _shared_costs_table(noun: str, costs: list[SharedCost], *, kind_title: str) -> Table:
    columns = [Column("name", noun.title()), _TIME, Column("kind", kind_title), _TESTS]
    rows = [vars(cost) for cost in costs]
    return Table("rows", f"Slowest {noun}s", columns, rows, if_empty=_NOT_MEASURED)


def _totals_table(noun: str, totals: Sequence[Total]) -> Table:
    columns = [Column("name", noun.title()), _TIME]
    if noun == "operator":
        columns.append(Column("backward_seconds", "Of it backward", show_seconds))
    columns += [_SHARE, _TESTS]
    return Table("rows", f"Test time by {noun}", columns, [vars(total) for total in totals])


def _tests_table(history: History) -> Table:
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
    has_spread = any(row["samples"] != 1 for row in rows)
    columns = [
        Column("name", "Test"),
        _TIME,
        Column("median", "Median" if has_spread else None, show_seconds),
        Column("p95", "p95" if has_spread else None, show_seconds),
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
    for regression in regressions:
        row = _change_fields(regression) | _commit_fields(regression) | _run_fields(regression.run)
        row["samples"] = regression.samples
        row["kind"] = "suite" if regression.test == WHOLE_SUITE else "test"
        rows.append(row)
    return Table("regressions", "Slowed down", columns, rows)


def earlier_slowdowns_table(slowdowns: list[Slowdown]) -> Table:
    columns = [*_CHANGE, Column("week", "Week of"), *_COMMITS]
    rows = []
    for slowdown in slowdowns:
        row = _change_fields(slowdown) | _commit_fields(slowdown)
        row["week"] = datetime.fromtimestamp(slowdown.monday, UTC).date().isoformat()
        rows.append(row)
    return Table("earlier", "Slowed down earlier in the year", columns, rows)


def _change_fields(slowdown: Regression | Slowdown) -> dict[str, object]:
    ratio = slowdown.after / slowdown.before if slowdown.before else None
    return {
        "name": slowdown.test,
        "before": slowdown.before,
        "after": slowdown.after,
        "ratio": ratio,
    }


def _commit_fields(slowdown: Regression | Slowdown) -> dict[str, object]:
    return {
        "commits": commit_range(slowdown.last_fast_commit, slowdown.first_slow_commit),
        "last_fast_commit": slowdown.last_fast_commit,
        "first_slow_commit": slowdown.first_slow_commit,
    }


def flaky_table(flaky_tests: list[FlakyTest]) -> Table:
    columns = [
        Column("name", "Test"),
        Column("flakes", "Flaked", str),
        Column("runs", "Of runs", str),
        Column("lost", "Time lost", show_seconds),
        Column("run", "Last in"),
        Column("commit", "Commit"),
    ]
    rows = [{**vars(flaky), **_run_fields(flaky.last), "name": flaky.test} for flaky in flaky_tests]
    return Table("flaky", "Flaky tests", columns, rows)


def _run_fields(record: RunRecord | None) -> dict[str, object]:
    if record is None:
        return {"run": None, "commit": None}
    return {"run": record.id, "commit": record.commit[:12] if record.commit else None}
