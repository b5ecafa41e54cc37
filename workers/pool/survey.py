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
    Applied,
    Collect,
    Finishing,
    Hello,
    Keep,
    ProcessSettings,
    Ready,
    Stop,
)
from .child import Child, Launch, messages, refusal
from .process import Killed, PytestProcess


@dataclass(frozen=True)
class CollectedSuite:
    hello: Hello
    collections: list[Collected]
    errors: list[Uncollected]
    warnings: list[str]
    applied: dict[str, list[Applied]]

    @property
    def walk(self) -> Walk:
        return self.hello.walk

    @property
    def tests(self) -> list[str]:
        return [test for collected in self.collections for test in collected.tests]

    @property
    def files(self) -> list[str]:
        return self.walk.files


def survey(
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
        while (found := _try(launch, errors, imports=imports)) is None:
            pass  # One more file is known to kill the process that imports it.
    return found


def _try(launch: Launch, errors: dict[str, Uncollected], *, imports: bool) -> CollectedSuite | None:
    child = Child(launch)
    process, left_out = PytestProcess(child), set(errors)
    hello, found, collections = None, None, []
    for message in messages(process):
        if isinstance(message, Hello):
            hello = message
            process.send(Collect([f for f in hello.walk.files if imports and f not in errors]))
        elif isinstance(message, Collected):
            collections.append(message)
        elif isinstance(message, Uncollected) and message.outcome == "error":
            errors[message.name] = message
        elif isinstance(message, Ready):
            assert hello is not None
            found = CollectedSuite(
                hello, collections, list(errors.values()), message.warnings, message.applied
            )
            process.send(Keep(message.order, part="tests"))
            process.send(Stop())
        elif isinstance(message, Finishing):
            process.send(Answer(more_follows=True))
        elif isinstance(message, Killed) and isinstance(message.victim, Uncollected):
            if message.victim.name in left_out:
                raise _unavoidable(message.victim)
            errors[message.victim.name] = message.victim
            return None
    if found is None or (process.done is not None and process.done.refusal):
        raise refusal(process.done, child.output)
    return found


def _unavoidable(error: Uncollected) -> ShardctlError:
    """pytest imports a file unasked if an argument names its tests."""
    return ShardctlError(
        f"{error.name}: cannot be imported: {error.message}",
        hint="mend it, or take its tests out of the arguments after --",
    )
