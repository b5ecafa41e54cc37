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
from . import compat, forking_plugins, gateway

_CONTROLLER_PLUGINS = ("shardctl-supervised", "shardctl-worker")


class EarlyTemplates:
    """Leaves the controller's two templates. Their copies become xdist workers in here."""

    def __init__(self, workers: int, private: Sequence[int]) -> None:
        """Create it before pytest starts. No copy gets the `private` descriptors."""
        self.templates: list[tuple[Template, float]] = []
        """The latest first, each with the seconds of start-up that a copy of it is spared."""
        self._private = list(private)
        self._start_time = now()
        # Libraries read these as they load, so the copies need them to be there already.
        self._thread_limits = thread_limits(workers)
        os.environ.update(self._thread_limits)
        if workers > 1:
            os.environ.update(cache_variables())
            restore_default_folder()
        self._parent: TemplateParent | None = None
        if CAN_FORK:
            self._parent = TemplateParent()
            descriptors = self._leave_template(self._parent, "a bare pytest", [], {})
            if descriptors:  # This process is a copy.
                gateway.serve(descriptors, self._parent)
                raise SystemExit(0)

    def after_conftests(self, config: pytest.Config) -> None:
        """Leave the second template. In a copy of it, this does not return."""
        if self._parent is not None:
            if forking_plugins.obstacle_to_forks(config) is None:
                self._leave_configured_template(config, self._parent)
            else:
                self.close()
            self._parent.watch.stop()
        for name, value in self._thread_limits.items():
            if os.environ.get(name) == value:  # Later they would pass for the user's own.
                del os.environ[name]

    def close(self) -> None:
        while self.templates:
            template, _ = self.templates.pop()
            template.close("it is not wanted")

    def _leave_configured_template(self, config: pytest.Config, parent: TemplateParent) -> None:
        capture_files, saved_descriptors = compat.capture_descriptors(config)
        descriptors = self._leave_template(
            parent, "the controller", capture_files, saved_descriptors
        )
        if descriptors:  # This process is a copy.
            _be_worker(config, parent, descriptors)

    def _leave_template(
        self,
        parent: TemplateParent,
        name: str,
        capture_files: Sequence[int],
        saved_descriptors: Mapping[int, int],
    ) -> Sequence[int] | None:
        template = Template(name, os.environ)
        self.templates.insert(0, (template, now() - self._start_time))
        self._private.append(template.descriptor())
        # As in every xdist worker, only the standard error is the user's.
        terminal = [0, 1]
        terminal += [saved_descriptors[number] for number in (0, 1) if number in saved_descriptors]
        return parent.leave_template(
            template.their_end,
            obstacle=parent.watch.variables.read_and_set,
            private=[*self._private, *terminal],
            scratch_files=capture_files,
            own_threads=1,
        )


def _be_worker(config: pytest.Config, parent: TemplateParent, descriptors: Sequence[int]) -> None:
    """Turn a copy of the controller into a worker, and run that to its end."""
    for name in _CONTROLLER_PLUGINS:
        config.pluginmanager.unregister(name=name)
    # What `xdist_worker.prepare` does in a new process.
    del os.environ[WORKER_MARK]
    restore_default_folder()
    compat.reuse_config(config)
    gateway.serve(descriptors, parent)
    raise SystemExit(0)
