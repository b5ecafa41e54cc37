"""Whether this machine would run the same tests on the same code as a run's creator."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...scheduler.results.events import UNKNOWN_VERSION, Walk, is_same_version
from ..pool.job import Machine
from ..runs.attempt_logs import python_environment
from ..runs.workspace import CodeState
from .confinement import Confinement
from .records import AttemptSpec, SubmittedOptions


class CannotServe(ShardctlError):
    """This worker must not serve the run; the message says why."""


def check_machine(spec: AttemptSpec, machine: Machine, root: Path) -> None:
    """Refuse a run that needs a GPU or a folder that this machine lacks."""
    if spec.order.needs_gpu and not machine.devices:
        raise CannotServe("the run needs a GPU, and this worker has none")
    folder = (root / spec.order.folder).resolve()
    if not (folder.is_dir() and folder.is_relative_to(root.resolve())):
        raise CannotServe(f"the checkout differs: it has no folder {spec.order.folder}")


def check_arguments(order: SubmittedOptions, root: Path, allowed: Sequence[Path]) -> None:
    """Refuse arguments that reach outside the checkout and the allowed folders."""
    traces = [f"--op-trace={trace}" for trace in order.op_traces]
    confinement = Confinement(root, root / order.folder, allowed)
    if reached := confinement.find_violation([*order.arguments, *traces]):
        raise CannotServe(
            f"the run's arguments reach what a worker keeps them from: {reached}; "
            "`shardctl worker --allow PATH` allows a folder, and `--allow /` everything"
        )


def check_code(spec: AttemptSpec, code: CodeState) -> None:
    """Refuse other code. Call it before pytest starts, which runs the checkout's conftest.py."""
    if reason := _code_difference(spec, code):
        raise CannotServe(reason)


def check_contents(spec: AttemptSpec, code: CodeState) -> None:
    """Refuse a checkout whose tracked files the tests of other runs have changed.

    `check_code` cannot see that, since a version leaves out what tests have written.
    """
    if code.version is None or spec.lead.version_of_code is None:
        return
    is_same_folder = code.version.workspace == spec.lead.version_of_code.workspace
    are_both_known = bool(spec.contents and code.contents)
    if are_both_known and spec.contents != code.contents and not is_same_folder:
        raise CannotServe(
            "the checkout differs: tests have changed tracked files; see `git status`"
        )


def check_walk(spec: AttemptSpec, code: CodeState, walk: Walk) -> None:
    """Refuse the run if pytest has found another suite here."""
    if reason := suite_difference(spec, walk, code):
        raise CannotServe(reason, hint="start the worker in the same checkout as the run")


def order_difference(spec: AttemptSpec, order: SubmittedOptions) -> str | None:
    """How the run differs from the one that a command asks for."""
    if (order.masked().arguments, order.folder) != (spec.order.arguments, spec.order.folder):
        return f"its pytest arguments are {quote(spec.lead.arguments)}"
    if order.needs_gpu and not spec.order.needs_gpu:
        return "it was submitted without --gpus"
    return None


def suite_difference(spec: AttemptSpec, walk: Walk, code: CodeState) -> str | None:
    """How what pytest has found here differs from the run's."""
    theirs = spec.walk
    if reason := _code_difference(spec, code):
        return reason
    if walk.selection != theirs.selection:
        return f"the selected tests differ: {walk.selection} here, {theirs.selection} in the run"
    on_one_side_only = set(walk.files).symmetric_difference(theirs.files)
    if on_one_side_only:
        file = min(on_one_side_only)
        where = "here" if file in walk.files else "in the run"
        return f"the checkout differs: {file} is only {where}"
    if walk.checkout != theirs.checkout:
        return "the checkout differs: a test file or conftest.py has other contents"
    environment = python_environment()
    if spec.joined and environment != spec.lead.environment:
        return f"the environment differs: {environment} here, {spec.lead.environment} in the run"
    return None


def _code_difference(spec: AttemptSpec, code: CodeState) -> str | None:
    if code.commit != spec.lead.commit:
        ours = (code.commit or "no commit")[:12]
        wanted = (spec.lead.commit or "no commit")[:12]
        return f"the checkout differs: it is at {ours}, and the run at {wanted}"
    if code.version is not None and code.version.digest == UNKNOWN_VERSION:
        return "the checkout's version is unknown, since it has no git and too many files to read"
    if not is_same_version(code.version, spec.lead.version_of_code):
        files = "uncommitted changes" if code.commit else "source files"
        return f"the checkout differs: the {files} are not the same"
    return None
