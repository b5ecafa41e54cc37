"""What a worker with a rule's variables must not inherit from xdist's controller."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pytest


def variables_before_conftests(config: pytest.Config) -> dict[str, str | None]:
    """The variables that importing the conftest.py files has changed, as they were. None is unset.

    The worker imports those files itself, and may derive other values from its rule's. What a hook
    has set since then is meant for the workers, and stays.
    """
    before, after = vars(config).get("shardctl_variables", ({}, {}))  # From `workers.plugin`.
    restored = {}
    for name in before.keys() | after.keys():
        was_changed_on_import = before.get(name) != after.get(name)
        was_changed_since = os.environ.get(name) != after.get(name)
        if was_changed_on_import and not was_changed_since:
            restored[name] = before.get(name)
    return restored


@contextlib.contextmanager
def honouring_python_path(variables: Mapping[str, str]) -> Iterator[None]:
    """Keep a rule's PYTHONPATH. xdist would give the worker the controller's first ``sys.path``."""
    from xdist import workermanage  # Not before pytest loads xdist, or pytest would warn.

    xdist: Any = workermanage
    with pytest.MonkeyPatch.context() as patch:
        if "PYTHONPATH" in variables:
            replaced = _folders(os.environ.get("PYTHONPATH", ""))
            kept = [folder for folder in xdist._sys_path if folder not in replaced]
            patch.setattr(xdist, "_sys_path", _folders(variables["PYTHONPATH"]) + kept)
        yield


def _folders(path: str) -> list[str]:
    return [os.path.abspath(folder) for folder in path.split(os.pathsep)] if path else []
