"""The options of pytest and xdist that change how tests are run, or whether they are at all."""

from __future__ import annotations

from argparse import Namespace
from typing import Literal

import pytest

from ..system import usable_cores

# These three tables give each flag by its option's `dest`.
_RUN_NO_TEST = {
    "help": "--help",
    "markers": "--markers",
    "cacheshow": "--cache-show",
    "collectonly": "--collect-only",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "setupplan": "--setup-plan",
    "setuponly": "--setup-only",
}
_OPEN_DEBUGGER = {"usepdb": "--pdb", "trace": "--trace"}
# Options with which what is selected in one file depends on the tests of all others.
_NEED_ALL = {"lf": "--last-failed", "stepwise": "--stepwise", "testmon": "--testmon"}
_TOGETHER: dict[str, Literal["file", "scope"]] = {"loadfile": "file", "loadscope": "scope"}
_DIST = pytest.StashKey[str]()


def listing_flag(option: Namespace) -> str | None:
    """The flag by which pytest only shows something, and runs no test."""
    return _first_given_flag(option, _RUN_NO_TEST)


def debugger_flag(option: Namespace) -> str | None:
    return _first_given_flag(option, _OPEN_DEBUGGER)


def whole_suite_flag(option: Namespace) -> str | None:
    """The flag, if any, with which a process must import every file to select its tests."""
    return _first_given_flag(option, _NEED_ALL)


def xdist_workers(option: Namespace) -> int:
    """How many workers xdist is asked for. A debugger needs the terminal to itself."""
    requested = getattr(option, "numprocesses", None)
    if not requested or debugger_flag(option):
        return 0
    count = requested if isinstance(requested, int) else usable_cores()
    return min(count, option.maxprocesses or count)


def note_dist(config: pytest.Config, dist: str | None) -> None:
    """Remember ``--dist``, which is switched off in a process that runs tests itself."""
    if dist in _TOGETHER:
        config.stash[_DIST] = dist


def xdist_together(config: pytest.Config) -> Literal["file", "scope"] | None:
    """What ``--dist`` holds on one worker."""
    dist = config.stash.get(_DIST, None) or config.getoption("dist", "no")
    return _TOGETHER.get(dist)


def set_xdist_workers(option: Namespace, count: int) -> None:
    """Overrule the user's ``-n``. A count of 0 switches xdist off."""
    option.numprocesses = count
    option.maxprocesses = None
    option.distload = False
    if not count:
        option.dist = "no"


def _first_given_flag(option: Namespace, flags: dict[str, str]) -> str | None:
    for dest, flag in flags.items():
        if getattr(option, dest, None):
            return flag
    return None
