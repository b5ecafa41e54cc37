"""The templates that xdist's controller leaves: before pytest starts, and after conftest.py files.

Up to there a worker does just what the controller has done, so a copy goes on as a worker.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import pytest

from .. import WORKER_MARK
from ..clock import now
from ..compile_caches import cache_variables, restore_default_folder
from ..forking import CAN_FORK
from ..forking.requests import Template
from ..forking.template import TemplateParent
from ..system import thread_limits
from . import compat, gateway, known_plugins
from .compat import capture_descriptors

_CONTROLLER_PLUGINS = ("shardctl-supervised", "shardctl-worker")


class EarlyTemplates:
    def __init__(self, workers: int, private: Sequence[int]) -> None:
        """Create it before pytest starts. No copy gets the `private` descriptors."""
        self.templates: list[tuple[Template, float]] = []
        """The furthest first, each with the seconds that a copy is spared."""
        self._private = list(private)
        self._since = now()
        # Libraries read these as they load, so the copies need them to be there already.
        self._thread_limits = thread_limits(workers)
        os.environ.update(self._thread_limits)
        if workers > 1:
            os.environ.update(cache_variables())
            restore_default_folder()
        self._origin = TemplateParent() if CAN_FORK else None
        if self._origin and (descriptors := self._leave(self._origin, "a bare pytest", [], {})):
            gateway.serve(descriptors, self._origin)
            raise SystemExit(0)

    def after_conftests(self, config: pytest.Config) -> None:
        """In a copy this does not return."""
        if origin := self._origin:
            if known_plugins.obstacle_to_forks(config) is not None:
                self.close()
            elif descriptors := self._leave(origin, "the controller", *capture_descriptors(config)):
                _be_worker(config, origin, descriptors)
            origin.watch.stop()
        for name, value in self._thread_limits.items():
            if os.environ.get(name) == value:  # Later they would pass for the user's own.
                del os.environ[name]

    def close(self) -> None:
        while self.templates:
            template, _ = self.templates.pop()
            template.close("it is not wanted")

    def _leave(
        self,
        origin: TemplateParent,
        name: str,
        capture_files: Sequence[int],
        put_aside: Mapping[int, int],
    ) -> Sequence[int] | None:
        template = Template(name, os.environ)
        self.templates.insert(0, (template, now() - self._since))
        self._private.append(template.descriptor())
        # As in every xdist worker, only the standard error is the user's.
        terminal = [0, 1, *(put_aside[each] for each in (0, 1) if each in put_aside)]
        return origin.leave_template(
            template.their_end,
            obstacle=origin.watch.variables.read_and_set,
            private=[*self._private, *terminal],
            scratch_files=capture_files,
            own_threads=1,
        )


def _be_worker(config: pytest.Config, origin: TemplateParent, descriptors: Sequence[int]) -> None:
    for name in _CONTROLLER_PLUGINS:
        config.pluginmanager.unregister(name=name)
    # What `xdist_worker.prepare` does in a new process.
    del os.environ[WORKER_MARK]
    restore_default_folder()
    compat.reuse_config(config)
    gateway.serve(descriptors, origin)
    raise SystemExit(0)
