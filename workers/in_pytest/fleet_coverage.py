"""pytest plugins that take pytest-cov's data from a fleet's machines to its submitter."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ...durations.store.store_file import project_root
from ..fleet.coverage_data import Measured, add_to, export
from .coverage_gate import CoverageHandover


class CoverageSender:
    def __init__(
        self, config: pytest.Config, gate: CoverageHandover, send: Callable[[list[Measured]], None]
    ) -> None:
        self._config, self._gate, self._send = config, gate, send
        self._root = project_root()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """pytest-cov's own wrapper, inside this one, combines the data of the machine's workers."""
        plugin = _coverage_plugin(self._config)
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
    def __init__(self, config: pytest.Config, path: Path) -> None:
        self._config, self._path = config, path

    def pytest_sessionstart(self) -> None:
        """Leave the data where pytest-cov looks for that of further processes."""
        plugin = _coverage_plugin(self._config)
        if plugin is None:
            return
        from coverage import CoverageData

        own = plugin.cov_controller.cov
        # This session runs no test, as xdist's controller runs none.
        own._warn_no_data = own._warn_unimported_source = own._warn_preimported_source = False
        data = CoverageData(own.config.data_file, suffix=f"fleet.{os.getpid()}")
        measured = msgspec.json.decode(self._path.read_bytes(), type=list[Measured])
        add_to(data, measured, project_root())
        data.write()


def _coverage_plugin(config: pytest.Config) -> Any:
    plugin: Any = config.pluginmanager.getplugin("_cov")
    return plugin if plugin is not None and plugin.cov_controller is not None else None
