"""Giving a pytest that the user has started the plugins for its ``--shardctl`` options."""

from __future__ import annotations

import tempfile
from pathlib import Path

import pytest

from ...durations.errors import ShardctlError
from ..gpu.devices import warnings_about
from ..pool.job import Machine
from .inprocess import InProcessShard
from .log_keeper import LogKeeper
from .modes import listing_flag
from .options import PluginOptions


def attach(config: pytest.Config) -> None:
    """Register the `LogKeeper`, and then xdist's controller or an `InProcessShard`."""
    is_distributing = config.getoption("dist", "no") != "no"
    has_xdist_workers = is_distributing and bool(config.getoption("tx", None))
    only_lists = listing_flag(config.option) is not None
    try:
        options = PluginOptions(config)
        if not only_lists:
            has_engine = has_xdist_workers and bool(config.option.shardctl)
            options.refuse_what_needs_run(has_engine=has_engine)
        log_keeper = LogKeeper(config, options)
    except ShardctlError as error:
        raise pytest.UsageError(str(error)) from error
    config.option.maxfail = config.option.maxfail or options.maxfail
    config.pluginmanager.register(log_keeper, "shardctl-log-keeper")
    if has_xdist_workers and not only_lists:
        _attach_controller(config, log_keeper)
    else:
        config.pluginmanager.register(InProcessShard(config, log_keeper), "shardctl-shard")


def _attach_controller(config: pytest.Config, log_keeper: LogKeeper) -> None:
    # These modules import execnet, which plain pytest does not need.
    from ..pool.pool import debug_log
    from .controller import Controller, say
    from .launcher import Launcher
    from .process_sources import ProcessSources

    options = log_keeper.options
    schedules = config.option.shardctl  # With only --shardctl-shard, xdist hands out the tests.
    options.warnings += warnings_about(options.devices)

    def machine_for(workers: int) -> Machine:
        return Machine(
            workers, options.devices, pin=schedules, profile=options.profile, memory=options.memory
        )

    scratch = tempfile.TemporaryDirectory(prefix="shardctl-", ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    folder = Path(scratch.name)
    sources = ProcessSources(config, folder, debug_log(options.job, say), is_wanted=schedules)
    launcher = Launcher(config, machine_for, folder, sources, sets_environment=schedules)
    controller = Controller(
        config, options.job, launcher, log_keeper.logs, say, schedules=schedules
    )
    config.pluginmanager.register(controller, "shardctl-controller")
