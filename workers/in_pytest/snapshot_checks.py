"""Keeping syrupy's check for unused snapshots right in a session that runs a part of a suite."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import pytest

from ..protocol import Part


def is_judged_by_file(items: Iterable[pytest.Item], config: pytest.Config) -> bool:
    """Whether a file uses syrupy, which may delete those of its snapshots that no test has used."""
    users = (item for item in items if "snapshot" in getattr(item, "fixturenames", ()))
    return hasattr(config, "_syrupy") and any(users)


def limit_snapshot_checks(config: pytest.Config, part: Part, items: list[pytest.Item]) -> None:
    """Keep syrupy from condemning the snapshots of tests that this session does not run."""
    snapshots = getattr(config, "_syrupy", None)
    if snapshots is None:
        return
    _keep_syrupy_to_its_own_verdict(config)
    if part == "all":
        return
    # Without this set, syrupy takes a file that was not imported for one that is gone.
    knows_imported_files = hasattr(snapshots, "_collected_modules")
    if part == "files" and knows_imported_files:
        _forget_other_files(snapshots, items)
    else:
        config.option.disable_unused_snapshots = True
        config.option.warn_unused_snapshots = True
        snapshots.remove_unused_snapshots = lambda *_, **__: None


def _forget_other_files(snapshots: Any, items: list[pytest.Item]) -> None:
    """Let it look to syrupy's session as if only the files of `items` had been collected."""
    own_files = {item.path for item in items}
    for nodeid, item in list(snapshots._collected_items.items()):
        if item.path not in own_files:
            del snapshots._collected_items[nodeid]
    own_nodeids = {item.nodeid for item in items}
    for nodeid in snapshots._selected_items.keys() - own_nodeids:
        del snapshots._selected_items[nodeid]
    snapshots._collected_modules.clear()
    for path in own_files:
        snapshots.collect_module(path)


def _keep_syrupy_to_its_own_verdict(config: pytest.Config) -> None:
    """Keep syrupy from assigning the exit status when it has found nothing.

    Beside a failed test, that would pass for a failure of the run, which nothing can forgive.
    """
    for hook in config.hook.pytest_sessionfinish.get_hookimpls():
        if hook.function.__module__ == "syrupy" and hook.argnames == ("session", "exitstatus"):
            replaceable: Any = hook  # pluggy calls the field final.
            replaceable.function = _assigning_only_failure(hook.function)


def _assigning_only_failure(finish: Callable[..., object]) -> Callable[[pytest.Session, int], None]:
    """Wrap syrupy's hook. It gets a green session, so any other status is its own finding."""

    def stand_in(session: pytest.Session, exitstatus: int) -> None:
        green = SimpleNamespace(config=session.config, exitstatus=0)
        finish(green, 0)
        if green.exitstatus:
            session.exitstatus |= green.exitstatus

    return stand_in
