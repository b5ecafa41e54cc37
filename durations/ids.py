"""The parts of a test id: ``path/to/file.py::Class::function[parameters]``."""

from __future__ import annotations

import re

DEVICES = "cpu|cuda|mps|xpu|xla|hpu|meta"
_DTYPES = r"(?:b?float|u?int|complex|qu?int)\d+(?:_e\dm\d\w*?)?|bool"
_VARIANT_SUFFIX = re.compile(rf"(?:_(?:{DEVICES}|{_DTYPES}))+$")
_DEVICE_CLASS = re.compile(rf"(?:{DEVICES.upper()})$")
_UNITTEST_NAME = re.compile(r"(\S.*?) \(([\w.]+)\)")
_VOLATILE = re.compile(
    r"[0-9a-f]{8}-[0-9a-f]{4}-[-0-9a-f]*|[0-9a-f]{32,}|0x[0-9a-f]{8,}|\d{10}[\d.]*"
)
# A time of day, or a date with its year at either end.
_CLOCK_READING = re.compile(
    r"\d\d:\d\d:\d\d(?:\.\d+)?|\d{4}[-/.]\d\d[-/.]\d\d|\d\d[-/.]\d\d[-/.]\d{4}"
)
_MOST_SCOPES = 32
"""Each scope is a copy of the id's start, so a damaged id could otherwise fill the memory."""
_LONGEST_SUFFIX = 200
"""The search for a suffix takes time by the square of the length that it is given."""


def file_of(test: str) -> str:
    """The file of a test. A name that is no pytest id is a file of its own."""
    return test.partition("::")[0]


def function_of(test: str) -> str:
    """The id without its parameters. A bracket in the path is part of the path."""
    start = test.find("::")
    bracket = test.find("[", start) if start >= 0 else -1
    return test if bracket < 0 else test[:bracket]


def function_name(test: str) -> str:
    """The name of a test's function, without its file, classes and parameters."""
    return function_of(test).rpartition("::")[2]


def class_of(test: str) -> str | None:
    """The id of the outermost class around a test."""
    parts = function_of(test).split("::", 2)
    return f"{parts[0]}::{parts[1]}" if len(parts) == 3 else None


def scopes_of(test: str) -> list[str]:
    """The ids of what holds a test, innermost first: its function, its classes, its file."""
    function = function_of(test)
    scopes: list[str] = []
    end = function.find("::")
    while end >= 0 and len(scopes) < _MOST_SCOPES:
        scopes.append(function[:end])
        end = function.find("::", end + 2)
    return [function, *reversed(scopes)]


def has_volatile_id(test: str) -> bool:
    """Whether a test's parameters hold a UUID, an address or a time, which the next run changes."""
    return _VOLATILE.search(test.partition("[")[2]) is not None


def without_volatile_parts(text: str) -> str:
    return _VOLATILE.sub("?", text)


def without_clock_readings(text: str) -> str:
    """Parameters are often made from ``datetime.now()``, which no two processes read alike."""
    return _CLOCK_READING.sub("?", text)


def without_group(test: str) -> str:
    """Drop the ``@group`` that pytest-xdist appends to a node id."""
    # An "@" in the path or in a parameter belongs to the id.
    search_from = max(test.rfind("]"), test.rfind("::"), 0)
    group_start = test.find("@", search_from)
    if group_start > 0 and "::" in test:
        return test[:group_start]
    return test


def name_and_class(test: str) -> tuple[str, str]:
    """A test's own name and its class, from a pytest id, a bare name or ``name (mod.Class)``."""
    if "::" in test:
        function = function_of(test)
        parts = function.split("::")
        parameters = test[len(function) :]
        owner = parts[-2] if len(parts) > 2 else ""
        return parts[-1] + parameters, owner
    match = _UNITTEST_NAME.fullmatch(test)
    if match is None:
        return test, ""
    # Since Python 3.11 unittest repeats the name after the class.
    name, owner = match.groups()
    return name, owner.removesuffix(f".{name}").rpartition(".")[2]


def variant_of(test: str) -> tuple[str, str] | None:
    """The name and class of a test without its device and dtype; None if its name has neither.

    Tests with the same result are the same test on other devices and dtypes.
    """
    name, owner = name_and_class(test)
    function, bracket, parameters = name.partition("[")
    suffix = _VARIANT_SUFFIX.search(function[-_LONGEST_SUFFIX:])
    if suffix is None:
        return None
    common_name = function.removesuffix(suffix[0]) + bracket + parameters
    return common_name, _DEVICE_CLASS.sub("", owner)
