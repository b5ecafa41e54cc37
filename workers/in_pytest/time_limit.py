"""A pytest plugin that ends pytest if one test function runs too long.

``bisect`` names it with ``-p`` in the command for a test that times out. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import faulthandler
import os
from collections.abc import Generator
from functools import partial

import pytest

from ...durations.ids import function_name

_STDERR = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shardctl").addoption(
        "--shardctl-time-limit",
        metavar="FUNCTION=SECONDS",
        default="",
        help="Print the stack and exit with 1 if a test of this function takes longer.",
    )


def pytest_configure(config: pytest.Config) -> None:
    descriptor = os.dup(2)  # While a test runs, pytest captures descriptor 2.
    config.stash[_STDERR] = descriptor
    config.add_cleanup(partial(os.close, descriptor))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    function, _, seconds = item.config.option.shardctl_time_limit.rpartition("=")
    if function_name(item.nodeid) != function:
        return (yield)
    # Unlike a signal's handler, this also ends a test that hangs in C code.
    faulthandler.dump_traceback_later(float(seconds), file=item.config.stash[_STDERR], exit=True)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()
