"""Digests by which two processes tell whether they have collected the same tests."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import pytest

from ...durations.ids import has_volatile_id, without_clock_readings, without_volatile_parts
from ...scheduler.digest import digest
from ...scheduler.results.events import Marks, Parametrized
from ...scheduler.results.views import by_function
from ..text import clean
from .sketches import PLAIN_TYPES, sketch
from .skip_conditions import conditions_of_test


def sketch_cases(items: Mapping[str, pytest.Item]) -> dict[str, str]:
    """For each parametrized test of one file, a short text of its parameters."""
    sketches = {}
    for test, item in items.items():
        if hasattr(item, "callspec"):
            sketches[test] = _sketch_parameters(item)
    return sketches


def parameters_of(
    items: Mapping[str, pytest.Item], sketches: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """`Collected.values` and `Collected.unordered` for the tests of one file."""
    values = {}
    unordered = []
    for function, tests in by_function(sketches).items():
        if len(tests) == 1:
            continue
        if _is_parametrized_over_set(items[tests[0]]):
            unordered.append(function)
        own_sketches = {test: sketches[test] for test in tests}
        # The first digest is of the values alone, and the second also of which id has which.
        of_values = digest(sorted(own_sketches.values()))[:8]
        of_pairs = digest(own_sketches)[:8]
        values[function] = f"{of_values}:{of_pairs}"
    return values, unordered


def parametrized_of(items: Mapping[str, pytest.Item]) -> Parametrized | None:
    """`Collected.parametrized` for the tests of one file."""
    functions = {}
    for function, tests in by_function(items).items():
        if tests == [function]:  # It has no parameters.
            continue
        marks = _marks_of({test: items[test] for test in tests})
        if marks:
            functions[function] = marks
    if not functions:
        return None
    first = next(iter(items.values()))
    if first.ihook.pytest_make_parametrize_id.get_hookimpls():
        return None  # Such a hook may name the same value differently in each process.
    return Parametrized(clean(str(first.path)), functions)


def _marks_of(cases: Mapping[str, Any]) -> Marks | None:
    """Describe the ``parametrize`` marks of one function's cases.

    Returns None if a fixture or a hook gives parameters too, or the user's code names the cases.
    """
    first_case = next(iter(cases.values()))
    marks = list(first_case.iter_markers("parametrize"))
    arguments: set[str] = set()
    for mark in marks:
        argnames = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if isinstance(argnames, str):
            argnames = argnames.replace(",", " ").split()
        arguments.update(argnames)
        ids = mark.args[3] if len(mark.args) > 3 else mark.kwargs.get("ids")
        if callable(ids) and ids is not str:
            return None
    names = set()
    for test, case in cases.items():
        if not hasattr(case, "callspec") or case.callspec.params.keys() != arguments:
            return None
        if not test.endswith(f"[{case.callspec.id}]"):
            return None
        for value in case.callspec.params.values():
            if type(value) not in PLAIN_TYPES:
                names.add(_own_name(value))
    return Marks(len(marks), sorted(map(clean, names - {""})))


def _own_name(value: Any) -> str:
    """The name that a value is written by, if it has one. No user's code is called.

    A function counts as having none, since as text it shows an address, which may get into an id.
    """
    kind = type(value)
    if issubclass(kind, type):
        return str(type.__dict__["__name__"].__get__(value))
    if issubclass(kind, enum.Enum):
        return str(vars(value).get("_name_"))
    if (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    return ""


def signature_of(items: Mapping[str, pytest.Item], sketches: Mapping[str, str]) -> str:
    """`Collected.signature` for the tests of one file.

    It is to show whether other files' imports have changed these tests. So it leaves out what
    differs between any two processes, whatever they import.
    """
    described: list[tuple[str, list[str], list[str]]] = []
    for function, tests in by_function(items).items():
        if any(map(has_volatile_id, tests)):  # Its ids and values differ in every process.
            conditions = sorted(conditions_of_test(items[test]) for test in tests)
            described.append((function, [], conditions))
            continue
        # Which id has which value may differ between processes, and is checked apart.
        values = sorted(without_clock_readings(sketches.get(test, "")) for test in tests)
        cases = [
            f"{without_clock_readings(test)} {conditions_of_test(items[test])}" for test in tests
        ]
        described.append((function, values, sorted(cases)))
    return digest(sorted(described))


def _is_parametrized_over_set(item: pytest.Item) -> bool:
    """Whether a test's ids are numbered in the order of a set, which differs between processes."""
    for mark in item.iter_markers("parametrize"):
        values = mark.args[1] if len(mark.args) > 1 else mark.kwargs.get("argvalues")
        if not isinstance(values, set | frozenset):
            continue
        has_ids_by_position = isinstance(mark.kwargs.get("ids"), list | tuple | range)
        if has_ids_by_position or not _name_themselves(values, mark):
            return True
    return False


def _name_themselves(values: Iterable[object], mark: pytest.Mark) -> bool:
    """Whether pytest makes each id from the value itself, as it does for plain data."""
    argnames = mark.args[0] if mark.args else mark.kwargs.get("argnames")
    has_several_arguments = "," in str(argnames)
    for value in values:
        parts = value if has_several_arguments and isinstance(value, tuple) else [value]
        if not all(isinstance(part, PLAIN_TYPES) for part in parts):
            return False
    return True


def _sketch_parameters(item: Any) -> str:
    """A test's parameters, less what differs between processes anyway: the root, or a UUID."""
    text = sketch(item.callspec.params, root=str(item.config.rootpath))
    return without_volatile_parts(text)
