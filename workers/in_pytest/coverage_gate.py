"""A pytest plugin that leaves pytest-cov's ``--cov-fail-under`` to ``shardctl merge``."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from ...scheduler.results.coverage import line_set
from ...scheduler.results.events import Covered, Event, FileCoverage
from .coverage_saving import coverage_plugin
from .naming import NodeNames


class CoverageHandover:
    """Switches the gate off and logs the coverage, since a part of a suite cannot meet the gate."""

    def __init__(self, config: pytest.Config, emit: Callable[[Event], None]) -> None:
        self._config = config
        self._emit = emit
        self._fail_under = 0.0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """pytest-cov's own wrapper, inside this one, saves the data and applies the gate."""
        plugin = coverage_plugin(self._config)
        if plugin is None or self._config.option.collectonly:
            return (yield)
        # By now it has also read `fail_under` from coverage.py's own settings.
        self._fail_under = plugin.options.cov_fail_under or 0
        plugin.options.cov_fail_under = 0
        result = yield
        self.hand_over(plugin)
        return result

    def hand_over(self, plugin: Any) -> None:
        """Log what was covered. Call this once pytest-cov has saved its data."""
        if self._fail_under > 0:
            files = self._measured_files(plugin.cov_controller.cov)
            precision = plugin.options.cov_precision
            self._emit(Covered(fail_under=self._fail_under, precision=precision, files=files))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._fail_under > 0:
            terminalreporter.write_line(
                f"shardctl: `shardctl merge` checks that all shards together cover "
                f"{self._fail_under:g}%"
            )

    def _measured_files(self, coverage: Any) -> dict[str, FileCoverage]:
        from coverage.exceptions import NoDataError

        # The report applies the project's settings, such as what to omit, as the gate would.
        with tempfile.TemporaryDirectory(prefix="shardctl-") as folder:
            path = Path(folder, "coverage.json")
            try:
                coverage.json_report(outfile=str(path), ignore_errors=True)
            except NoDataError:
                return {}
            report = json.loads(path.read_bytes())
        names = NodeNames(self._config)
        here = self._config.invocation_params.dir
        entries = report["files"]
        return {names.path(here / file): _file_coverage(entries[file]) for file in entries}


def _file_coverage(entry: dict[str, Any]) -> FileCoverage:
    summary = entry["summary"]
    return FileCoverage(
        total=summary["num_statements"] + summary.get("num_branches", 0),
        missed_lines=line_set(entry["missing_lines"]),
        missed_branches=[(start, end) for start, end in entry.get("missing_branches", ())],
    )
