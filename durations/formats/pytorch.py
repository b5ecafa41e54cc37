"""PyTorch's CI statistics: slow tests by job, and file or class totals by job and config."""

from __future__ import annotations

import difflib
from itertools import chain
from typing import Any

from ..errors import ShardctlError, quote
from ..ids import name_and_class
from ..store.plain import convert
from .reading import InputFile, Reading

_MAX_CHOICES = 200


def read(source: InputFile, content: dict[str, Any]) -> Reading | None:
    """None if the content has the shape of none of PyTorch's files."""
    depth = _depth(content)
    if depth == 2:
        return _read_slow_tests(source, content)
    if depth == 3:
        return _read_totals(source, content, has_classes=False)
    if depth == 4:
        return _read_totals(source, content, has_classes=True)
    return None


def _read_slow_tests(source: InputFile, content: dict[str, Any]) -> Reading | None:
    """Read ``{job: {test: seconds}}``."""
    for tests in content.values():
        if not all(map(_is_test, tests)):
            return None
    job = _choose(source, content)
    return Reading("PyTorch slow tests", convert(content[job], source.path), selected=job)


def _read_totals(source: InputFile, content: dict[str, Any], *, has_classes: bool) -> Reading:
    """Read ``{job: {config: {file: seconds}}}``, in which a file may be ``{class: seconds}``."""
    configs = {}
    for job, configs_of_job in content.items():
        for name, files in configs_of_job.items():
            configs[f"{job}/{name}"] = files
    config = _choose(source, configs)
    totals = {f"{file.removesuffix('.py')}.py": value for file, value in configs[config].items()}
    unit = "file total"
    if has_classes:
        totals = _class_totals(totals)
        unit = "class total"
    return Reading("PyTorch test times", convert(totals, source.path), unit=unit, selected=config)


def _class_totals(classes_by_file: dict[str, Any]) -> dict[str, Any]:
    totals = {}
    for file, classes in classes_by_file.items():
        for name, seconds in classes.items():
            totals[f"{file}::{name}"] = seconds
    return totals


def lists_disabled_tests(content: dict[str, Any]) -> bool:
    """Whether the content is ``{test: [..., [platforms]]}``, which lies beside the timings."""
    return bool(content) and all(
        _is_test(name) and isinstance(entry, list) and entry and isinstance(entry[-1], list)
        for name, entry in content.items()
    )


def _is_test(name: str) -> bool:
    return "::" in name or name.startswith("test_") or bool(name_and_class(name)[1])


def _depth(content: dict[str, Any]) -> int | None:
    """How many levels of objects lie above the values, if that is the same everywhere."""
    level: list[Any] = [content]
    depth = 0
    while level and all(isinstance(item, dict) for item in level):
        level = list(chain.from_iterable(item.values() for item in level))
        depth += 1
    if not level or any(isinstance(item, dict | list) for item in level):
        return None
    return depth


def _choose(source: InputFile, choices: dict[str, Any]) -> str:
    """The job, or ``job/config``, that ``--select`` names. A job with one config stands for it."""
    wanted = source.select
    if wanted is None:
        raise _choice_needed(source, "holds the timings of several jobs", list(choices))
    if wanted in choices:
        return wanted
    # A job's name may hold slashes itself, so a choice is never split.
    configs = [choice for choice in choices if choice.startswith(f"{wanted}/")]
    if len(configs) == 1:
        return configs[0]
    if configs:
        raise _choice_needed(source, f"has several configs for {quote(wanted)}", configs)
    similar = difflib.get_close_matches(wanted, choices, n=10)
    raise _choice_needed(source, f"has no job {quote(wanted)}", similar or list(choices))


def _choice_needed(source: InputFile, problem: str, offered: list[str]) -> ShardctlError:
    lines = [f"  {choice}" for choice in sorted(offered)[:_MAX_CHOICES]]
    if len(offered) > _MAX_CHOICES:
        lines.append(f"  and {len(offered) - _MAX_CHOICES:,} more")
    return source.error(problem, hint="\n".join(["pass one of these to --select:", *lines]))
