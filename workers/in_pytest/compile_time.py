"""How long each test has spent in ``torch.compile``, by torch's own records, which are only read.

torch keeps one record for each outermost compilation: of a frame, of a backward pass, or of tuning
at run time. No phase counts twice in these, and ``torch._dynamo.reset()`` leaves them alone, while
it clears the totals by phase.
"""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

__tracebackhide__ = True  # Its hook wraps fixtures, and has no part in their errors.

_DYNAMO_UTILS = "torch._dynamo.utils"
_OUTER_PHASES = ("entire_frame_compile", "entire_backward_compile")


@dataclass(frozen=True)
class _Position:
    """How far torch's records went at one moment."""

    last_record: object = None
    total_seconds: float = 0.0


class CompileTimer:
    """A pytest plugin that adds up the compile time between `begin_test` and `end_test`."""

    def __init__(self) -> None:
        self._position = _Position()
        self._seconds = 0.0
        self._in_shared_fixture = False

    def begin_test(self) -> None:
        self._take_new_seconds()  # What an import has compiled is no test's.
        self._seconds = 0.0

    def end_test(self) -> float:
        return self._seconds + self._take_new_seconds()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        """A shared fixture's time is no part of the test's, and so neither is its compiling."""
        is_shared = fixturedef.scope != "function" and not isinstance(request.node, pytest.Item)
        if self._in_shared_fixture or not is_shared:
            return (yield)
        self._seconds += self._take_new_seconds()
        self._in_shared_fixture = True
        try:
            return (yield)
        finally:
            self._in_shared_fixture = False
            self._take_new_seconds()

    def _take_new_seconds(self) -> float:
        """The time of all compilations since the last call."""
        dynamo = sys.modules.get(_DYNAMO_UTILS)
        if dynamo is None:
            return 0.0
        # The records are private to torch. Another release, or a mock, costs only the figure.
        with contextlib.suppress(Exception):
            return self._advance(dynamo._compilation_metrics, dynamo.cumulative_time_spent_ns)
        return 0.0

    def _advance(self, records: deque[Any], phase_nanoseconds: dict[str, float]) -> float:
        """Move past torch's new records, and return their seconds."""
        before = self._position
        if not records or records[-1] is before.last_record:
            return 0.0
        total_seconds = sum(phase_nanoseconds.get(phase, 0) for phase in _OUTER_PHASES) / 1e9
        self._position = _Position(records[-1], total_seconds)
        seconds = 0.0
        for record in reversed(list(records)):
            if record is before.last_record:
                return seconds
            seconds += (record.duration_us or 0) / 1e6
        if len(records) == records.maxlen:
            # torch has dropped its oldest records. After a reset, the totals are too low as well.
            return max(seconds, total_seconds - before.total_seconds)
        return seconds
