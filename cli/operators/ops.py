"""``shardctl ops``: time and memory by operator."""

from __future__ import annotations

import click
import msgspec

from ...durations.errors import ShardctlError
from ...durations.operators.names import load_names
from ...durations.operators.records import Benchmark
from ...durations.operators.totals import FIGURES, Row, by_model, by_operator, side_by_side
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import project_root
from ...durations.units import show_bytes
from ..options import format_option, store_option
from ..output.tables import FORMATS, Column, Table, print_tables
from ..output.terminal import warn
from .ops_sources import find_benchmark

_MS = "{:.4f}".format
_KEYS = {"call": ("operator", "inputs"), "op": ("operator",), "model": ("model",)}
_SORTS = {figure.split("_")[0]: figure for figure in FIGURES}


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--by",
    type=click.Choice(list(_KEYS)),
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
    type=click.Choice(list(_SORTS)),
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
    if len(sources) not in ((1, 2) if compare else (0, 1)):
        raise click.UsageError("give one SOURCE, or two with --compare")
    wanted = [None, None, *sources][-2 if compare else -1 :]
    benchmarks = [find_benchmark(name, store, profile) for name in wanted]
    table = _comparison(benchmarks, by) if compare else _listing(benchmarks[0], by)
    if figure := _SORTS.get(sort or ("forward" if top and not compare else "")):
        table.rows = sorted(table.rows, key=lambda row: -(row[figure] or 0))
    if output == "json" and by == "call" and not compare:
        table.columns = [*table.columns, Column("models", None)]
    table.cut(top)
    facts = {"source": benchmarks[0].name, "profile": benchmarks[0].profile}
    if compare:
        facts |= {"other_source": benchmarks[1].name, "other_profile": benchmarks[1].profile}
    print_tables([table], output, **facts)


def _listing(benchmark: Benchmark, by: str) -> Table:
    kind = "Avg" if by == "call" else "Total"
    columns = [
        *(Column(key, key.title()) for key in _KEYS[by]),
        *([] if by == "call" else [Column("calls", "Calls", "{:,}".format)]),
        Column("memory_bytes", "Max Mem Usage", show_bytes),
        Column("forward_ms", f"{kind} Forward Time (ms)", _MS),
        Column("backward_ms", f"{kind} Backward Time (ms)", _MS),
    ]
    title = f"Operators {_origin(benchmark)}"
    return Table("rows", title, columns, _rows(benchmark, by), long=_KEYS[by][-1], missing="---")


def _comparison(benchmarks: list[Benchmark], by: str) -> Table:
    first, second = benchmarks
    rows = side_by_side(_rows(first, by), _rows(second, by), _KEYS[by])
    if not any(row["forward_ratio"] is not None for row in rows):
        warn(f"{first.name} and {second.name} have no row in common")
    columns = [Column(key, key.title()) for key in _KEYS[by]]
    for word, figure in _SORTS.items():
        show, unit = (show_bytes, "") if word == "memory" else (_MS, " (ms)")
        columns += [
            Column(figure, f"A {word}{unit}", show),
            Column(f"other_{figure}", f"B {word}{unit}", show),
            Column(f"{word}_ratio", "B/A", "{:,.2f}x".format),
        ]
    title = f"A: {_origin(first)}; B: {_origin(second)}"
    return Table("rows", title, columns, rows, long=_KEYS[by][-1], missing="---")


def _rows(benchmark: Benchmark, by: str) -> list[Row]:
    if by == "call":
        return [msgspec.structs.asdict(row) for row in benchmark.rows]
    if by == "op":
        return by_operator(benchmark.rows, load_names(project_root()))
    if totals := by_model(benchmark.rows):
        return totals
    raise ShardctlError(
        f"{benchmark.name}: does not say which models make its calls",
        hint="measure a trace with `shardctl run --kernels --op-trace PATH -- --measure`",
    )


def _origin(benchmark: Benchmark) -> str:
    if benchmark.profile is None:
        return f"in {benchmark.name}"
    run = "" if benchmark.name == benchmark.profile else f" in {benchmark.name}"
    return f"measured on {benchmark.profile}{run}"
