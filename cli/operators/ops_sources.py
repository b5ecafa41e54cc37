"""The benchmarks that ``shardctl ops`` can be given: profiles, runs, imports, files and logs."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...durations.errors import ShardctlError, quote
from ...durations.files import as_unicode, read_bytes
from ...durations.formats import InputFile, is_own_file
from ...durations.operators.nsys import is_nsys
from ...durations.operators.opperf import HINT, read_opperf
from ...durations.operators.records import PROPERTY, Benchmark, OpRow
from ...durations.operators.storage import load_benchmarks, newest_rows
from ...durations.store.location import StoreLocation
from ...scheduler.results.runs import SuiteRun, read_runs, valid_results
from ..output.terminal import warn

_HOW_TO_MEASURE = "measure with `shardctl run --kernels -- --measure`, or give an opperf report"
_MOST_NAMES_IN_HINT = 12


def measured_in(runs: Iterable[SuiteRun]) -> list[Benchmark]:
    """Return one benchmark for each run and profile, in the order of the runs."""
    benchmarks = []
    for run in runs:
        rows_by_profile: dict[str, list[OpRow]] = defaultdict(list)
        for log in run.logs:
            for result in valid_results(log):
                if result.properties and not result.failed:
                    rows_by_profile[log.started.profile] += _rows_in(result.properties)
        for profile, rows in rows_by_profile.items():
            if rows:
                benchmarks.append(Benchmark(run.started.run, rows, profile, run.started.time))
    return benchmarks


def find_benchmark(name: str | None, store: StoreLocation, profile: str | None) -> Benchmark:
    """Find the source `name`: a file, a profile, a run, an import or a folder, in this order."""
    if name is not None and (name == "-" or os.path.isfile(name)):
        return _read_path(Path(name), profile)
    saved = load_benchmarks(store, warn)
    # Only a run's measurements have a profile. An imported report has none.
    measured = [benchmark for benchmark in saved if benchmark.profile is not None]
    name = name or profile or _default_source(saved)
    on_profile = [benchmark for benchmark in measured if benchmark.profile == name]
    if on_profile:
        return Benchmark(name, newest_rows(on_profile), name)
    named = [benchmark for benchmark in saved if benchmark.name == name]
    if named and named[-1].profile is None:
        return named[-1]
    if named:
        of_run = [benchmark for benchmark in named if benchmark.profile]
        return _of_one_profile(name, of_run, profile)
    if os.path.isdir(name):
        return _read_path(Path(name), profile)
    raise ShardctlError(
        f"{quote(name)} is no file, and no profile, run or import with measurements",
        hint=_hint_at_sources(saved),
    )


def _default_source(saved: list[Benchmark]) -> str:
    """Return the profile that was measured last, or else the name of the last import."""
    if not saved:
        raise ShardctlError("no operator has been measured or imported", hint=_HOW_TO_MEASURE)
    for benchmark in reversed(saved):
        if benchmark.profile is not None:
            return benchmark.profile
    return saved[-1].name


def _hint_at_sources(saved: list[Benchmark]) -> str:
    if not saved:
        return _HOW_TO_MEASURE
    profiles = [benchmark.profile for benchmark in saved if benchmark.profile is not None]
    newest_names = [benchmark.name for benchmark in reversed(saved)]
    choices = list(dict.fromkeys(profiles + newest_names))[:_MOST_NAMES_IN_HINT]
    return f"choose from {', '.join(map(quote, choices))}"


def _read_path(path: Path, profile: str | None) -> Benchmark:
    """Read a run log, a folder of run logs, or an opperf report."""
    source = None if path.is_dir() else InputFile(path, read_bytes(path), warn)
    if source is None or is_own_file(source.data):
        return _of_one_profile(as_unicode(path), measured_in(read_runs([path])), profile)
    benchmark = read_opperf(source)
    if benchmark is not None:
        return benchmark
    if is_nsys(source.data):
        hint = "show it with `shardctl profile --from FILE`"
        raise source.error("is a report of Nsight Systems, not of operators", hint=hint)
    raise source.error("holds no table of operator benchmarks", hint=HINT)


def _of_one_profile(name: str, benchmarks: list[Benchmark], profile: str | None) -> Benchmark:
    """Join the benchmarks of `profile`. Without a profile, they must all have the same one."""
    chosen = [benchmark for benchmark in benchmarks if profile in (None, benchmark.profile)]
    profiles = sorted({str(benchmark.profile) for benchmark in chosen})
    if not profiles:
        where = f" on {quote(profile)}" if profile else ""
        raise ShardctlError(f"{name}: holds no operator's measurement{where}", hint=_HOW_TO_MEASURE)
    if len(profiles) > 1:
        raise ShardctlError(
            f"{name}: was measured on {', '.join(map(quote, profiles))}",
            hint="choose one with --profile",
        )
    return Benchmark(name, newest_rows(chosen), profiles[0])


def _rows_in(properties: Iterable[tuple[str, str]]) -> list[OpRow]:
    """Return the measurements among the properties that a test has recorded."""
    rows = []
    for name, value in properties:
        if name == PROPERTY:
            # Any test may record a property of this name, with any value.
            with contextlib.suppress(ValueError, RecursionError):
                rows.append(msgspec.json.decode(value, type=OpRow))
    return rows
