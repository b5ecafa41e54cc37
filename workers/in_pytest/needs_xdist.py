"""Loads xdist and shardctl's plugin where pytest has not, as without autoload. PYTEST_DONT_REWRITE

It is named with ``-p``, which reaches xdist's workers too. Naming xdist itself there would fail in
a project that has loaded it under its other name.
"""

from __future__ import annotations

import importlib
from collections.abc import Generator

import pytest

pytest_plugins = ["shardctl.workers.plugin"]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    yield  # A conftest.py may still name it in pytest_plugins.
    plugins = early_config.pluginmanager
    xdist = importlib.import_module("xdist.plugin")
    if not plugins.is_registered(xdist):
        plugins.register(xdist, "xdist.plugin" if plugins.is_blocked("xdist") else "xdist")
