"""Running one test under torch's profiler, in a process of its own. It leaves no run log."""

from __future__ import annotations

import contextlib
import importlib.util
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...durations.errors import ShardctlError, quote
from ...durations.ids import file_of
from ...durations.operators.records import KernelProfile
from ...durations.store.matching import find_test, match_files
from ...scheduler.results.events import TryResult, Uncollected
from ..bundled import missing_extra
from ..gpu.devices import any_devices, local_profile
from ..pool.child import ChildConnection, Launch, start_error, wait_for_messages
from ..pool.process import Killed, PytestProcess
from ..protocol import (
    Answer,
    CollectionDone,
    Failing,
    Finishing,
    ImportFiles,
    OwnTests,
    ProcessSettings,
    RunTests,
    WalkDone,
)


@dataclass(frozen=True)
class ProfiledTest:
    """How a profiled test ended, and where its time went."""

    result: TryResult
    profile: KernelProfile | None
    """None if the test died, or never got as far as its call."""


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise missing_extra("profiling a test", "torch")


def profile_test(name: str, arguments: Sequence[str], timeout: float | None) -> ProfiledTest:
    """Profile one test. `name` is its id, or enough of one to tell it from the other tests."""
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch:
        output = Path(scratch, "kernels.json")
        plugin_arguments = ["-p", f"{__package__}.plugin", f"--shardctl-kernels-to={output}"]
        launch = Launch(
            [*plugin_arguments, *arguments], Path(scratch), ProcessSettings(writes_reports=False)
        )
        result = _run(PytestProcess(ChildConnection(launch), timeout), name)
        if not output.exists():
            return ProfiledTest(result, None)
        profile = msgspec.json.decode(output.read_bytes(), type=KernelProfile)
    profile.source = local_profile(any_devices()) if profile.kind == "cuda" else "cpu"
    profile.time = time.time()
    return ProfiledTest(result, profile)


def _run(process: PytestProcess, name: str) -> TryResult:
    """Lead the process through collecting and running the one test, and return its result."""
    uncollected: list[Uncollected] = []
    result = None
    with contextlib.closing(wait_for_messages(process)) as stream:
        for message in stream:
            event = message.victim if isinstance(message, Killed) else message
            if isinstance(event, WalkDone):
                # If the name does not say which file the test is in, all files are imported.
                matching = match_files([file_of(name)], event.walk.files)
                process.send(ImportFiles(list(matching.values()) or event.walk.files))
            elif isinstance(event, Uncollected):
                uncollected.append(event)
            elif isinstance(event, CollectionDone):
                process.send(OwnTests(part="tests"))
                process.send(RunTests([[_chosen(name, event.order, uncollected)]]))
            elif isinstance(event, Failing | Finishing):
                process.send(Answer())
            elif isinstance(event, TryResult):
                result = event
    if result is not None:
        return result
    if uncollected:
        raise _not_found(name, uncollected)
    raise start_error(process.done, process.connection.output)


def _chosen(name: str, tests: Collection[str], uncollected: list[Uncollected]) -> str:
    if test := find_test(name, tests):
        return test
    raise _not_found(name, uncollected)


def _not_found(name: str, uncollected: list[Uncollected]) -> ShardctlError:
    causes = [f"; {event.name} was not collected: {event.message}" for event in uncollected[:3]]
    return ShardctlError(
        f"pytest finds no test {quote(name)}{''.join(causes)}",
        hint="give an id that `shardctl slow` prints, with --kernels for the torch suite's; "
        "pytest's arguments go after --",
    )
