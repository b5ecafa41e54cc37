"""The template that a worker's first process leaves once it has collected the suite."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import pytest

from ..forking.watch import ImportWatch
from . import compat, forking_plugins
from .gateway import ReplaceableGateway, WorkerAssignment

_OWN_THREADS = 2
"""The main one, and the gateway's."""


class LateTemplate:
    """Leaves the template, if the controller has asked this process for one."""

    def __init__(self, config: pytest.Config, gateway: object) -> None:
        """Create it before plugins are configured. `gateway` may be one that xdist has made."""
        self._config = config
        self._gateway = gateway if isinstance(gateway, ReplaceableGateway) else None
        if self._gateway is not None and self._gateway.template_parent is not None:
            self._plain_input = vars(config)["workerinput"]
            watched = _WatchedInput(self._plain_input)
            watched.watch = self._gateway.template_parent.watch
            vars(config)["workerinput"] = watched

    def leave(self) -> WorkerAssignment | None:
        """Returns None in this process, and again in each copy with what makes it a new worker."""
        gateway = self._gateway
        if gateway is None or gateway.template_parent is None or gateway.template_link is None:
            return None
        gateway.template_parent.watch.stop()
        # execnet can send only a plain dict, should a plugin hand it back.
        watched = vars(self._config)["workerinput"]
        self._plain_input.update(watched)
        vars(self._config)["workerinput"] = self._plain_input
        capture_files, _ = compat.capture_descriptors(self._config)
        descriptors = gateway.template_parent.leave_template(
            gateway.template_link,
            obstacle=None,
            private=[*gateway.descriptors, *forking_plugins.rerunfailures_connection(self._config)],
            scratch_files=capture_files,
            own_threads=_OWN_THREADS,
        )
        if descriptors is None:
            return None
        assignment = gateway.reconnect(descriptors)
        self._plain_input.update(assignment.workerinput)
        watched.update(assignment.workerinput)  # A plugin may have kept that one.
        del watched["shardctl"]
        forking_plugins.reconnect_rerunfailures(self._config)
        return assignment


class _WatchedInput(dict[str, Any]):
    """``config.workerinput``, which tells the watch of each look at the worker's id."""

    watch: ImportWatch

    def __getitem__(self, key: str) -> Any:
        if key == "workerid":
            self.watch.note_worker_name(sys._getframe(1))
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        if key == "workerid":
            self.watch.note_worker_name(sys._getframe(1))
        return super().get(key, default)


def _noting_worker_name(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of dict that shows every value, and so the worker's id too."""

    def stand_in(self: _WatchedInput) -> Any:
        self.watch.note_worker_name(sys._getframe(1))
        return method(self)

    return stand_in


for _name in ("__iter__", "__repr__", "items", "values", "copy"):
    setattr(_WatchedInput, _name, _noting_worker_name(getattr(dict, _name)))
