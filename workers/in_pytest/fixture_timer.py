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
from .naming import NodeNames
from .per_test_fixtures import PerTestTotals

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

_LEAST_SHARED_SECONDS = 0.001
"""A cheaper set-up or teardown stays in its test's time."""


class FixtureTimer:
    """A pytest plugin that logs each shared fixture's time apart from its tests' times."""

    def __init__(self, names: NodeNames, emit: Callable[[Event], None]) -> None:
        self.seconds = 0.0
        """The running total of all shared time."""
        self.on_teardown: Callable[[str | None], None] = lambda fixture: None
        """Hears of a shared fixture as its teardown begins, and of None when none is under way."""
        self.per_test = PerTestTotals()
        self._names = names
        self._emit = emit
        self._live_keys: dict[pytest.FixtureDef[Any], str] = {}
        """The log's key for each shared fixture that is set up now."""
        self._new_keys: list[str] = []
        """The keys of the shared fixtures that were set up during the current test."""
        self._shared_teardowns: dict[pytest.FixtureDef[Any], tuple[float, float]] = {}
        """For each one under way: when it began, and what `seconds` was then."""
        self._per_test_teardowns: dict[pytest.FixtureDef[Any], tuple[str, float]] = {}
        """For each one under way: its test's file, and when it began."""

    def used_by(self, item: pytest.Item) -> list[str]:
        """The shared fixtures of a test that has not been torn down yet."""
        names = getattr(item, "fixturenames", ())
        keys = [key for fixture, key in self._live_keys.items() if fixture.argname in names]
        keys += [key for key in self._new_keys if key not in keys]
        self._new_keys = []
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
        start = now()
        total_at_start = self.seconds
        try:
            return (yield)
        finally:
            self._log_shared_time(key, start, total_at_start, teardown=False)
            self._live_keys[fixturedef] = key
            self._new_keys.append(key)
            # Finalizers run last in, first out: this one just before the fixture's own.
            request.addfinalizer(lambda: self._begin_teardown(fixturedef))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef in self._per_test_teardowns:
            file, began = self._per_test_teardowns.pop(fixturedef)
            self.per_test.add(fixturedef, file, self._clock_without_fixtures() - began, setups=0)
        elif fixturedef in self._shared_teardowns and fixturedef in self._live_keys:
            key = self._live_keys.pop(fixturedef)
            start, total_at_start = self._shared_teardowns.pop(fixturedef)
            self._log_shared_time(key, start, total_at_start, teardown=True)
            # One teardown may have run inside another.
            outer = next(iter(self._shared_teardowns), None)
            self.on_teardown(None if outer is None else outer.argname)

    def _set_up_for_one_test(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        """Time a fixture that is not shared. Its time stays in the test's, and is only added up."""
        if is_plain_parameter(fixturedef):
            return (yield)
        began = self._clock_without_fixtures()
        value = yield
        file = self._names.file(request.node)
        self.per_test.add(fixturedef, file, self._clock_without_fixtures() - began, setups=1)
        request.addfinalizer(partial(self._begin_teardown_for_one_test, fixturedef, file))
        return value

    def _begin_teardown_for_one_test(self, fixturedef: pytest.FixtureDef[Any], file: str) -> None:
        self._per_test_teardowns[fixturedef] = file, self._clock_without_fixtures()

    def _clock_without_fixtures(self) -> float:
        """A clock that skips the time already counted, such as that of a nested fixture."""
        return now() - self.seconds - self.per_test.seconds

    def _begin_teardown(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._shared_teardowns[fixturedef] = now(), self.seconds
        self.on_teardown(fixturedef.argname)

    def _log_shared_time(
        self, key: str, start: float, total_at_start: float, *, teardown: bool
    ) -> None:
        # Less the fixtures that it called.
        seconds = now() - start - (self.seconds - total_at_start)
        if seconds >= _LEAST_SHARED_SECONDS:
            self.seconds += seconds
            self._emit(Shared(key=key, time=start, seconds=seconds, teardown=teardown))
