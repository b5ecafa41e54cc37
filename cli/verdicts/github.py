"""GitHub Actions: the job summary, annotations, and keeping tests' output from giving commands."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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


def is_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextlib.contextmanager
def commands_stopped(*, err: bool) -> Iterator[None]:
    """Have the runner take no line for a command, while pytest writes straight to the log.

    Both marks go to the stream that pytest uses, since the runner reads the two in no set order.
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
    _annotate("warning", [("", message, "")])
    _add_to_summary(lambda room: f"{message}\n")


def publish(verdicts: list[Verdict], slowed: Sequence[Regression]) -> None:
    """Annotations go to stderr, which the runner reads too, so that stdout holds only results."""
    from .markdown import markdown  # Every run imports this module before it starts.

    warnings = [each for verdict in verdicts for each in _warnings(verdict)]
    for each in slowed:
        change = f"from {show_seconds(each.before)} to {show_seconds(each.after)}"
        warnings.append((each.test, f"slowed down {change}", ""))
    _annotate("error", [each for verdict in verdicts for each in _errors(verdict)])
    _annotate("warning", warnings)
    _add_to_summary(lambda room: markdown(verdicts, slowed, limit=room))


def _add_to_summary(make_text: Callable[[int], str]) -> None:
    """`make_text` is told how many bytes the step's summary has room for."""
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


_Finding = tuple[str, str, str]
"""The test or file, if there is one; what happened; and a traceback."""


def _errors(verdict: Verdict) -> Iterator[_Finding]:
    for problem in verdict.problems:
        yield "", f"{problem.message}\n{problem.detail}".strip(), ""
    for error in verdict.errors:
        yield error.name, f"cannot be collected: {error.message}", error.detail
    for result in verdict.failures:
        yield result.test, f"{result.outcome}: {result.message}", result.detail
    if left := [*verdict.files_not_run, *verdict.not_run]:
        yield "", "\n".join(["not run:", *left[:50]]), ""


def _warnings(verdict: Verdict) -> Iterator[_Finding]:
    for test, tries in verdict.flaky.items():
        yield test, f"flaky: {tries[0].message}", tries[0].detail
    for result in verdict.quarantined:
        yield result.test, f"quarantined: {result.message}", result.detail
    for result, reason in verdict.withdrawn:
        yield result.test, f"withdrawn, since {reason}: {result.message}", result.detail


def _annotate(level: str, findings: list[_Finding]) -> None:
    if len(findings) > _MOST_ANNOTATIONS:
        shown = _MOST_ANNOTATIONS - 1
        findings[shown:] = [("", f"{len(findings) - shown:,} more; see the job summary", "")]
    for test, message, detail in findings:
        properties = {**_place(test, detail), "title": test[:250] or "shardctl"}
        listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
        click.echo(f"::{level} {listed}::{_data(message[:_LONGEST_MESSAGE])}", err=True)


def _place(test: str, detail: str) -> dict[str, str]:
    """The test's file from the repository's root, and its last line in the traceback."""
    file = file_of(test)
    path = project_root().resolve() / file
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or project_root()).resolve()
    if not (os.path.isfile(path) and path.is_relative_to(workspace)):
        return {}
    lines = re.findall(rf"^{re.escape(file)}:(\d+):", click.unstyle(detail), re.MULTILINE)
    return {"file": path.relative_to(workspace).as_posix()} | ({"line": lines[-1]} if lines else {})


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
