"""Choosing where each of a pool's processes comes from: a template, or a new Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from ...scheduler.engine.messages import StartProcess
from .. import WORKER_MARK
from ..compile_caches import DEFAULT_FOLDER_VARIABLE
from ..forking import CAN_FORK
from ..forking.messages import WORKER_VARIABLES
from ..forking.requests import ForkRefused, Template
from . import forking_plugins
from .nodes import WorkerProcess, start_fresh

_SET_LATE = {*WORKER_VARIABLES, DEFAULT_FOLDER_VARIABLE, WORKER_MARK, "PYTEST_VERSION"}
"""The variables in which a copy may differ from its template, unless the suite has used them."""


@dataclass(frozen=True)
class _CollectedTemplate:
    """The template that a worker has left after collection. See `LateTemplate`."""

    template: Template
    files: Sequence[str] | None
    """The files that it has imported. None for all of the shard's files."""

    def has_imported(self, files: Sequence[str] | None) -> bool:
        if self.files is None:
            return True
        if not files:
            return False
        return set(files) <= set(self.files)


class ProcessSources:
    """Starts each process from the best source that is safe.

    The best is a template that has collected, then one of the controller's, and then a new Python.
    """

    def __init__(
        self,
        config: pytest.Config,
        scratch: Path,
        debug: Callable[[str], None],
        early: Sequence[tuple[Template, float]] = (),
        *,
        is_wanted: bool = True,
    ) -> None:
        """`early` are the controller's own templates: see `EarlyTemplates`."""
        self._expects_more = False
        """Whether further processes are likely, beyond each worker's first."""
        self._early_templates = early
        self._config = config
        self._scratch = scratch
        self._debug = debug
        self._is_wanted = is_wanted
        self._late_templates: dict[str, _CollectedTemplate] = {}
        """By the worker whose process has left it, or may yet."""
        self._in_use: set[Template] = set()

    def expect_more_processes(self) -> None:
        """Have each worker's first process leave a template, since further ones are likely."""
        self._expects_more = True

    def may_share(self, variables: Mapping[str, str]) -> bool:
        """Whether nothing is known yet against a copy of another worker with these variables."""
        if self._obstacle_to_late_templates() is not None:
            return False
        if not self._early_templates:
            return True
        latest, _ = self._early_templates[0]
        return not latest.obstacle({**os.environ, **variables}, _SET_LATE)

    def start(
        self,
        worker: str,
        variables: Mapping[str, str],
        *,
        is_first: bool,
        order: StartProcess | None,
    ) -> WorkerProcess:
        """Start a process with `variables` beyond the controller's.

        `order` is the engine's. It is None where xdist itself wants the process.
        """
        env = {**os.environ, **variables}
        files = order.files if order else None
        reasons: list[str] = []
        if order is not None:
            for template in self._usable_templates(worker, files):
                if process := self._try_fork(template, env, None, reasons):
                    self._debug(f"worker {worker} is forked from {template.name}")
                    process.note_forked(is_usual=False)
                    return process
        # Most workers need one process, and are spared the cost of a template.
        is_worth_a_template = self._expects_more if is_first else order is not None
        link = None
        if obstacle := self._obstacle_to_late_templates():
            reasons = [obstacle]
        elif is_worth_a_template:
            link = self._new_late_template(worker, env, files)
        try:
            # The first reason is that of the worker's own template, and the others are alike.
            return self._start_uncollected(worker, env, link, reasons[:1], is_first=is_first)
        finally:
            if link is not None:
                os.close(link)

    def start_special(self, worker: str, variables: Mapping[str, str | None]) -> WorkerProcess:
        """Start a new Python for tests that need a rule's variables, or ranks."""
        self._debug(f"worker {worker} starts a new Python: its test has variables or ranks")
        return WorkerProcess(partial(start_fresh, variables), self._scratch, None)

    def drop_spare_templates(self) -> None:
        """Close each template whose worker another one can serve, since each holds memory."""
        for worker, late in list(self._late_templates.items()):
            template = late.template
            others = (
                other for other in self._usable_templates(worker, None) if other is not template
            )
            is_covered = any(not other.obstacle(template.variables, _SET_LATE) for other in others)
            if is_covered and template.has_answered and template not in self._in_use:
                del self._late_templates[worker]
                template.close("another template serves its worker")

    def close(self) -> None:
        late = [late.template for late in self._late_templates.values()]
        early = [template for template, _ in self._early_templates]
        for template in late + early:
            template.close("the run is over")

    def _new_late_template(
        self, worker: str, env: Mapping[str, str], files: Sequence[str] | None
    ) -> int | None:
        """Return the link for a template that the worker's next process is to leave.

        Returns None if the worker has one already that holds all files.
        """
        earlier = self._late_templates.get(worker)
        if earlier is not None:
            if earlier.files is None:
                return None
            earlier.template.close("it lacks some files")
        template = Template(f"worker {worker} after collection", env)
        self._late_templates[worker] = _CollectedTemplate(template, files)
        return template.their_end

    def _usable_templates(self, worker: str, files: Sequence[str] | None) -> list[Template]:
        """The templates that a worker may use for these files, its own first."""
        found = []
        for owner in sorted(self._late_templates, key=lambda owner: owner != worker):
            late = self._late_templates[owner]
            # Its owner soon exchanges one with only some files, and its copies would be lost.
            if owner != worker and late.files is not None:
                continue
            if late.has_imported(files) and late.template.has_answered:
                found.append(late.template)
        return found

    def _start_uncollected(
        self,
        worker: str,
        env: Mapping[str, str],
        link: int | None,
        reasons: list[str],
        *,
        is_first: bool,
    ) -> WorkerProcess:
        """Start a process that has yet to collect. `reasons` says why, for the debug log."""
        for template, spared in self._early_templates:
            if forking_plugins.replaces_xdist_script(self._config):
                break
            if process := self._try_fork(template, env, link, reasons):
                message = f"worker {worker} is forked from {template.name}, and collects"
                if reasons:
                    message += ": " + "; ".join(reasons)
                self._debug(message)
                process.note_forked(is_usual=is_first, spared_seconds=spared if is_first else 0.0)
                return process
        because = "; ".join(reasons) or "nothing has imported the suite yet"
        self._debug(f"worker {worker} starts a new Python: {because}")
        return WorkerProcess(partial(start_fresh, env), self._scratch, link)

    def _try_fork(
        self, template: Template, env: Mapping[str, str], link: int | None, reasons: list[str]
    ) -> WorkerProcess | None:
        """Return a copy of a template, or else add to `reasons` why there can be none."""
        reason = template.obstacle(env, _SET_LATE)
        if reason is None:
            try:
                process = WorkerProcess(partial(template.fork, env), self._scratch, link)
            except ForkRefused as refusal:
                reason = str(refusal)
            else:
                self._in_use.add(template)
                return process
        reasons.append(f"no fork of {template.name}, since {reason}")
        return None

    def _obstacle_to_late_templates(self) -> str | None:
        """What speaks against any copy of a configured worker, whatever the suite imports."""
        config = self._config
        if not self._is_wanted:
            return "xdist replaces its own workers"
        if not CAN_FORK:
            return "forking is safe only on Linux"
        if obstacle := forking_plugins.obstacle_to_forks(config):
            return obstacle
        if forking_plugins.replaces_xdist_script(config):
            return "a plugin replaces xdist's script"
        if plugin := forking_plugins.configurer_of_nodes(config):
            return f"{plugin} may give each process an input of its own"
        return None
