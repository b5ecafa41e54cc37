"""The tables of ``shardctl profile``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from ...durations.operators.records import ProfileHistory
from ...durations.units import show_count
from ..output.tables import Column, Table, print_tables

_show_integer = "{:,.0f}".format
_COLUMNS = (
    Column("share", "Time (%)", lambda share: f"{100 * share:.1f}"),
    Column("total_ns", "Total Time (ns)", _show_integer),
    Column("calls", "Instances", _show_integer),
    Column("average_ns", "Avg (ns)", _show_integer),
    Column("min_ns", "Min (ns)", _show_integer),
    Column("max_ns", "Max (ns)", _show_integer),
    Column("name", "Name"),
)
_MOST_CHANGES_SHOWN = 3


def show_profiles(
    profiles: Sequence[ProfileHistory], output: str, top: int | None, *, several: bool = False
) -> None:
    """Print each test's `top` kernels. With `several`, JSON and CSV name the test in each row."""
    if output in ("json", "csv"):
        _print_as_one_table(profiles, output, top, several=several)
        return
    tables = []
    for profiled in profiles:
        title = ": ".join(filter(None, [profiled.test, profiled.profiles[-1].title]))
        table = Table(
            "kernels",
            title,
            _COLUMNS,
            _rows(profiled),
            if_empty="none ran",
            widest_key="name",
            remarks=_remarks(profiled),
        )
        table.keep_top(top)
        tables.append(table)
    print_tables(tables, output)


def _print_as_one_table(
    profiles: Sequence[ProfileHistory], output: str, top: int | None, *, several: bool
) -> None:
    rows = []
    for profiled in profiles:
        rows += _rows(profiled)[: top or None]
    if several:
        table = Table("kernels", "", [Column("test", None), *_COLUMNS], rows)
        print_tables([table], output, profiles=[_json_fields(profiled) for profiled in profiles])
    else:
        print_tables([Table("kernels", "", _COLUMNS, rows)], output, **_json_fields(profiles[0]))


def _rows(profiled: ProfileHistory) -> list[dict[str, Any]]:
    latest = profiled.profiles[-1]
    rows = []
    for kernel in latest.kernels:
        row = msgspec.structs.asdict(kernel)
        row["test"] = profiled.test
        row["share"] = kernel.total_ns / (latest.total_ns or 1)
        row["average_ns"] = kernel.total_ns / kernel.calls if kernel.calls else None
        rows.append(row)
    return rows


def _json_fields(profiled: ProfileHistory) -> dict[str, object]:
    latest = profiled.profiles[-1]
    return {
        "test": profiled.test or None,
        "kind": latest.kind,
        "source": latest.source,
        "total_ns": latest.total_ns,
        "wall_ns": latest.wall_ns,
        "outside_ns": latest.outside_ns,
        "changes": profiled.changes(),
    }


def _remarks(profiled: ProfileHistory) -> list[str]:
    latest = profiled.profiles[-1]
    noun = "operator" if latest.kind == "aten" else "kernel"
    total = f"{_show_milliseconds(latest.total_ns)} in {show_count(len(latest.kernels), noun)}"
    if latest.wall_ns and latest.outside_ns is not None:
        outside = _show_milliseconds(latest.outside_ns)
        wall = _show_milliseconds(latest.wall_ns)
        share = latest.outside_ns / latest.wall_ns
        total += f"; {outside} of the {wall} wall time ({share:.0%}) was outside any kernel"
    changes = [
        f"since its previous profile: {change.change_ns / 1e6:+,.3f} ms in {change.name}"
        for change in profiled.changes()[:_MOST_CHANGES_SHOWN]
    ]
    return [total, *changes]


def _show_milliseconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:,.3f} ms"
