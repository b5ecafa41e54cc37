"""Options that keep particular plugins' reports whole in a run of several processes."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

import pytest

from ..text import clean
from .snapshot_checks import limit_snapshot_checks

# These three tables give values by an option's `dest`, for the plugins that have the option.
_CONTINUING_REPORTS = {
    "clean_alluredir": False,
    "cacheclear": False,
    "log_file_mode": "a",
}
_WITHOUT_REPORTS = {"xmlpath": None, "htmlpath": None, "json_report": False}
_WITHOUT_RECORDS: dict[str, object] = {
    "allure_report_dir": None,
    "report_log": None,
    "log_file": os.devnull,
    "basetemp": None,
    "pastebin": None,
    "store_durations": False,
    "benchmark_autosave": None,
    "benchmark_save": None,
    "benchmark_json": None,
    "benchmark_histogram": [],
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


_ASKS_FOR_COVERAGE = pytest.StashKey[bool]()


def continue_reports(option: Namespace, *, keeps_coverage: bool = True) -> None:
    """Keep a process from starting afresh the files that another of its run has begun."""
    set_existing(option, _CONTINUING_REPORTS)
    if keeps_coverage:
        set_existing(option, {"cov_append": True})


def asks_for_coverage(config: pytest.Config) -> bool:
    """Whether the user's options had asked for coverage before `switch_off_coverage`."""
    return config.stash.get(_ASKS_FOR_COVERAGE, False)


def switch_off_coverage(config: pytest.Config, option: Namespace) -> None:
    # This is called twice, and the second call finds coverage switched off.
    if getattr(option, "cov_source", None) and not option.no_cov:
        config.stash[_ASKS_FOR_COVERAGE] = True
    set_existing(option, {"no_cov": True})
    # While it is switched off, pytest-cov fails every test that has its `no_cover` marker.
    if config.pluginmanager.has_plugin("_cov"):
        config.pluginmanager.unregister(name="_cov")


def write_no_reports(option: Namespace) -> None:
    """For a process that is no run."""
    continue_reports(option)
    set_existing(option, _WITHOUT_REPORTS)


def write_no_files(option: Namespace) -> None:
    """For ``bisect`` and ``try``, which must neither replace a run's files nor add to them."""
    write_no_reports(option)
    set_existing(option, _WITHOUT_RECORDS)


def flags_for_plain_order(option: Namespace) -> list[str]:
    """The flags that make this pytest run each test once, in one process, and shuffle none."""
    return [flag for dest, flag in _FOR_PLAIN_ORDER.items() if getattr(option, dest, None)]


def seeds_of(option: Namespace) -> dict[str, str]:
    """The seeds that this session's plugins use, by the option that would give each again."""
    seeds = {}
    # pytest-randomly has put a number in the place of "default" or "last".
    randomly_seed = getattr(option, "randomly_seed", None)
    if isinstance(randomly_seed, int):
        seeds["--randomly-seed"] = str(randomly_seed)
    # pytest-random-order marks its defaults, and shuffles only if one of its options is given.
    seed = str(getattr(option, "random_order_seed", "default:"))
    bucket = str(getattr(option, "random_order_bucket", "default:"))
    has_defaults = seed.startswith("default:") and bucket.startswith("default:")
    if not has_defaults or getattr(option, "random_order_enabled", False):
        seeds["--random-order-seed"] = clean(seed.removeprefix("default:"))
    return seeds


def leave_reports_to_others(option: Namespace) -> None:
    """For a process that runs tests which another reports. It still measures their coverage."""
    continue_reports(option)
    set_existing(option, _WITHOUT_REPORTS | {"allure_report_dir": None})


def set_existing(option: Namespace, values: dict[str, Any]) -> None:
    """Set only the options that exist, since a plugin that is not installed has none."""
    for name, value in values.items():
        if hasattr(option, name):
            setattr(option, name, value)


def leave_gates_to_next_process(config: pytest.Config) -> None:
    """Skip the summary and the gates. The next process gets these reports, and judges the whole."""
    config.option.no_summary = True
    leave_last_failed_to_others(config)
    if coverage := config.pluginmanager.getplugin("_cov"):
        coverage.options.cov_report = {}
        coverage.options.cov_fail_under = 0
    limit_snapshot_checks(config, "tests", [])


def leave_last_failed_to_others(config: pytest.Config) -> None:
    """Keep ``--lf``'s record as it is, or the run's next process would select other tests."""
    if plugin := config.pluginmanager.getplugin("lfplugin"):
        config.pluginmanager.unregister(plugin)


def gate_that_xdist_disables(option: Namespace) -> str | None:
    """The flag of a check that would pass under xdist without having checked anything."""
    return "--benchmark-compare-fail" if getattr(option, "benchmark_compare_fail", None) else None
