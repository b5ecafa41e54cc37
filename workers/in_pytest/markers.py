"""What the scheduler must know about a test besides its id: its needs and its parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pytest

from ...durations.ids import function_of, has_volatile_id
from ...durations.units import parse_bytes, parse_seconds
from ...scheduler.digest import digest
from ...scheduler.results.events import Needs
from ...scheduler.results.views import by_function
from ..text import clean

_PLAIN = (str, bytes, int, float, bool, type(None))
_KNOWN_TRUTH = (bool, int, type(None), list, tuple, set, dict)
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


def parameters_of(items: Mapping[str, pytest.Item]) -> tuple[dict[str, str], list[str]]:
    """`Collected.values` and `Collected.unordered` for the tests of one file."""
    functions: dict[str, dict[str, Any]] = defaultdict(dict)
    for test, item in items.items():
        if hasattr(item, "callspec"):
            functions[function_of(test)][test] = item
    values, unordered = {}, []
    for function, cases in functions.items():
        if len(cases) == 1:
            continue
        if _over_a_set(next(iter(cases.values()))):
            unordered.append(function)
        shown = {test: _sketch(item.callspec.params, 4) for test, item in cases.items()}
        values[function] = f"{digest(sorted(shown.values()))[:8]}:{digest(shown)[:8]}"
    return values, unordered


def signature_of(items: Mapping[str, pytest.Item], values: Mapping[str, str]) -> str:
    """`Collected.signature` for the tests of one file. `values` is `Collected.values`."""
    described = []
    for function, tests in by_function(items).items():
        cases = sorted((_conditions(items[test]), test) for test in tests)
        if any(map(has_volatile_id, tests)):
            described.append((function, "", [conditions for conditions, _ in cases]))
            continue
        # Which id has which value may differ between processes, and is checked apart.
        all_values = values.get(function, "").partition(":")[0]
        if len(tests) == 1 and (callspec := getattr(items[tests[0]], "callspec", None)):
            all_values = _sketch(callspec.params, 4)
        described.append((function, all_values, [f"{test} {how}" for how, test in cases]))
    return digest(sorted(described))


def _conditions(item: pytest.Item) -> str:
    """The fixtures that a test gets, and whether its markers say that it is skipped or may fail."""
    words = set(getattr(item, "fixturenames", ()))
    for mark in item.iter_markers():
        if mark.name in ("skipif", "xfail"):
            conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
            # Any other object is asked only at set-up, and may start CUDA for its answer.
            known_false = [type(each) in _KNOWN_TRUTH and not each for each in conditions]
            if not conditions or not all(known_false):
                words.add(f"@{mark.name}")
        elif mark.name == "skip":
            words.add("@skip")
    for owner in (getattr(item, "cls", None), getattr(item, "function", None)):
        if getattr(owner, "__unittest_skip__", False) is True:
            words.add("@skip")
    return clean(" ".join(sorted(words)))


def _over_a_set(item: pytest.Item) -> bool:
    """Whether ids are numbered in the order of a set. Plain values name themselves."""
    for mark in item.iter_markers("parametrize"):
        values = mark.args[1] if len(mark.args) > 1 else mark.kwargs.get("argvalues")
        if isinstance(values, set | frozenset):
            spread = "," in str(mark.args[0] if mark.args else mark.kwargs.get("argnames"))
            plain = all(
                isinstance(part, _PLAIN)
                for value in values
                for part in (value if spread and isinstance(value, tuple) else [value])
            )
            if not plain or isinstance(mark.kwargs.get("ids"), list | tuple | range):
                return True
    return False


def _sketch(value: Any, depth: int) -> str:
    """The start of a value, as far as it is plain data. No code of the user's is called."""
    kind = type(value)
    if kind in (str, bytes):
        return ascii(value[:100])
    if kind in _PLAIN:
        return hex(value) if kind is int else repr(value)
    if depth and kind in (tuple, list, dict):
        parts = list(value.values()) if kind is dict else value
        return f"({','.join(_sketch(part, depth - 1) for part in parts[:8])})"
    return kind.__name__
