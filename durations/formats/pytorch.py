"""PyTorch's CI statistics: slow tests by job, and file or class totals by job and config."""

from __future__ import annotations

import difflib
from typing import Any

from ..errors import quote
from ..ids import name_and_class
from ..store.plain import convert
from .reading import InputFile, Reading

_MAX_CHOICES = 200


def read(source: InputFile, content: dict[str, Any]) -> Reading | None:
    depth = _depth(content)
    if depth == 2 and all(_is_test(name) for job in content.values() for name in job):
        job = _choose(source, content)
        return Reading("PyTorch slow tests", convert(content[job], source.path), selected=job)
    if depth not in (3, 4):
        return None
    configs = {f"{job}/{name}": files for job in content for name, files in content[job].items()}
    config = _choose(source, configs)
    files = {f"{file.removesuffix('.py')}.py": value for file, value in configs[config].items()}
    if depth == 3:
        totals, unit = files, "file total"
    else:
        totals = {f"{file}::{name}": time for file in files for name, time in files[file].items()}
        unit = "class total"
    return Reading("PyTorch test times", convert(totals, source.path), unit=unit, selected=config)


def lists_disabled_tests(content: dict[str, Any]) -> bool:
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
        level = [child for item in level for child in item.values()]
        depth += 1
    return depth if level and not any(isinstance(item, dict | list) for item in level) else None


def _choose(source: InputFile, choices: dict[str, Any]) -> str:
    # A job's name may hold slashes itself, so the choice is never split.
    wanted = source.select
    if wanted is None:
        problem, offered = "holds the timings of several jobs", list(choices)
    elif wanted in choices:
        return wanted
    elif len(configs := [c for c in choices if c.startswith(f"{wanted}/")]) == 1:
        return configs[0]
    else:
        problem = f"has {'several configs for' if configs else 'no job'} {quote(wanted)}"
        offered = configs or difflib.get_close_matches(wanted, choices, n=10) or list(choices)
    lines = [f"  {choice}" for choice in sorted(offered)[:_MAX_CHOICES]]
    if len(offered) > _MAX_CHOICES:
        lines.append(f"  and {len(offered) - _MAX_CHOICES:,} more")
    raise source.error(problem, hint="\n".join(["pass one of these to --select:", *lines]))
