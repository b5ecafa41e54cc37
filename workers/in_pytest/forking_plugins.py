"""Which plugins speak against forking a worker, and what others need in a copy."""

from __future__ import annotations

import inspect
from typing import Any

import pytest

_SAME_FOR_EVERY_NODE = {"shardctl", "pytest_randomly", "random_order", "pytest_rerunfailures"}
"""Packages whose ``pytest_configure_node`` is known to do no harm to a copy."""

_RERUNFAILURES_INPUT = {"sock_port": "sock_port", "token": "statusdb_token"}
"""For each parameter of its client, the key in ``workerinput``."""


def obstacle_to_forks(config: pytest.Config) -> str | None:
    """Why the project's settings or plugins rule out every fork, if they do."""
    if not config.getini("shardctl_fork"):
        return "forking is switched off"
    if config.pluginmanager.has_plugin("_cov"):
        return "the run measures coverage"
    return None


def replaces_xdist_script(config: pytest.Config) -> bool:
    return bool(_packages_implementing(config, "pytest_xdist_getremotemodule") - {"xdist"})


def configurer_of_nodes(config: pytest.Config) -> str | None:
    """A plugin that may send each process something else, and use that before its first test."""
    unknown = _packages_implementing(config, "pytest_configure_node") - _SAME_FOR_EVERY_NODE
    return min(unknown, default=None)


def rerunfailures_connection(config: pytest.Config) -> list[int]:
    """The descriptor of pytest-rerunfailures' socket to the controller, if it can be renewed."""
    database: Any = getattr(config, "failures_db", None)
    if type(database).__name__ != "ClientStatusDB":
        return []
    is_known = inspect.signature(type(database)).parameters.keys() <= _RERUNFAILURES_INPUT.keys()
    return [database.sock.fileno()] if is_known else []


def reconnect_rerunfailures(config: pytest.Config) -> None:
    """In a copy, give pytest-rerunfailures a socket of its own to the controller."""
    if rerunfailures_connection(config):
        database = vars(config)["failures_db"]
        workerinput = vars(config)["workerinput"]
        parameters = inspect.signature(type(database)).parameters
        database.sock.close()
        database.__init__(*(workerinput[_RERUNFAILURES_INPUT[name]] for name in parameters))


def _packages_implementing(config: pytest.Config, hook: str) -> set[str]:
    implementations = getattr(config.hook, hook).get_hookimpls()
    modules = [str(implementation.function.__module__) for implementation in implementations]
    return {module.partition(".")[0] for module in modules}
