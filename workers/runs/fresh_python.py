"""Calling a function in a fresh Python, for a pytest process that has to use a bucket.

A project's conftest.py may have set made-up cloud credentials, and the client's threads would
stay in a process that forks.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from ...durations.errors import ShardctlError
from ...durations.store.location import StoreUnavailable

T = TypeVar("T")


def call_in_fresh_python(call: Callable[[], T], variables: Mapping[str, str], folder: Path) -> T:
    """Return what `call` returns in a new process. It must be picklable, and limit its own wait."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        process = subprocess.run(
            command, input=pickle.dumps(call), capture_output=True, env=variables, cwd=folder
        )
        answer: T | ShardctlError = pickle.loads(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise StoreUnavailable("the process that reaches the store has failed") from error
    if isinstance(answer, ShardctlError):
        raise answer
    return answer


def _call_and_print() -> None:
    # Whatever a library prints must not mix with the answer.
    with os.fdopen(os.dup(1), "wb") as out:
        os.dup2(2, 1)
        try:
            answer = pickle.load(sys.stdin.buffer)()
        except ShardctlError as error:
            answer = error
        pickle.dump(answer, out)


if __name__ == "__main__":
    _call_and_print()
