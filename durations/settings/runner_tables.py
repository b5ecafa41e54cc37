"""Reading the ``[tool.shardctl.runners.NAME]`` tables, and the value of ``--runners``."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import ShardctlError, quote
from ..units import parse_bytes
from .lookup import CommandSettings
from .runners import MOST_WORKERS, Runner

# A name ends up in --runners and in a CI matrix, so it has no comma, space or quote.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_MOST_GPUS = 9999
_MOST_PRICE = 1e9
_GPU_MEMORY_RANGE = (10**8, 10**14)
"""Less than this is a number of gigabytes whose unit was forgotten."""


def _whole_number(least: int, most: int) -> Callable[[object], int | None]:
    return lambda value: value if type(value) is int and least <= value <= most else None


def _gpu_memory(value: object) -> int | None:
    size = parse_bytes(value)
    least, most = _GPU_MEMORY_RANGE
    return size if size is not None and least <= size <= most else None


def _profile(value: object) -> str | None:
    if not isinstance(value, str) or not value.isprintable():
        return None
    return value.strip() or None


def _price(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value <= _MOST_PRICE else None


def _switch(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


_KEYS: dict[str, tuple[Callable[[object], Any], str]] = {
    "gpus": (_whole_number(0, _MOST_GPUS), "give the number of its GPUs, such as 0 or 2"),
    "gpu-memory": (_gpu_memory, 'give the size of one GPU with its unit, such as "24GB"'),
    "profile": (_profile, 'give a profile of the store, such as "cuda:NVIDIA H100"'),
    "workers": (_whole_number(1, MOST_WORKERS), f"give a number from 1 to {MOST_WORKERS}"),
    "price": (_price, "give the price of one hour as a number, such as 0.48"),
    "trust-skips": (_switch, "give true or false"),
}
"""For each key of a table: a converter that gives None for a bad value, and the hint for that."""


def read_runners(root: Path) -> dict[str, Runner]:
    """The project's runners by name, in the order of the file."""
    file = root / "pyproject.toml"
    tables = CommandSettings(root, "plan").runner_tables
    return {name: _read_runner(file, name, table) for name, table in tables.items()}


def _read_runner(file: Path, name: str, table: object) -> Runner:
    if not isinstance(table, dict):
        raise ShardctlError(
            f"{file}: [tool.shardctl.runners] {quote(name)} is not a table",
            hint="give each runner a table, such as [tool.shardctl.runners.gpu] with gpus = 1",
        )
    if not _NAME.fullmatch(name):
        raise ShardctlError(
            f"{file}: [tool.shardctl.runners] has a runner called {quote(name)}",
            hint="name it with up to 64 letters, digits, dots, hyphens and underscores",
        )
    place = f"{file}: [tool.shardctl.runners.{name}]"
    fields: dict[str, Any] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in _KEYS:
            raise ShardctlError(
                f"{place} has no setting {quote(written)}", hint=_spelling_hint(key, _KEYS)
            )
        field = key.replace("-", "_")
        if field in fields:
            raise ShardctlError(f"{place} sets {key} twice", hint="keep one spelling")
        convert, remedy = _KEYS[key]
        fields[field] = convert(value)
        if fields[field] is None:
            raise ShardctlError(f"{place} {written} is {quote(value)}", hint=remedy)
    runner = Runner(name, **fields)
    if runner.gpu_memory and not runner.gpus:
        raise ShardctlError(f"{place} has gpu-memory but no GPU", hint="add gpus = 1")
    return runner


def parse_counts(text: str, runners: Mapping[str, Runner]) -> dict[Runner, int | None]:
    """The runners that ``gpu=1,cpu`` names, each with its number if it has one. 0 leaves it out."""
    counts: dict[Runner, int | None] = {}
    for entry in text.split(","):
        name, has_count, count = (part.strip() for part in entry.partition("="))
        is_number = count.isdecimal() and len(count) < 10
        if not name or (has_count and not is_number):
            raise ShardctlError(
                f"--runners has the entry {quote(entry)}", hint="write it as gpu=1,cpu=3"
            )
        if name not in runners:
            how_to_describe = "describe each in pyproject.toml, under [tool.shardctl.runners.NAME]"
            raise ShardctlError(
                f"--runners: there is no runner {quote(name)}",
                hint=_spelling_hint(name, runners) if runners else how_to_describe,
            )
        if runners[name] in counts:
            raise ShardctlError(f"--runners names {name} twice", hint="give each runner once")
        counts[runners[name]] = int(count) if has_count else None
    wanted = {runner: count for runner, count in counts.items() if count != 0}
    if not wanted:
        raise ShardctlError("--runners gives no runner a shard", hint="write it as gpu=1,cpu=3")
    return wanted


def _spelling_hint(word: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(word, list(known), n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(known)}"
