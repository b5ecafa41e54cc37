"""pytest plugins that take pytest-cov's data from a fleet's machines to its submitter."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from pathlib import Path

import msgspec
import pytest

from ...durations.project import project_root
from ..fleet.coverage_data import FileMeasurement, add_to, export
from .coverage_gate import CoverageHandover
from .coverage_saving import coverage_plugin


class CoverageSender:
    """On a fleet's machine: sends the coverage of all its workers, and writes no report."""

    def __init__(
        self,
        config: pytest.Config,
        gate: CoverageHandover,
        send: Callable[[list[FileMeasurement]], None],
    ) -> None:
        self._config = config
        self._gate = gate
        self._send = send
        self._root = project_root()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """pytest-cov's own wrapper, inside this one, combines the data of the machine's workers."""
        plugin = coverage_plugin(self._config)
        if plugin is None:
            return (yield)
        plugin.options.cov_report = {}
        try:
            result = yield
        except KeyboardInterrupt:
            # The run goes on without this machine, and the tests that it has run still count.
            plugin.cov_controller.finish()
            self._gate.hand_over(plugin)
            self._send(export(plugin.cov_controller.cov.get_data(), self._root))
            raise
        self._send(export(plugin.cov_controller.cov.get_data(), self._root))
        return result


class CoverageReceiver:
    """In the submitter's pytest: gives pytest-cov the machines' coverage, which a file holds."""

    def __init__(self, config: pytest.Config, path: Path) -> None:
        self._config = config
        self._path = path

    def pytest_sessionstart(self) -> None:
        """Leave the data where pytest-cov looks for that of further processes."""
        plugin = coverage_plugin(self._config)
        if plugin is None:
            return
        from coverage import CoverageData

        measuring = plugin.cov_controller.cov
        # This session runs no test, as xdist's controller runs none.
        measuring._warn_no_data = False
        measuring._warn_unimported_source = False
        measuring._warn_preimported_source = False
        data = CoverageData(measuring.config.data_file, suffix=f"fleet.{os.getpid()}")
        measured = msgspec.json.decode(self._path.read_bytes(), type=list[FileMeasurement])
        add_to(data, measured, project_root())
        data.write()
