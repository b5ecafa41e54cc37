"""``shardctl ops``: time and memory by operator."""

from __future__ import annotations

import click
import msgspec

from ...durations.errors import ShardctlError
from ...durations.operators.names import load_names
from ...durations.operators.records import Benchmark
from ...durations.operators.totals import FIGURES, Row, by_model, by_operator, side_by_side
from ...durations.project import project_root
from ...durations.store.location import StoreLocation
from ...durations.units import show_bytes
from ..options import format_option, store_option
from ..output.tables import FORMATS, Column, Table, print_tables
from ..output.terminal import warn
from .ops_sources import find_benchmark

_show_milliseconds = "{:.4f}".format
_KEY_FIELDS = {"call": ("operator", "inputs"), "op": ("operator",), "model": ("model",)}
"""For each choice of ``--by``, the fields that identify a row."""
_FIGURES_BY_WORD = {figure.split("_")[0]: figure for figure in FIGURES}
"""For each choice of ``--sort``, its field: ``forward`` stands for ``forward_ms``."""


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--by",
    type=click.Choice(list(_KEY_FIELDS)),
    default="call",
    show_default=True,
    help="Show one row for each call, or add the calls up by operator or by model.",
)
@click.option(
    "--compare",
    is_flag=True,
    help="Show two sources side by side, with their ratio. If you name only one SOURCE, it is "
    "compared with the default source.",
)
@click.option(
    "--sort",
    type=click.Choice(list(_FIGURES_BY_WORD)),
    help="Sort the rows by this figure, the largest first.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Show only the first N rows. Without --sort or --compare, those have the longest "
    "forward times.",
)
@format_option(*FORMATS, "text")
@click.option(
    "--profile",
    metavar="NAME",
    help="Use the measurements from this hardware profile.  "
    "[default: the profile that was measured last]",
)
@store_option
def command(
    sources: tuple[str, ...],
    by: str,
    compare: bool,
    sort: str | None,
    top: int | None,
    output: str,
    profile: str | None,
    store: StoreLocation,
) -> None:
    """List each operator's forward time, backward time and memory.

    SOURCE says which measurements to show. It is a hardware profile, a run id, a folder of run
    logs, or an opperf report (a file, or the name of an imported one). Without a SOURCE, the
    command shows everything from the profile that was measured last.

    \b
    Example:
      shardctl run --kernels --op-trace traces/ -- --measure
      shardctl ops --by model
      shardctl ops --compare cpu "cuda:NVIDIA H100"
      shardctl ops opperf.md --top 10 --format markdown
    """
    names = _source_names(sources, compare=compare)
    benchmarks = [find_benchmark(name, store, profile) for name in names]
    if compare:
        table = _comparison(benchmarks, by)
    else:
        table = _listing(benchmarks[0], by)
        if top and sort is None:
            sort = "forward"
        if output == "json" and by == "call":
            table.columns = [*table.columns, Column("models", None)]
    if sort is not None:
        figure = _FIGURES_BY_WORD[sort]
        table.rows = sorted(table.rows, key=lambda row: -(row[figure] or 0))
    table.keep_top(top)
    json_fields = {"source": benchmarks[0].name, "profile": benchmarks[0].profile}
    if compare:
        json_fields |= {"other_source": benchmarks[1].name, "other_profile": benchmarks[1].profile}
    print_tables([table], output, **json_fields)


def _source_names(sources: tuple[str, ...], *, compare: bool) -> list[str | None]:
    """Return the sources to show. If the first is left out, None stands for the default."""
    needed = 2 if compare else 1
    if len(sources) == needed:
        return list(sources)
    if len(sources) == needed - 1:
        return [None, *sources]
    raise click.UsageError("give one SOURCE, or two with --compare")


def _listing(benchmark: Benchmark, by: str) -> Table:
    columns = [Column(key, key.title()) for key in _KEY_FIELDS[by]]
    if by != "call":
        columns.append(Column("calls", "Calls", "{:,}".format))
    kind = "Avg" if by == "call" else "Total"
    columns += [
        Column("memory_bytes", "Max Mem Usage", show_bytes),
        Column("forward_ms", f"{kind} Forward Time (ms)", _show_milliseconds),
        Column("backward_ms", f"{kind} Backward Time (ms)", _show_milliseconds),
    ]
    return _table(f"Operators {_origin(benchmark)}", columns, _rows(benchmark, by), by)


def _comparison(benchmarks: list[Benchmark], by: str) -> Table:
    first, second = benchmarks
    rows = side_by_side(_rows(first, by), _rows(second, by), _KEY_FIELDS[by])
    if all(row["forward_ratio"] is None for row in rows):
        warn(f"{first.name} and {second.name} have no row in common")
    columns = [Column(key, key.title()) for key in _KEY_FIELDS[by]]
    for word, figure in _FIGURES_BY_WORD.items():
        show = show_bytes if word == "memory" else _show_milliseconds
        unit = "" if word == "memory" else " (ms)"
        columns += [
            Column(figure, f"A {word}{unit}", show),
            Column(f"other_{figure}", f"B {word}{unit}", show),
            Column(f"{word}_ratio", "B/A", "{:,.2f}x".format),
        ]
    return _table(f"A: {_origin(first)}; B: {_origin(second)}", columns, rows, by)


def _table(title: str, columns: list[Column], rows: list[Row], by: str) -> Table:
    return Table("rows", title, columns, rows, widest_key=_KEY_FIELDS[by][-1], missing="---")


def _rows(benchmark: Benchmark, by: str) -> list[Row]:
    if by == "call":
        return [msgspec.structs.asdict(row) for row in benchmark.rows]
    if by == "op":
        return by_operator(benchmark.rows, load_names(project_root()))
    totals = by_model(benchmark.rows)
    if totals:
        return totals
    raise ShardctlError(
        f"{benchmark.name}: does not say which models make its calls",
        hint="measure a trace with `shardctl run --kernels --op-trace PATH -- --measure`",
    )


def _origin(benchmark: Benchmark) -> str:
    """Return the words of a title that say where the figures come from."""
    if benchmark.profile is None:
        return f"in {benchmark.name}"
    run = "" if benchmark.name == benchmark.profile else f" in {benchmark.name}"
    return f"measured on {benchmark.profile}{run}"
