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
    backward_seconds: float | None
    """How much of `seconds` is in the tests of gradients."""


def classify(tests: Iterable[str], names: OperatorNames) -> dict[str, OpName]:
    """What each test counts under, in the terminal and on the page alike."""
    functions = {test: function_of(test) for test in tests}
    parts = {function: _read(function, names) for function in set(functions.values())}
    return {test: parts[function] for test, function in functions.items()}


def total_by_part(history: History, part: str) -> list[PartTotal]:
    """`part` is a field of `OpName`."""
    names = classify(history.seconds, history.names)

    def key(test: str) -> str:
        return str(getattr(names[test], part))

    gradients = {test: own for test, own in history.seconds.items() if names[test].backward}
    backward = {total.name: total.seconds for total in total_by(gradients, key)}
    return [
        PartTotal(**vars(total), backward_seconds=backward.get(total.name))
        for total in total_by(history.seconds, key)
    ]


def _read(function: str, names: OperatorNames) -> OpName:
    if not names.current:
        return read_op_name(function)
    found = read_op_name(function, names.knows)
    if forward := names.forward_of(found.operator):
        return found._replace(operator=forward, backward=True)
    return found._replace(operator=names.renamed(found.operator))
