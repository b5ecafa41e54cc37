"""Collecting a suite in a process of its own, without running it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError
from ...scheduler.results.events import Collected, Uncollected, Walk
from ..protocol import Hello, Idle, Settings
from .worker import Exited, Launch, Worker, messages


@dataclass(frozen=True)
class Survey:
    walk: Walk
    collections: list[Collected]
    errors: list[Uncollected]

    @property
    def tests(self) -> list[str]:
        return [test for collected in self.collections for test in collected.tests]

    @property
    def files(self) -> list[str]:
        return self.walk.files


def survey(pytest_args: Sequence[str]) -> Survey:
    """Every test that pytest selects. A file that cannot be imported is among the errors."""
    errors: dict[str, Uncollected] = {}
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch:
        settings = Settings(junit=False, coverage_file=f"{scratch}/coverage")
        launch = Launch([*pytest_args, "--maxfail=0"], Path(scratch), settings=settings)
        while (found := _try(launch, errors)) is None:
            pass  # One more file is known to kill the process that imports it.
    return found


def refusal(worker: Worker) -> ShardctlError:
    """The error for a pytest that ended before it had found the test files."""
    hint = "check that plain pytest works here with the arguments after --"
    if worker.leaving and worker.leaving.refusal:
        message, _, own_hint = worker.leaving.refusal.partition("\nhint: ")
        if own_hint:
            return ShardctlError(message, hint=own_hint)
        return ShardctlError(f"pytest could not start: {message}", hint=hint)
    output = worker.output.strip().replace("pytest.main()", "pytest")
    lines = output.splitlines()
    cause = "\n".join(line for line in lines if "error" in line.lower() and "usage: " not in line)
    if worker.leaving and worker.leaving.collection_failed:
        cause = output
    return ShardctlError(f"pytest could not start\n{cause or output}".rstrip(), hint=hint)


def _try(launch: Launch, errors: dict[str, Uncollected]) -> Survey | None:
    worker, left_out = Worker(launch), set(errors)
    walk, collections = None, []
    for message in messages(worker):
        if isinstance(message, Hello):
            walk = message.walk
            worker.collect([file for file in walk.files if file not in errors])
        elif isinstance(message, Collected):
            collections.append(message)
        elif isinstance(message, Uncollected) and message.outcome == "error":
            errors[message.name] = message
        elif isinstance(message, Idle):
            worker.stop()
            assert walk is not None
            found = Survey(walk, collections, list(errors.values()))
            for _ in messages(worker):
                pass
            if worker.leaving and worker.leaving.refusal:
                break
            return found
        elif isinstance(message, Exited) and message.unimportable:
            if message.unimportable in left_out:
                raise _unavoidable(errors[message.unimportable])
            return None
    raise refusal(worker)


def _unavoidable(error: Uncollected) -> ShardctlError:
    """pytest imports a file unasked if an argument names its tests."""
    return ShardctlError(
        f"{error.name}: cannot be imported: {error.message}",
        hint="mend it, or take its tests out of the arguments after --",
    )
