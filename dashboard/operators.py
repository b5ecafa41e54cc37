"""Test time by operator, dtype, device and family."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..durations.estimates.history import History
from ..durations.ids import function_of
from ..durations.operators.names import OperatorNames
from ..durations.operators.opnames import OpName, read_op_name
from .rankings import Total, total_by


@dataclass
class PartTotal(Total):
    """The time of all tests with one operator, dtype, device or family."""

    backward_seconds: float | None
    """How much of `seconds` is in the tests of gradients."""


def classify(tests: Iterable[str], names: OperatorNames) -> dict[str, OpName]:
    """Return each test's operator, dtype, device and family, for the page and for ``slow``."""
    functions = {test: function_of(test) for test in tests}
    parts = {function: _op_name_of(function, names) for function in set(functions.values())}
    return {test: parts[function] for test, function in functions.items()}


def total_by_part(history: History, part: str) -> list[PartTotal]:
    """Add up the tests' times by `part`, which is a field of `OpName`."""
    names = classify(history.seconds, history.names)

    def key(test: str) -> str:
        return str(getattr(names[test], part))

    gradients = {test: seconds for test, seconds in history.seconds.items() if names[test].backward}
    backward = {total.name: total.seconds for total in total_by(gradients, key)}
    return [
        PartTotal(**vars(total), backward_seconds=backward.get(total.name))
        for total in total_by(history.seconds, key)
    ]


def _op_name_of(function: str, names: OperatorNames) -> OpName:
    """Read a test function's name. A gradient or an old name counts under today's operator."""
    if not names.current:
        return read_op_name(function)
    op_name = read_op_name(function, names.knows)
    forward = names.forward_of(op_name.operator)
    if forward:
        return op_name._replace(operator=forward, backward=True)
    return op_name._replace(operator=names.renamed(op_name.operator))
