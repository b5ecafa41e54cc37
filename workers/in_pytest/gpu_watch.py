"""A pytest plugin that bills each test its own GPU work, without a test being able to tell."""

from __future__ import annotations

import contextlib
from collections.abc import Generator

import pytest

from ..gpu import calls

__tracebackhide__ = True  # Its hooks wrap the tests, and have no part in their errors.

CUDA_CONTEXT_DEAD = "a test left the CUDA context dead"
"""A value of ``session.shouldstop`` that ends only this process."""


class GpuWatch:
    """Waits for each test's kernels, measures its GPU memory, and notices a dead CUDA context."""

    def __init__(self, *, shares_gpu: bool) -> None:
        self.is_context_dead = False
        """Once it is dead, every further test in this process would fail."""
        self._shares_gpu = shares_gpu
        self._before: dict[int, calls.Counters] = {}

    def begin_test(self) -> None:
        with contextlib.suppress(Exception):  # A figure is not worth the test's result.
            self._before = calls.read_counters()

    def end_test(self) -> int:
        """The test's peak memory, or 0 if that cannot be told."""
        with contextlib.suppress(Exception):
            after = {} if self.is_context_dead else calls.read_counters()
            if self._shares_gpu:
                calls.release_cache(after)
            return calls.peak_between(self._before, after)
        return 0

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._synchronized(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._synchronized(item)

    def _synchronized(self, item: pytest.Item) -> Generator[None, None, None]:
        """Wait for a test's kernels, so that it gets their time and their blame."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(Exception):  # The test's own error says more.
                self._synchronize(item)
            raise
        self._synchronize(item)

    def _synchronize(self, item: pytest.Item) -> None:
        if self.is_context_dead:
            return
        try:
            calls.synchronize()
        except Exception:
            self.is_context_dead = True
            item.session.shouldstop = CUDA_CONTEXT_DEAD
            raise
