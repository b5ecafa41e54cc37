"""What the scheduler must know about a test besides its id: the needs that it declares."""

from __future__ import annotations

from typing import Any

import pytest

from ...durations.units import parse_bytes, parse_seconds
from ...scheduler.results.events import Needs
from ..text import clean

_USAGE = 'gpus=2, gpu_memory="20GB", exclusive=True, group="name" or seconds=30'


def needs_of(item: pytest.Item) -> Needs | None:
    """What the markers declare, the nearest winning. A malformed one raises ValueError."""
    declared: dict[str, Any] = {}
    groups = set()
    for mark in item.iter_markers():
        if mark.name == "xdist_group":
            groups.add(str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")))
        elif mark.name == "shardctl":
            if mark.args:
                raise ValueError(f"the shardctl marker takes only keywords: {_USAGE}")
            declared = {**mark.kwargs, **declared}
    if groups:
        declared.setdefault("group", "_".join(sorted(groups)))
    given = {key: _convert(key, value) for key, value in declared.items() if value is not None}
    return Needs(**given) if given else None


def _convert(key: str, value: object) -> Any:
    converted = {
        "group": clean(str(value)),
        "gpus": value if type(value) is int and 0 <= value < 10_000 else None,
        "gpu_memory": parse_bytes(value),
        "exclusive": value if isinstance(value, bool) else None,
        "seconds": parse_seconds(value),
    }.get(key)
    if converted is None:
        raise ValueError(f"the shardctl marker has {key}={value!r}; it takes {_USAGE}")
    return converted
