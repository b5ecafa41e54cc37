"""Benchmarks and profiles. They are files beside the store, so that no plan has to read them.

A subject is one benchmark, or the profiles of one test. A writer never replaces a file. It adds one
that holds what it has read and what it has measured, and then deletes the files that it has read.
Readers join the files of one subject, so two writers lose nothing.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from ..backends import open_store
from ..backends.base import Backend
from ..errors import ShardctlError, Warn
from ..jsonio import decode_versioned
from ..store.location import StoreLocation, StoreUnavailable
from .records import Benchmark, KernelProfile, OpRow, ProfileHistory

T = TypeVar("T", Benchmark, ProfileHistory)

KEPT_PROFILES = 6
"""For each test."""

_BENCHMARK_FOLDER = "operators"
_PROFILE_FOLDER = "profiles"
_FORMATS = {Benchmark: "shardctl-benchmark", ProfileHistory: "shardctl-kernels"}


def save_benchmark(store: StoreLocation, benchmark: Benchmark) -> None:
    """A run's rows join those that it has saved for the same profile. An import stands alone."""
    backend = open_store(store)
    content = benchmark.rows if benchmark.profile is None else benchmark.profile
    subject = _subject(_BENCHMARK_FOLDER, benchmark.name, content)
    earlier = _load_subject(backend, subject, Benchmark)
    if benchmark.profile is not None:
        benchmark = _join_benchmarks([*earlier.values(), benchmark])
    _save(backend, subject, benchmark, replacing=earlier)


def load_benchmarks(store: StoreLocation, warn: Warn) -> list[Benchmark]:
    """All benchmarks of a store, oldest first."""
    found = map(_join_benchmarks, _load_all(open_store(store), _BENCHMARK_FOLDER, Benchmark, warn))
    return sorted(found, key=lambda benchmark: (benchmark.time, benchmark.name))


def newest_rows(benchmarks: Iterable[Benchmark]) -> list[OpRow]:
    """Each call's last measurement, with every model that is known to make it."""
    rows: dict[tuple[str, str], OpRow] = {}
    for benchmark in benchmarks:
        for row in benchmark.rows:
            key = row.operator, row.inputs
            earlier_models = rows[key].models if key in rows else {}
            rows[key] = msgspec.structs.replace(row, models=earlier_models | row.models)
    return [rows[key] for key in sorted(rows)]


def add_profile(store: StoreLocation, test: str, profile: KernelProfile) -> ProfileHistory:
    """Save a test's newest profile, and return it with the earlier ones."""
    backend = open_store(store)
    subject = _subject(_PROFILE_FOLDER, test)
    found = _load_subject(backend, subject, ProfileHistory)
    earlier = _join_profiles(list(found.values())).profiles if found else []
    if earlier and (earlier[-1].kind, earlier[-1].kernels) == (profile.kind, profile.kernels):
        earlier.pop()  # The same file again is no new profile.
    profiled = ProfileHistory(test, [*earlier, profile][-KEPT_PROFILES:])
    _save(backend, subject, profiled, replacing=found)
    return profiled


def profile_files(store: StoreLocation) -> list[str]:
    """The names of the profiles' files, which differ once a profile has changed."""
    return open_store(store).attachments(_PROFILE_FOLDER)


def load_profiles(store: StoreLocation, warn: Warn) -> list[ProfileHistory]:
    return list(
        map(_join_profiles, _load_all(open_store(store), _PROFILE_FOLDER, ProfileHistory, warn))
    )


def copy_measurements(source: Backend, target: Backend) -> None:
    for folder in (_BENCHMARK_FOLDER, _PROFILE_FOLDER):
        for name in source.attachments(folder):
            data = source.read_attachment(name)
            if data is not None:
                target.write_attachment(name, data)


def _join_benchmarks(parts: list[Benchmark]) -> Benchmark:
    if len(parts) == 1 or parts[-1].profile is None:
        return parts[-1]
    return msgspec.structs.replace(parts[-1], rows=newest_rows(parts))


def _join_profiles(parts: list[ProfileHistory]) -> ProfileHistory:
    if len(parts) == 1:
        return parts[0]
    distinct = {}
    for part in parts:
        for profile in part.profiles:
            distinct[msgspec.json.encode(profile)] = profile
    oldest_first = sorted(distinct.values(), key=lambda profile: profile.time)
    return ProfileHistory(parts[0].test, oldest_first[-KEPT_PROFILES:])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _subject(folder: str, *key: object) -> str:
    """What the names of a subject's files begin with."""
    return f"{folder}/{_digest(msgspec.json.encode(key))}"


def _subject_of(name: str) -> str:
    return name.removesuffix(".json").partition("-")[0]


def _save(
    backend: Backend, subject: str, content: Benchmark | ProfileHistory, replacing: Iterable[str]
) -> None:
    data = msgspec.json.encode(content) + b"\n"
    name = f"{subject}-{_digest(data)}.json"
    backend.write_attachment(name, data)
    for earlier in set(replacing) - {name}:
        backend.delete_attachment(earlier)


def _load(backend: Backend, name: str, kind: type[T]) -> T | None:
    data = backend.read_attachment(name)
    if data is None:
        return None
    place = backend.place_of(name)
    return decode_versioned(data, place, kind, name=_FORMATS[kind], version=1, remedy="delete it")


def _load_subject(backend: Backend, subject: str, kind: type[T]) -> dict[str, T]:
    """What each file of a subject holds, by the file's name."""
    found = {}
    folder, _, _ = subject.partition("/")
    for name in backend.attachments(folder):
        if _subject_of(name) != subject:
            continue
        if content := _load(backend, name, kind):
            found[name] = content
    return found


def _load_all(backend: Backend, folder: str, kind: type[T], warn: Warn) -> list[list[T]]:
    """For each subject, what its files hold."""
    by_subject = defaultdict(list)
    for name in backend.attachments(folder):
        try:
            if content := _load(backend, name, kind):
                by_subject[_subject_of(name)].append(content)
        except StoreUnavailable:
            raise
        except ShardctlError as error:
            warn(f"{error.message}; passed over")
    return list(by_subject.values())
