"""The options of pytest and xdist that change how tests are run, or whether they are at all."""

from __future__ import annotations

from argparse import Namespace

from ...scheduler.planning.plan import Keep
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


def xdist_keep(option: Namespace) -> Keep | None:
    """What ``--dist`` holds together. Each scope of loadscope lies within a file."""
    return "file" if getattr(option, "dist", None) in ("loadfile", "loadscope") else None


def switch_xdist_off(option: Namespace) -> None:
    if hasattr(option, "numprocesses"):
        option.numprocesses, option.dist, option.distload = 0, "no", False


def _given(option: Namespace, flags: dict[str, str]) -> str | None:
    return next((flag for dest, flag in flags.items() if getattr(option, dest, None)), None)
