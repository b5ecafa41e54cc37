"""Whether the pytest arguments that a user adds to a run's may leave some of its tests out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...scheduler.results.unfinished import Narrowing
from ..arguments import Argument, split_arguments
from .vetting import WITH_VALUE

# Any other option may be a plugin's or the project's own, and deselect tests.
_NEVER_SELECTING = re.compile(
    r"-[lqsvx]+|-[rnW]|--(verbose|verbosity|quiet|showlocals|full-trace|tb|capture|show-capture"
    r"|color|durations|exitfirst|maxfail|pdb|pdbcls|trace|numprocesses|junit-?xml|basetemp|timeout"
    r"|disable-warnings|setup-show|no-cov|no-header|randomly-seed|log-[a-z-]+)"
)
_HIDING_FILES = {"--ignore", "--ignore-glob", "--pyargs", "-c", "--config-file"}
_SETTINGS_FOR_COLLECTION = ("testpaths", "norecursedirs", "python_", "addopts")


def narrowing_of(added: Sequence[str], folder: Path) -> Narrowing:
    """How far the `added` arguments may narrow a run that starts in `folder`."""
    arguments = list(split_arguments(added, WITH_VALUE))
    if any(_may_hide_tests(argument, folder) for argument in arguments):
        return Narrowing.HIDING
    for argument in arguments:
        if not _NEVER_SELECTING.fullmatch(argument.option or argument.value):
            return Narrowing.DESELECTING
    return Narrowing.NONE


def _may_hide_tests(argument: Argument, folder: Path) -> bool:
    """Whether the argument can keep tests from being collected at all."""
    if argument.option in ("-o", "--override-ini"):
        return argument.value.startswith(_SETTINGS_FOR_COLLECTION)
    if argument.option:
        return argument.option in _HIDING_FILES
    path = argument.value.partition("::")[0]
    return path.startswith("@") or os.path.exists(folder / path)
