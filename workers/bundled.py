"""The pytest arguments that select the torch suite which comes with shardctl."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from ..durations.errors import ShardctlError

FOLDER = Path(__file__).parent / "kernels"

_OWN_TEST = re.compile(r"(test_\w+\.py)::Test(?:Decomp|Operators|Trace)\w*(?:CPU|CUDA)::")


def arguments_for(
    arguments: Sequence[str], *, kernels: bool, op_traces: Sequence[Path] = ()
) -> list[str]:
    """Add to pytest's arguments what ``--kernels`` or ``--op-trace`` needs, if either is given."""
    if not kernels and not op_traces:
        return list(arguments)
    if not all(map(importlib.util.find_spec, ("torch", "expecttest"))):
        raise missing_extra("--kernels", "torch")
    traces = [f"--op-trace={path}" for path in op_traces]
    words = [str(FOLDER / word) if _names_bundled_file(word) else word for word in arguments]
    names_tests = any(map(_names_bundled_file, arguments))
    paths = [] if names_tests else [str(FOLDER)]
    return ["-c", str(FOLDER / "pytest.ini"), f"--rootdir={FOLDER}", *paths, *traces, *words]


def _names_bundled_file(word: str) -> bool:
    """Whether an argument names one of the suite's files, or a test in one."""
    file = word.partition("::")[0]
    return word.startswith("test_") and (FOLDER / file).is_file()


def is_bundled(test: str) -> bool:
    """Whether an id is one of the suite's, whose timings may share a store with a project's."""
    match = _OWN_TEST.match(test)
    return match is not None and match[1] in _test_files()


@functools.cache
def _test_files() -> set[str]:
    return {path.name for path in FOLDER.glob("test_*.py")}


def missing_extra(feature: str, extra: str) -> ShardctlError:
    """The error for a feature whose optional dependencies are not installed."""
    return ShardctlError(
        f"{feature} needs shardctl's {extra} extra, which is not installed",
        hint=f"run `pip install '.[{extra}]'` in shardctl's checkout",
    )
