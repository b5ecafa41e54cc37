"""Making pytest-cov save its data in a process that may die, or that writes no report."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import pytest

from ..clock import now

_COVERAGE_SHARE = 0.03

_COVERAGE_ALLOWANCE = 0.25
"""Saving coverage may take this many seconds, and then that share of a process's time."""


def coverage_plugin(config: pytest.Config) -> Any:
    """pytest-cov's plugin, or None unless it measures."""
    plugin: Any = config.pluginmanager.getplugin("_cov")
    if plugin is None or plugin.cov_controller is None:
        return None
    return plugin


def leave_coverage_to_others(config: pytest.Config) -> None:
    """Only save the data. Whoever writes the report combines all that lies beside its own."""
    plugin = coverage_plugin(config)
    if plugin is None:
        return
    measuring = plugin.cov_controller.cov

    def finish() -> None:
        measuring.stop()
        measuring.save()

    plugin.cov_controller.finish = finish
    plugin.options.cov_report = {}
    plugin.options.cov_fail_under = 0


class CoverageSaver:
    """Saves pytest-cov's data between tests, so that a crash does not lose what came before."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugin: Any = config.pluginmanager.getplugin("_cov")
        self._since = now()
        self._spent = 0.0
        self._getpid = os.getpid
        self._pid = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        start = now()
        affordable = _COVERAGE_ALLOWANCE + (start - self._since) * _COVERAGE_SHARE
        if self._spent <= affordable:
            self._save()
            self._spent += now() - start

    def pytest_keyboard_interrupt(self) -> None:
        self._save()

    def _save(self) -> None:
        if self._getpid() != self._pid:  # A test's forked child must not write its parent's file.
            return
        # Coverage.save would also search the folders for files that were never run.
        with contextlib.suppress(AttributeError):
            self._plugin.cov_controller.cov._collector.flush_data()
