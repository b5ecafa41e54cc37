"""Benchmarks and profiles on disk: beside the store, a file each, so that no plan reads them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import ShardctlError, Warn
from ..files import exists, read_utf8, write_atomic
from ..jsonio import decode_versioned
from ..storage import make_folder
from .records import Benchmark, KernelProfile, OpRow, Profiled

T = TypeVar("T", Benchmark, Profiled)

KEPT_PROFILES = 6

_FORMATS = {Benchmark: "shardctl-benchmark", Profiled: "shardctl-kernels"}


def save_benchmark(store: Path, benchmark: Benchmark) -> None:
    """A run adds to what it has measured on the profile; an import stands alone."""
    content = benchmark.rows if benchmark.profile is None else benchmark.profile
    path = _file(store.parent / "operators", benchmark.name, content)
    if benchmark.profile is not None and exists(path):
        rows = newest_rows([_load(path, Benchmark), benchmark])
        benchmark = msgspec.structs.replace(benchmark, rows=rows)
    _save(path, benchmark)


def load_benchmarks(store: Path, warn: Warn) -> list[Benchmark]:
    """Oldest first."""
    found = _load_all(_files(store.parent / "operators"), Benchmark, warn)
    return sorted(found, key=lambda benchmark: (benchmark.time, benchmark.name))


def newest_rows(benchmarks: Iterable[Benchmark]) -> list[OpRow]:
    """Each call's last measurement, with every model that is known to make it."""
    rows: dict[tuple[str, str], OpRow] = {}
    for row in (row for benchmark in benchmarks for row in benchmark.rows):
        key = row.operator, row.inputs
        rows[key] = msgspec.structs.replace(row, models=rows.get(key, row).models | row.models)
    return [rows[key] for key in sorted(rows)]


def add_profile(store: Path, test: str, profile: KernelProfile) -> Profiled:
    path = _file(store.parent / "profiles", test)
    earlier = _load(path, Profiled).profiles if exists(path) else []
    if earlier and (earlier[-1].kind, earlier[-1].kernels) == (profile.kind, profile.kernels):
        earlier.pop()  # The same file again is no new profile.
    profiled = Profiled(test, [*earlier, profile][-KEPT_PROFILES:])
    _save(path, profiled)
    return profiled


def profile_files(store: Path) -> list[Path]:
    return _files(store.parent / "profiles")


def load_profiles(files: Iterable[Path], warn: Warn) -> list[Profiled]:
    return _load_all(files, Profiled, warn)


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json")) if exists(folder) else []


def _file(folder: Path, *key: object) -> Path:
    return folder / f"{hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:20]}.json"


def _save(path: Path, content: Benchmark | Profiled) -> None:
    make_folder(path.parent)
    write_atomic(path, msgspec.json.encode(content) + b"\n")


def _load(path: Path, kind: type[T]) -> T:
    data = read_utf8(path)
    return decode_versioned(data, path, kind, name=_FORMATS[kind], version=1, remedy="delete it")


def _load_all(files: Iterable[Path], kind: type[T], warn: Warn) -> list[T]:
    found = []
    for path in files:
        try:
            found.append(_load(path, kind))
        except ShardctlError as error:
            warn(f"{error.message}; passed over")
    return found
