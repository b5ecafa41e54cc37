"""Timing fixtures. pytest bills those that tests share to whichever test is first or last."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import pytest

from ...scheduler.results.events import Event, Shared
from ..clock import now
from ..text import clean
from .compat import is_plain_parameter
from .naming import Names
from .per_test_fixtures import PerTestTotals

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_EXPENSIVE_SECONDS = 0.001
"""A cheaper set-up or teardown stays in its test's time."""


class FixtureTimer:
    def __init__(self, names: Names, emit: Callable[[Event], None]) -> None:
        self.seconds = 0.0
        """The running total of all shared time."""
        self.on_teardown: Callable[[str | None], None] = lambda fixture: None
        """Hears of a shared fixture as its teardown begins, and of None when none is under way."""
        self.per_test = PerTestTotals()
        self._names, self._emit = names, emit
        self._active: dict[pytest.FixtureDef[Any], str] = {}
        self._set_up: list[str] = []
        self._closing: dict[pytest.FixtureDef[Any], tuple[float, float]] = {}
        self._closing_per_test: dict[pytest.FixtureDef[Any], tuple[str, float]] = {}

    def used_by(self, item: pytest.Item) -> list[str]:
        """The shared fixtures of a test that has not been torn down yet."""
        names = getattr(item, "fixturenames", ())
        keys = [key for fixture, key in self._active.items() if fixture.argname in names]
        keys += [key for key in self._set_up if key not in keys]
        self._set_up = []
        return keys

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function" or isinstance(request.node, pytest.Item):
            return (yield from self._set_up_for_one_test(fixturedef, request))
        case = f"[{request.param_index}]" if hasattr(request, "param") else ""
        where = "" if fixturedef.scope == "session" else self._names.node(request.node)
        key = clean(f"{fixturedef.scope}:{where}::{fixturedef.argname}{case}")
        start = now(), self.seconds
        try:
            return (yield)
        finally:
            self._bill(key, *start, teardown=False)
            self._active[fixturedef] = key
            self._set_up.append(key)
            # Finalizers run last in, first out: this one just before the fixture's own.
            request.addfinalizer(lambda: self._begin_teardown(fixturedef))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if closing := self._closing_per_test.pop(fixturedef, None):
            file, began = closing
            self.per_test.add(fixturedef, file, self._unbilled_clock() - began, setups=0)
        elif fixturedef in self._closing and fixturedef in self._active:
            self._bill(self._active.pop(fixturedef), *self._closing.pop(fixturedef), teardown=True)
            self.on_teardown(next((each.argname for each in self._closing), None))

    def _set_up_for_one_test(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        """Its time stays in the test's, and is only added up."""
        if is_plain_parameter(fixturedef):
            return (yield)
        began = self._unbilled_clock()
        value = yield
        file = self._names.file(request.node)
        self.per_test.add(fixturedef, file, self._unbilled_clock() - began, setups=1)
        request.addfinalizer(partial(self._begin_teardown_for_one_test, fixturedef, file))
        return value

    def _begin_teardown_for_one_test(self, fixturedef: pytest.FixtureDef[Any], file: str) -> None:
        self._closing_per_test[fixturedef] = file, self._unbilled_clock()

    def _unbilled_clock(self) -> float:
        """It skips what fixtures are billed, so one that calls another does not pay for that."""
        return now() - self.seconds - self.per_test.seconds

    def _begin_teardown(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._closing[fixturedef] = now(), self.seconds
        self.on_teardown(fixturedef.argname)

    def _bill(self, key: str, start: float, billed: float, *, teardown: bool) -> None:
        seconds = now() - start - (self.seconds - billed)  # Less the fixtures that it called.
        if seconds >= _EXPENSIVE_SECONDS:
            self.seconds += seconds
            self._emit(Shared(key=key, time=start, seconds=seconds, teardown=teardown))
