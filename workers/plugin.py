"""shardctl's pytest options. Nothing more is imported until one is used. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest

from . import WORKER_MARK

_VARIABLES_AT_START = dict(os.environ)

# The placeholder and the help of each option that takes any text.
_TEXT_OPTIONS = {
    "shard": ("I/N", "Run only this shard, counted from 1; 'auto' asks the CI system."),
    "plan": ("FILE", "Follow this plan instead of deriving one from the store."),
    "store": ("FILE|URL", "The durations store."),
    "durations": ("FILE", "Read timings from this file instead of the store."),
    "logs": ("DIR", "Keep the run logs here instead of in .shardctl/runs."),
    "profile": ("NAME", "The profile to plan by and record under."),
    "run-id": ("ID", "The run that this shard belongs to."),
    "suite": ("NAME", "Keep this suite apart from others in the same pipeline."),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shardctl", "balancing and recording with shardctl")
    group.addoption(
        "--shardctl",
        action="store_true",
        help="Record timings. With -n, also schedule by them, limit threads and pin GPUs.",
    )
    group.addoption(
        "--shardctl-debug", action="store_true", help="With -n, log each decision with its reason."
    )
    group.addoption(
        "--shardctl-no-update", action="store_true", help="Only read the store; save nothing in it."
    )
    for name, (metavar, text) in _TEXT_OPTIONS.items():
        group.addoption(f"--shardctl-{name}", metavar=metavar, help=text)
    group.addoption(
        "--shardctl-keep", choices=["class", "file"], help="Never cut a class, or a file."
    )
    group.addoption(
        "--shardctl-collect",
        choices=["own", "all"],
        help="Import only the shard's own files, or all for plugins that need every test.",
    )
    parser.addini(
        "shardctl_selection_options",
        "Options (by dest) that change which tests exist or are skipped.",
        type="args",
    )
    parser.addini(
        "shardctl_fork",
        "Where that is safe, start a worker as a copy of a process that has imported the suite.",
        type="bool",
        default=True,
    )
    parser.addini(
        "shardctl_learn",
        "With --failures-first, trace which functions each test reaches.",
        type="bool",
        default=True,
    )
    parser.addini(
        "shardctl_freeze_heap",
        "Keep the garbage collector from searching what imports have made.",
        type="bool",
        default=True,
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    # The mark is removed, so that a pytest which a test starts does not take itself for a worker.
    if os.environ.pop(WORKER_MARK, None) is None:
        yield
        return
    from .in_pytest.xdist_worker import prepare

    with prepare(early_config):
        yield


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if "shardctl" not in getattr(config, "workerinput", ()):
        # The variables before and after the conftest.py files were imported.
        vars(config)["shardctl_variables"] = _VARIABLES_AT_START, dict(os.environ)
        return (yield from _report_final_status(config))
    from .in_pytest.xdist_worker import XdistWorker

    worker = XdistWorker(config)
    config.pluginmanager.register(worker, "shardctl-worker")
    return (yield from worker.run_session())


def _report_final_status(config: pytest.Config) -> Generator[None, object, object]:
    """Tell the `LogKeeper`, if there is one, which status pytest returns in the end."""
    status: object = pytest.ExitCode.TESTS_FAILED  # As Python's own after an exception.
    try:
        status = yield
        return status
    finally:
        if log_keeper := config.pluginmanager.getplugin("shardctl-log-keeper"):
            log_keeper.note_final_status(status)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "shardctl(group, gpus, gpu_memory, memory, exclusive, seconds, timeout, retries, lock, "
        "isolate, ranks): what a test needs of its worker",
    )
    is_wanted = config.option.shardctl or config.option.shardctl_shard is not None
    is_supervised = config.pluginmanager.has_plugin("shardctl-worker")
    if is_wanted and not config.option.help and not is_supervised:
        from .in_pytest.attach import attach

        attach(config)
