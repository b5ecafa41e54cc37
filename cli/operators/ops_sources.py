"""The benchmarks that ``shardctl ops`` can be given: profiles, runs, imports, files and logs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...durations.backends import open_store
from ...durations.errors import ShardctlError, quote
from ...durations.files import as_unicode, read_utf8
from ...durations.formats import InputFile, is_own_file
from ...durations.operators.nsys import is_nsys
from ...durations.operators.opperf import HINT, read_opperf
from ...durations.operators.records import PROPERTY, Benchmark, OpRow
from ...durations.operators.storage import load_benchmarks, newest_rows, save_benchmark
from ...durations.store.location import StoreLocation
from ...scheduler.results.runs import SuiteRun, read_runs, valid_results
from ..output.terminal import warn

_HOW = "measure with `shardctl run --kernels -- --measure`, or give an opperf report"


def measured_in(runs: Iterable[SuiteRun]) -> list[Benchmark]:
    """One benchmark for each run and profile, in the order of the runs."""
    found = []
    for run in runs:
        texts: dict[str, list[str]] = defaultdict(list)
        for log in run.logs:
            for result in valid_results(log):
                if result.properties and not result.failed:
                    texts[log.started.profile] += (v for k, v in result.properties if k == PROPERTY)
        for profile, own in texts.items():
            if rows := [row for text in own if (row := _decode(text))]:
                found.append(Benchmark(run.started.run, rows, profile, run.started.time))
    return found


def keep_measurements(store: StoreLocation, runs: Iterable[SuiteRun]) -> None:
    """Logs get pruned, or lie in a folder of artifacts that does not last."""
    try:
        for benchmark in measured_in(runs):
            save_benchmark(store, benchmark)
    except ShardctlError as error:
        open_store(store).warn_of(error, "the operators' measurements were not saved", warn)


def find_benchmark(name: str | None, store: StoreLocation, profile: str | None) -> Benchmark:
    """Without a name: the profile that was last measured on, or else the last import."""
    if name is not None and (name == "-" or os.path.isfile(name)):
        return _read(Path(name), profile)
    kept = load_benchmarks(store, warn)
    ours = [each for each in kept if each.profile is not None]
    name = name or profile or (ours[-1].profile if ours else kept[-1].name if kept else None)
    if name is None:
        raise ShardctlError("no operator has been measured or imported", hint=_HOW)
    if on_profile := [each for each in ours if each.profile == name]:
        return Benchmark(name, newest_rows(on_profile), name)
    named = [each for each in kept if each.name == name]
    if named and named[-1].profile is None:
        return named[-1]
    if named:
        return _one_profile(name, [each for each in named if each.profile], profile)
    if os.path.isdir(name):
        return _read(Path(name), profile)
    known = dict.fromkeys([*(e.profile for e in ours), *(e.name for e in reversed(kept))])
    raise ShardctlError(
        f"{quote(name)} is no file, and no profile, run or import with measurements",
        hint=f"choose from {', '.join(map(quote, list(known)[:12]))}" if known else _HOW,
    )


def _read(path: Path, profile: str | None) -> Benchmark:
    source = None if path.is_dir() else InputFile(path, read_utf8(path), warn)
    if source is None or is_own_file(source.data):
        return _one_profile(as_unicode(path), measured_in(read_runs([path])), profile)
    if benchmark := read_opperf(source):
        return benchmark
    if is_nsys(source.data):
        hint = "show it with `shardctl profile --from FILE`"
        raise source.error("is a report of Nsight Systems, not of operators", hint=hint)
    raise source.error("holds no table of operator benchmarks", hint=HINT)


def _one_profile(name: str, benchmarks: list[Benchmark], profile: str | None) -> Benchmark:
    chosen = [each for each in benchmarks if profile in (None, each.profile)]
    profiles = sorted({str(each.profile) for each in chosen})
    if not profiles:
        where = f" on {quote(profile)}" if profile else ""
        raise ShardctlError(f"{name}: holds no operator's measurement{where}", hint=_HOW)
    if len(profiles) > 1:
        raise ShardctlError(
            f"{name}: was measured on {', '.join(map(quote, profiles))}",
            hint="choose one with --profile",
        )
    return Benchmark(name, newest_rows(chosen), profiles[0])


def _decode(text: str) -> OpRow | None:
    try:
        return msgspec.json.decode(text, type=OpRow)
    except (ValueError, RecursionError):
        return None  # Any test may record a property of this name.
