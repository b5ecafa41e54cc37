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
    if not kernels and not op_traces:
        return list(arguments)
    if not all(map(importlib.util.find_spec, ("torch", "expecttest"))):
        raise missing_extra("--kernels", "torch")
    traces = [f"--op-trace={path}" for path in op_traces]
    # A word that names one of the suite's files or tests stands for that one.
    named = {
        word
        for word in arguments
        if word.startswith("test_") and (FOLDER / word.partition("::")[0]).is_file()
    }
    words = [str(FOLDER / word) if word in named else word for word in arguments]
    paths = [] if named else [str(FOLDER)]
    return ["-c", str(FOLDER / "pytest.ini"), f"--rootdir={FOLDER}", *paths, *traces, *words]


def is_bundled(test: str) -> bool:
    """Whether an id is one of the suite's, whose timings may share a store with a project's."""
    match = _OWN_TEST.match(test)
    return match is not None and match[1] in _files()


@functools.cache
def _files() -> set[str]:
    return {path.name for path in FOLDER.glob("test_*.py")}


def missing_extra(feature: str, extra: str) -> ShardctlError:
    return ShardctlError(
        f"{feature} needs shardctl's {extra} extra, which is not installed",
        hint=f"run `pip install '.[{extra}]'` in shardctl's checkout",
    )
