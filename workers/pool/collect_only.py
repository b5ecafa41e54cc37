"""Collecting a suite in a process of its own, without running it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError
from ...scheduler.results.events import Collected, Uncollected, Walk
from ..protocol import (
    Answer,
    AppliedSetting,
    CollectionDone,
    Finishing,
    ImportFiles,
    OwnTests,
    ProcessSettings,
    Stop,
    WalkDone,
)
from .child import ChildConnection, Launch, start_error, wait_for_messages
from .process import Killed, PytestProcess


@dataclass(frozen=True)
class CollectedSuite:
    """What pytest has found with some arguments."""

    hello: WalkDone
    collections: list[Collected]
    errors: list[Uncollected]
    warnings: list[str]
    applied: dict[str, list[AppliedSetting]]
    """With `explains`, the rules and markers that apply to each test."""

    @property
    def walk(self) -> Walk:
        return self.hello.walk

    @property
    def tests(self) -> list[str]:
        return [test for collected in self.collections for test in collected.tests]

    @property
    def files(self) -> list[str]:
        return self.walk.files


def collect_suite(
    pytest_args: Sequence[str],
    *,
    imports: bool = True,
    cwd_first: bool = False,
    explains: bool = False,
) -> CollectedSuite:
    """Every test that pytest selects. A file that cannot be imported is among the errors.

    Without `imports`, pytest only walks the folders.
    """
    errors: dict[str, Uncollected] = {}
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch:
        settings = ProcessSettings(cwd_first=cwd_first, writes_reports=False, explains=explains)
        launch = Launch(pytest_args, Path(scratch), settings)
        suite = None
        # Each further round leaves out one more file that kills the process that imports it.
        while suite is None:
            suite = _collect_once(launch, errors, imports=imports)
    return suite


def _collect_once(
    launch: Launch, errors: dict[str, Uncollected], *, imports: bool
) -> CollectedSuite | None:
    """Adds to `errors`. Returns None if a file has killed the process."""
    child = ChildConnection(launch)
    process = PytestProcess(child)
    left_out = set(errors)
    hello = None
    suite = None
    collections = []
    for message in wait_for_messages(process):
        if isinstance(message, WalkDone):
            hello = message
            files = hello.walk.files if imports else []
            process.send(ImportFiles([file for file in files if file not in errors]))
        elif isinstance(message, Collected):
            collections.append(message)
        elif isinstance(message, Uncollected) and message.outcome == "error":
            errors[message.name] = message
        elif isinstance(message, CollectionDone):
            assert hello is not None
            suite = CollectedSuite(
                hello, collections, list(errors.values()), message.warnings, message.applied
            )
            process.send(OwnTests(message.order, part="tests"))
            process.send(Stop())
        elif isinstance(message, Finishing):
            process.send(Answer(more_follows=True))
        elif isinstance(message, Killed) and isinstance(message.victim, Uncollected):
            if message.victim.name in left_out:
                raise _unavoidable_import(message.victim)
            errors[message.victim.name] = message.victim
            return None
    if suite is None or (process.done is not None and process.done.refusal):
        raise start_error(process.done, child.output)
    return suite


def _unavoidable_import(error: Uncollected) -> ShardctlError:
    """pytest imports a file unasked if an argument names its tests."""
    return ShardctlError(
        f"{error.name}: cannot be imported: {error.message}",
        hint="mend it, or take its tests out of the arguments after --",
    )
