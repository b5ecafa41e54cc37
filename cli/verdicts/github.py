"""GitHub Actions: the job summary, annotations, and keeping tests' output from giving commands."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from ...durations.ids import file_of
from ...durations.project import project_root
from ...durations.units import show_seconds
from ..output.terminal import printable, warn

if TYPE_CHECKING:
    from ...dashboard.regressions import Regression
    from ...scheduler.results.verdict import Verdict

# The runner keeps ten annotations of each level from a step, and 4,096 characters of each.
_MOST_ANNOTATIONS = 10
_LONGEST_MESSAGE = 4000
# These two keep an annotation short enough to read.
_LONGEST_TITLE = 250
_MOST_LISTED_AS_NOT_RUN = 50


class _Annotation(NamedTuple):
    """An error or a warning that GitHub shows on the run's page."""

    message: str
    test: str = ""
    """The test or file that the message is about, if there is one."""
    traceback: str = ""


def is_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextlib.contextmanager
def commands_stopped(*, err: bool) -> Iterator[None]:
    """Stop the runner from obeying lines such as ``::error``, while pytest writes to the log.

    `err` says whether pytest writes to stderr. The marks that stop and resume commands must go to
    the same stream, because the runner reads stdout and stderr in no set order.
    """
    if not is_github():
        yield
        return
    token = os.urandom(16).hex()
    click.echo(f"::stop-commands::{token}", err=err)
    try:
        yield
    finally:
        click.echo(f"\n::{token}::", err=err)


def announce(message: str) -> None:
    """Show a warning of shardctl's own on the run's page: as an annotation, and in the summary."""
    _annotate("warning", [_Annotation(message)])
    _add_to_summary(lambda room: f"{message}\n")


def publish(verdicts: list[Verdict], slowed: Sequence[Regression]) -> None:
    """Show the verdicts and the slowed tests on the run's page: as annotations, and a summary."""
    # Every run imports this module before it starts, so the import of `markdown` waits until here.
    from .markdown import markdown

    errors: list[_Annotation] = []
    warnings: list[_Annotation] = []
    for verdict in verdicts:
        errors += _errors(verdict)
        warnings += _warnings(verdict)
    for regression in slowed:
        change = f"from {show_seconds(regression.before)} to {show_seconds(regression.after)}"
        warnings.append(_Annotation(f"slowed down {change}", regression.test))
    _annotate("error", errors)
    _annotate("warning", warnings)
    _add_to_summary(lambda room: markdown(verdicts, slowed, limit=room))


def _add_to_summary(make_text: Callable[[int], str]) -> None:
    """Append to the step's summary. `make_text` gets the number of bytes that still fit."""
    from .markdown import MAX_BYTES

    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return
    try:
        with open(path, "ab") as stream:
            text = make_text(MAX_BYTES - stream.tell())
            stream.write(f"\n{text}".encode())
    except OSError as error:
        warn(f"{path}: the job summary cannot be written: {error.strerror}")


def _errors(verdict: Verdict) -> Iterator[_Annotation]:
    for problem in verdict.problems:
        yield _Annotation(f"{problem.message}\n{problem.detail}".strip())
    for error in verdict.errors:
        yield _Annotation(f"cannot be collected: {error.message}", error.name, error.detail)
    for result in verdict.failures:
        yield _Annotation(f"{result.outcome}: {result.message}", result.test, result.detail)
    not_run = [*verdict.files_not_run, *verdict.not_run]
    if not_run:
        yield _Annotation("\n".join(["not run:", *not_run[:_MOST_LISTED_AS_NOT_RUN]]))


def _warnings(verdict: Verdict) -> Iterator[_Annotation]:
    for test, tries in verdict.flaky.items():
        first_try = tries[0]
        yield _Annotation(f"flaky: {first_try.message}", test, first_try.detail)
    for result in verdict.quarantined:
        yield _Annotation(f"quarantined: {result.message}", result.test, result.detail)
    for result, reason in verdict.withdrawn:
        message = f"withdrawn, since {reason}: {result.message}"
        yield _Annotation(message, result.test, result.detail)


def _annotate(level: str, annotations: list[_Annotation]) -> None:
    """Print a workflow command for each annotation. The last one counts those that do not fit.

    The commands go to stderr, which the runner reads too, so that stdout holds only results.
    """
    if len(annotations) > _MOST_ANNOTATIONS:
        shown = annotations[: _MOST_ANNOTATIONS - 1]
        left_out = len(annotations) - len(shown)
        annotations = [*shown, _Annotation(f"{left_out:,} more; see the job summary")]
    for annotation in annotations:
        properties = _source_location(annotation)
        properties["title"] = annotation.test[:_LONGEST_TITLE] or "shardctl"
        pairs = [f"{name}={_escape_property(value)}" for name, value in properties.items()]
        message = _escape_message(annotation.message[:_LONGEST_MESSAGE])
        click.echo(f"::{level} {','.join(pairs)}::{message}", err=True)


def _source_location(annotation: _Annotation) -> dict[str, str]:
    """Return the properties ``file`` and ``line``, as far as they are known.

    GitHub wants the path from the repository's root. The line is the last one of the test's file
    that the traceback names.
    """
    file = file_of(annotation.test)
    path = project_root().resolve() / file
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or project_root()).resolve()
    if not (os.path.isfile(path) and path.is_relative_to(workspace)):
        return {}
    location = {"file": path.relative_to(workspace).as_posix()}
    traceback = click.unstyle(annotation.traceback)
    line_numbers = re.findall(rf"^{re.escape(file)}:(\d+):", traceback, re.MULTILINE)
    if line_numbers:
        location["line"] = line_numbers[-1]
    return location


def _escape_message(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_message(text).replace(":", "%3A").replace(",", "%2C")
