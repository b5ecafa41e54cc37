"""Running one test under torch's profiler, in a process of its own. It leaves no run log."""

from __future__ import annotations

import importlib.util
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...durations.errors import ShardctlError, quote
from ...durations.ids import file_of
from ...durations.matching import find_test, match_files
from ...durations.operators.records import KernelProfile
from ...scheduler.results.events import Collected, Result, Uncollected
from ..bundled import missing_extra
from ..gpu.devices import any_devices, local_profile
from ..pool.survey import refusal
from ..pool.worker import Launch, Worker, messages
from ..protocol import Hello, Idle, RunTests, Settings


@dataclass(frozen=True)
class Profiling:
    result: Result
    profile: KernelProfile | None
    """None if the test died, or never got as far as its call."""


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise missing_extra("profiling a test", "torch")


def profile_test(name: str, arguments: Sequence[str], timeout: float | None) -> Profiling:
    """`name` is an id, or enough of one to tell it from the other tests."""
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch:
        out = Path(scratch, "kernels.json")
        own = ["-p", f"{__package__}.plugin", f"--shardctl-kernels-to={out}"]
        settings = Settings(junit=False, coverage_file=f"{scratch}/coverage")
        launch = Launch([*own, *arguments], Path(scratch), settings=settings, timeout=timeout)
        worker = Worker(launch)
        try:
            result = _run(worker, name)
        finally:
            worker.kill()
        if not out.exists():
            return Profiling(result, None)
        profile = msgspec.json.decode(out.read_bytes(), type=KernelProfile)
    profile.source = local_profile(any_devices()) if profile.kind == "cuda" else "cpu"
    profile.time = time.time()
    return Profiling(result, profile)


def _run(worker: Worker, name: str) -> Result:
    tests: list[str] = []
    uncollected: list[Uncollected] = []
    result = None
    for message in messages(worker):
        if isinstance(message, Hello):
            files = message.walk.files
            worker.collect(list(match_files([file_of(name)], files).values()) or files)
        elif isinstance(message, Collected):
            tests += message.tests
        elif isinstance(message, Uncollected):
            uncollected.append(message)
        elif isinstance(message, Idle) and not worker.has_run:
            worker.run(RunTests([[_chosen(name, tests, uncollected)]], last=True))
        elif isinstance(message, Result):
            result = message
    if result is None:
        raise _not_found(name, uncollected) if uncollected else refusal(worker)
    return result


def _chosen(name: str, tests: Collection[str], uncollected: list[Uncollected]) -> str:
    if test := find_test(name, tests):
        return test
    raise _not_found(name, uncollected)


def _not_found(name: str, uncollected: list[Uncollected]) -> ShardctlError:
    causes = [f"; {each.name} was not collected: {each.message}" for each in uncollected[:3]]
    return ShardctlError(
        f"pytest finds no test {quote(name)}{''.join(causes)}",
        hint="give an id that `shardctl slow` prints, with --kernels for the torch suite's; "
        "pytest's arguments go after --",
    )
