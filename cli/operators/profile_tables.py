"""The tables of ``shardctl profile``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from ...durations.operators.records import Profiled
from ...durations.units import show_count
from ..output.tables import Column, Table, print_tables

_WHOLE = "{:,.0f}".format
_COLUMNS = (
    Column("share", "Time (%)", lambda share: f"{100 * share:.1f}"),
    Column("total_ns", "Total Time (ns)", _WHOLE),
    Column("calls", "Instances", _WHOLE),
    Column("average_ns", "Avg (ns)", _WHOLE),
    Column("min_ns", "Min (ns)", _WHOLE),
    Column("max_ns", "Max (ns)", _WHOLE),
    Column("name", "Name"),
)
_CHANGES_TOLD = 3


def show_profiles(
    profiles: Sequence[Profiled], output: str, top: int | None, *, several: bool = False
) -> None:
    """Programs get one table; that of `several` tests says whose each row is."""
    if output in ("json", "csv"):
        columns = [Column("test", None), *_COLUMNS] if several else _COLUMNS
        rows = [row for each in profiles for row in _rows(each)[: top or None]]
        facts = {"profiles": list(map(_facts, profiles))} if several else _facts(profiles[0])
        print_tables([Table("kernels", "", columns, rows)], output, **facts)
        return
    tables = []
    for each in profiles:
        rows, remarks = _rows(each), _remarks(each)
        title = ": ".join(filter(None, [each.test, each.profiles[-1].title]))
        table = Table("kernels", title, _COLUMNS, rows, "none ran", long="name", remarks=remarks)
        table.cut(top)
        tables.append(table)
    print_tables(tables, output)


def _rows(profiled: Profiled) -> list[dict[str, Any]]:
    latest = profiled.profiles[-1]
    whole = latest.total_ns or 1
    return [
        msgspec.structs.asdict(kernel)
        | {"test": profiled.test, "share": kernel.total_ns / whole}
        | {"average_ns": kernel.total_ns / kernel.calls if kernel.calls else None}
        for kernel in latest.kernels
    ]


def _facts(profiled: Profiled) -> dict[str, object]:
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


def _remarks(profiled: Profiled) -> list[str]:
    latest = profiled.profiles[-1]
    noun = "operator" if latest.kind == "aten" else "kernel"
    total = f"{_ms(latest.total_ns)} in {show_count(len(latest.kernels), noun)}"
    if latest.wall_ns and latest.outside_ns is not None:
        total += (
            f"; {_ms(latest.outside_ns)} of the {_ms(latest.wall_ns)} wall time "
            f"({latest.outside_ns / latest.wall_ns:.0%}) was outside any kernel"
        )
    changes = [
        f"since its previous profile: {each.change_ns / 1e6:+,.3f} ms in {each.name}"
        for each in profiled.changes()[:_CHANGES_TOLD]
    ]
    return [total, *changes]


def _ms(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:,.3f} ms"
