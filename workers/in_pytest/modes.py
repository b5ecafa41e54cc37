"""The options of pytest and xdist that change how tests are run, or whether they are at all."""

from __future__ import annotations

from argparse import Namespace
from typing import Literal

import pytest

from ..system import usable_cores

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
_DEBUG = {"usepdb": "--pdb", "trace": "--trace"}
# Options with which what is selected in one file depends on the tests of all others.
_NEED_ALL = {"lf": "--last-failed", "stepwise": "--stepwise", "testmon": "--testmon"}
_TOGETHER: dict[str, Literal["file", "scope"]] = {"loadfile": "file", "loadscope": "scope"}
_DIST = pytest.StashKey[str]()


def listing_flag(option: Namespace) -> str | None:
    """The flag by which pytest only shows something, and runs no test."""
    return _given(option, _RUN_NO_TEST)


def debugger_flag(option: Namespace) -> str | None:
    return _given(option, _DEBUG)


def whole_suite_flag(option: Namespace) -> str | None:
    return _given(option, _NEED_ALL)


def xdist_workers(option: Namespace) -> int:
    """How many workers xdist is asked for. A debugger needs the terminal to itself."""
    asked = getattr(option, "numprocesses", None)
    if not asked or debugger_flag(option):
        return 0
    count = asked if isinstance(asked, int) else usable_cores()
    return min(count, option.maxprocesses or count)


def note_dist(config: pytest.Config, dist: str | None) -> None:
    """Remember ``--dist``, which is switched off in a process that runs tests itself."""
    if dist in _TOGETHER:
        config.stash[_DIST] = dist


def xdist_together(config: pytest.Config) -> Literal["file", "scope"] | None:
    """What ``--dist`` holds on one worker."""
    return _TOGETHER.get(config.stash.get(_DIST, None) or config.getoption("dist", "no"))


def set_xdist_workers(option: Namespace, count: int) -> None:
    """With 0, xdist is switched off."""
    option.numprocesses, option.maxprocesses, option.distload = count, None, False
    if not count:
        option.dist = "no"


def _given(option: Namespace, flags: dict[str, str]) -> str | None:
    return next((flag for dest, flag in flags.items() if getattr(option, dest, None)), None)
