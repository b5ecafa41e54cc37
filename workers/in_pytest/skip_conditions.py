"""What a test's markers say about a skip or an expected failure, without evaluating user code."""

from __future__ import annotations

import pytest

from ..text import clean
from .sketches import sketch

_KNOWN_TRUTH = (bool, int, type(None), list, tuple, set, dict)
"""The types whose truth can be asked for without running any code of the suite."""


def is_excused(item: pytest.Item) -> bool:
    """Whether it is certain on import that a test is skipped, or expected to fail."""
    for mark in item.iter_markers():
        if mark.name == "skip":
            return True
        if mark.name in ("skipif", "xfail") and _surely_applies(mark):
            return True
    return _is_skipped_by_unittest(item)


def conditions_of_test(item: pytest.Item) -> str:
    """The fixtures that a test gets, and whether its markers say that it is skipped or may fail."""
    words = set(getattr(item, "fixturenames", ()))
    for mark in item.iter_markers():
        if mark.name == "skip" or (mark.name == "skipif" and _may_apply(mark)):
            words.add("@skip")
        elif mark.name == "xfail" and _may_apply(mark):
            manner = [mark.kwargs.get(name) for name in ("strict", "run", "raises")]
            words.add(f"@xfail{sketch(manner)}")
    if _is_skipped_by_unittest(item):
        words.add("@skip")
    return clean(" ".join(sorted(words)))


def _is_skipped_by_unittest(item: pytest.Item) -> bool:
    owners = getattr(item, "cls", None), getattr(item, "function", None)
    return any(getattr(owner, "__unittest_skip__", False) is True for owner in owners)


def _conditions_of_mark(mark: pytest.Mark) -> tuple[object, ...]:
    if "condition" in mark.kwargs:
        return (mark.kwargs["condition"],)
    return mark.args


def _surely_applies(mark: pytest.Mark) -> bool:
    conditions = _conditions_of_mark(mark)
    if not conditions:
        return True
    return any(type(condition) in _KNOWN_TRUTH and condition for condition in conditions)


def _may_apply(mark: pytest.Mark) -> bool:
    """False only if every condition is known to be false.

    A string or another object is asked only at set-up, and may start CUDA for its answer.
    """
    conditions = _conditions_of_mark(mark)
    if not conditions:
        return True
    return any(type(condition) not in _KNOWN_TRUTH or condition for condition in conditions)
