"""What particular plugins need in a run of several processes, beyond what xdist gives them."""

from __future__ import annotations

import contextlib
import inspect
import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import pytest

from ..clock import now
from ..protocol import Part
from ..text import clean

_CONTINUING = {
    "clean_alluredir": False,
    "cacheclear": False,
    "log_file_mode": "a",
}
_WITHOUT_REPORTS = {"xmlpath": None, "htmlpath": None, "json_report": False}
_WITHOUT_RECORDS = {
    "allure_report_dir": None,
    "report_log": None,
    "log_file": os.devnull,
    "basetemp": None,
    "pastebin": None,
    "store_durations": False,
    "benchmark_autosave": None,
    "benchmark_save": None,
    "update_snapshots": False,
    "shardctl": False,
    "shardctl_shard": None,
}
_FOR_PLAIN_ORDER = {
    "numprocesses": "-n0",
    "maxfail": "--maxfail=0",
    "reruns": "--reruns=0",
    "randomly_reorganize": "--randomly-dont-reorganize",
    "random_order_enabled": "--random-order-bucket=none",
}
"""By an option's `dest`, the flag that switches it off."""

_SAME_FOR_EVERY_NODE = {"shardctl", "pytest_randomly", "random_order", "pytest_rerunfailures"}
_RERUNFAILURES_INPUT = {"sock_port": "sock_port", "token": "statusdb_token"}
"""For each parameter of its client, the key in ``workerinput``."""

_ASKS_FOR_COVERAGE = pytest.StashKey[bool]()

_COVERAGE_SHARE = 0.03
_COVERAGE_ALLOWANCE = 0.25
"""Saving coverage may take this many seconds, and then that share of a process's time."""


def continue_reports(option: Namespace, *, keeps_coverage: bool = True) -> None:
    """Keep a process from starting afresh the files that another of its run has begun."""
    _set(option, _CONTINUING)
    if keeps_coverage:
        _set(option, {"cov_append": True})


def asks_for_coverage(config: pytest.Config) -> bool:
    return config.stash.get(_ASKS_FOR_COVERAGE, False)


def obstacle_to_forks(config: pytest.Config) -> str | None:
    if not config.getini("shardctl_fork"):
        return "forking is switched off"
    if config.pluginmanager.has_plugin("_cov"):
        return "the run measures coverage"
    return None


def replaces_xdist_script(config: pytest.Config) -> bool:
    return bool(_implementers(config, "pytest_xdist_getremotemodule") - {"xdist"})


def configurer_of_nodes(config: pytest.Config) -> str | None:
    """A plugin that may send each process something else, and use that before its first test."""
    unknown = _implementers(config, "pytest_configure_node") - _SAME_FOR_EVERY_NODE
    return min(unknown, default=None)


def rerunfailures_connection(config: pytest.Config) -> list[int]:
    """The descriptor of pytest-rerunfailures' socket to the controller, if it can be renewed."""
    database: Any = getattr(config, "failures_db", None)
    if type(database).__name__ != "ClientStatusDB":
        return []
    is_known = inspect.signature(type(database)).parameters.keys() <= _RERUNFAILURES_INPUT.keys()
    return [database.sock.fileno()] if is_known else []


def reconnect_rerunfailures(config: pytest.Config) -> None:
    if rerunfailures_connection(config):
        database, workerinput = vars(config)["failures_db"], vars(config)["workerinput"]
        parameters = inspect.signature(type(database)).parameters
        database.sock.close()
        database.__init__(*(workerinput[_RERUNFAILURES_INPUT[name]] for name in parameters))


def _implementers(config: pytest.Config, hook: str) -> set[str]:
    """By package."""
    implementations = getattr(config.hook, hook).get_hookimpls()
    return {str(each.function.__module__).partition(".")[0] for each in implementations}


def write_no_reports(config: pytest.Config, option: Namespace) -> None:
    asked = bool(getattr(option, "cov_source", None) and not option.no_cov)
    config.stash[_ASKS_FOR_COVERAGE] = asked or asks_for_coverage(config)
    continue_reports(option)
    _set(option, _WITHOUT_REPORTS | {"no_cov": True})


def leave_no_trace(config: pytest.Config, option: Namespace) -> None:
    """For an experiment, which must neither replace a run's files nor add to them."""
    write_no_reports(config, option)
    _set(option, _WITHOUT_RECORDS)


def flags_for_plain_order(option: Namespace) -> list[str]:
    """What makes this pytest run each test once, in one process, and shuffle none."""
    return [flag for dest, flag in _FOR_PLAIN_ORDER.items() if getattr(option, dest, None)]


def seeds_of(option: Namespace) -> dict[str, str]:
    """The seeds that this session's plugins use, by the option that would give each again."""
    seeds = {}
    # pytest-randomly has put a number in the place of "default" or "last".
    if isinstance(seed := getattr(option, "randomly_seed", None), int):
        seeds["--randomly-seed"] = str(seed)
    # pytest-random-order marks its defaults, and shuffles only if one of its options is given.
    settings = [getattr(option, f"random_order_{name}", "default:") for name in ("seed", "bucket")]
    is_set = not all(str(setting).startswith("default:") for setting in settings)
    if is_set or getattr(option, "random_order_enabled", False):
        seeds["--random-order-seed"] = clean(str(settings[0]).removeprefix("default:"))
    return seeds


def leave_reports_to_others(option: Namespace) -> None:
    """For a process that runs tests which another reports. It still measures their coverage."""
    continue_reports(option)
    _set(option, _WITHOUT_REPORTS | {"allure_report_dir": None})


def leave_coverage_to_others(config: pytest.Config) -> None:
    """Only save the data. Whoever writes the report combines all that lies beside its own."""
    plugin: Any = config.pluginmanager.getplugin("_cov")
    if plugin is None or plugin.cov_controller is None:
        return
    measuring = plugin.cov_controller.cov

    def finish() -> None:
        measuring.stop()
        measuring.save()

    plugin.cov_controller.finish = finish
    plugin.options.cov_report, plugin.options.cov_fail_under = {}, 0


def _set(option: Namespace, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if hasattr(option, name):
            setattr(option, name, value)


def leave_gates_to_next_process(config: pytest.Config) -> None:
    """The next process has this one's coverage and reports too, and judges the whole."""
    config.option.no_summary = True
    leave_last_failed_to_others(config)
    if coverage := config.pluginmanager.getplugin("_cov"):
        coverage.options.cov_report, coverage.options.cov_fail_under = {}, 0
    limit_snapshot_checks(config, "tests", [])


def leave_last_failed_to_others(config: pytest.Config) -> None:
    """With ``--lf``, the run's next process would select other tests than this one has."""
    if plugin := config.pluginmanager.getplugin("lfplugin"):
        config.pluginmanager.unregister(plugin)


def gate_that_xdist_disables(option: Namespace) -> str | None:
    """The flag of a check that would pass under xdist without having checked anything."""
    return "--benchmark-compare-fail" if getattr(option, "benchmark_compare_fail", None) else None


def is_judged_by_file(items: Iterable[pytest.Item], config: pytest.Config) -> bool:
    """syrupy calls a file's snapshots unused, and may delete them, unless a test has used them."""
    users = (item for item in items if "snapshot" in getattr(item, "fixturenames", ()))
    return hasattr(config, "_syrupy") and any(users)


def limit_snapshot_checks(config: pytest.Config, part: Part, items: list[pytest.Item]) -> None:
    """Keep syrupy from condemning the snapshots of tests that this session does not run."""
    snapshots = getattr(config, "_syrupy", None)
    if snapshots is None:
        return
    _keep_syrupy_to_its_own_verdict(config)
    if part == "all":
        return
    # A syrupy without that set takes a file that was not imported for one that is gone.
    if part == "tests" or not hasattr(snapshots, "_collected_modules"):
        config.option.disable_unused_snapshots = config.option.warn_unused_snapshots = True
        snapshots.remove_unused_snapshots = lambda *_, **__: None
        return
    # Let it look as if only this shard's files had been collected.
    own_files = {item.path for item in items}
    foreign = {
        key for key, item in snapshots._collected_items.items() if item.path not in own_files
    }
    kept = {item.nodeid for item in items}
    for nodeid in foreign:
        del snapshots._collected_items[nodeid]
    for nodeid in snapshots._selected_items.keys() - kept:
        del snapshots._selected_items[nodeid]
    snapshots._collected_modules.clear()
    for path in own_files:
        snapshots.collect_module(path)


def _keep_syrupy_to_its_own_verdict(config: pytest.Config) -> None:
    """It assigns the exit status even if it has found nothing.

    Beside a failed test, that would pass for a failure of the run, which nothing can forgive.
    """
    for hook in config.hook.pytest_sessionfinish.get_hookimpls():
        if hook.function.__module__ == "syrupy" and hook.argnames == ("session", "exitstatus"):
            replaceable: Any = hook  # pluggy calls the field final.
            replaceable.function = _assigning_only_failure(hook.function)


def _assigning_only_failure(finish: Callable[..., object]) -> Callable[[pytest.Session, int], None]:
    def stand_in(session: pytest.Session, exitstatus: int) -> None:
        green = SimpleNamespace(config=session.config, exitstatus=0)
        finish(green, 0)
        if green.exitstatus:
            session.exitstatus |= green.exitstatus

    return stand_in


class CoverageSaver:
    """Saves pytest-cov's data between tests, so that a crash does not lose what came before."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugin: Any = config.pluginmanager.getplugin("_cov")
        self._since, self._spent = now(), 0.0
        self._getpid, self._pid = os.getpid, os.getpid()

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
        if self._getpid() != self._pid:
            return
        # Coverage.save would also search the folders for files that were never run.
        with contextlib.suppress(AttributeError):
            self._plugin.cov_controller.cov._collector.flush_data()
