"""A verdict as a person reads it. Failures look as they do in pytest."""

from __future__ import annotations

import shutil
from collections import Counter

import click

from ...durations.units import show_count, show_seconds
from ...scheduler.results.events import FATAL, TryResult
from ...scheduler.results.verdict import ExitCode, ShardReport, Verdict
from ..output.terminal import printable

_COLOURS = {ExitCode.PASSED: "green", ExitCode.FAILED: "red", ExitCode.INCOMPLETE: "yellow"}
_OUTCOME_ORDER = (
    "failed",
    "crashed",
    "timeout",
    "error",
    "passed",
    "skipped",
    "xfailed",
    "xpassed",
    "quarantined",
)
_MOST_LISTED = 50
_MOST_LINES_OF_PROBLEM = 200


def counts_text(counts: Counter[str]) -> str:
    """Return the numbers of outcomes as text, such as ``1 timed out, 40 passed``."""
    words = {"timeout": "timed out"}
    if counts["error"] > 1:
        words["error"] = "errors"
    parts = []
    for outcome in _OUTCOME_ORDER:
        if counts[outcome]:
            parts.append(f"{counts[outcome]} {words.get(outcome, outcome)}")
    return ", ".join(parts)


def summary_text(verdict: Verdict) -> str:
    """Return all counts of a verdict as text, such as ``1 failed, 40 passed, 2 not run``."""
    other_lane = "slow" if verdict.run.started.lane == "fast" else "fast"
    other_counts = {
        "flaky": len(verdict.flaky),
        "withdrawn": len(verdict.withdrawn),
        "not run": len(verdict.not_run),
        f"left to the {other_lane} lane": verdict.left_to_other_lane,
    }
    parts = [counts_text(verdict.counts())]
    parts += [f"{count} {label}" for label, count in other_counts.items() if count]
    if verdict.files_not_run:
        parts.append(f"{show_count(len(verdict.files_not_run), 'file')} not run")
    if verdict.coverage is not None:
        parts.append(f"{verdict.coverage.percent:.2f}% covered")
    return ", ".join(filter(None, parts)) or "no tests"


def title_of(verdict: Verdict) -> str:
    """Say what was judged, such as ``run 4711, fast lane, commit 51c0a7e3b2d9``."""
    started = verdict.run.started
    title = f"run {started.run}"
    if started.suite:
        title += f", suite {started.suite}"
    if started.lane:
        title += f", {started.lane} lane"
    if started.commit:
        title += f", commit {started.commit[:12]}"
    if started.version_of_code and started.version_of_code.edited:
        title += " with uncommitted changes"
    return title


def predicted_text(shard: ShardReport) -> str:
    """Return the shard's predicted time, or a dash if it has none, as in a fleet."""
    return show_seconds(shard.predicted) if shard.predicted else "-"


def show_verdict(
    verdict: Verdict,
    *,
    failures_shown: bool = False,
    shards: bool = False,
    rerun: str | None = None,
) -> None:
    """Print the tracebacks, the short summary and the verdict's last line.

    `failures_shown` leaves out what pytest has already printed. `shards` adds the table of shards.
    `rerun` is a command to offer.
    """
    _show_tracebacks(verdict, failures_shown=failures_shown)
    if shards:
        _show_shard_table(verdict)
    lines = _short_summary(verdict, failures_shown=failures_shown)
    if lines:
        show_rule("=", "short summary")
        click.echo(printable("\n".join(lines)))
    if rerun is not None:
        click.echo(printable(f"To run what failed or has no result: {rerun}"))
    seconds = show_seconds(max((shard.seconds for shard in verdict.shards), default=0.0))
    text = f"{verdict.code.name}: {summary_text(verdict)} in {seconds} ({title_of(verdict)})"
    click.secho(printable(text), fg=_COLOURS[verdict.code], bold=True)


def show_rule(character: str, title: str) -> None:
    """Print a line across the terminal with `title` in its middle, as pytest does."""
    width = shutil.get_terminal_size().columns
    click.secho(f"{character} {printable(title)} {character}".center(width, character), bold=True)


def _show_tracebacks(verdict: Verdict, *, failures_shown: bool) -> None:
    # pytest shows a quarantined failure as an expected one, without its traceback.
    failures = verdict.quarantined
    if not failures_shown:
        errors = [(f"ERROR collecting {error.name}", error.detail) for error in verdict.errors]
        _show_section("ERRORS", errors)
        failures = verdict.failures + verdict.quarantined
    entries = [(result.test, result.detail or result.message) for result in failures]
    _show_section("FAILURES", entries)


def _show_section(title: str, entries: list[tuple[str, str]]) -> None:
    if entries:
        show_rule("=", title)
    for name, detail in entries:
        show_rule("_", name)
        click.echo(printable(click.unstyle(detail)))


def _short_summary(verdict: Verdict, *, failures_shown: bool) -> list[str]:
    lines = []
    for result in verdict.failures:
        # A crash or a timeout is listed even where pytest has shown the failures.
        if not failures_shown or result.outcome in FATAL:
            lines.append(_result_line(result.outcome.upper(), result))
    if not failures_shown:
        lines += [f"ERROR {error.name}" for error in verdict.errors]
    lines += [_result_line("QUARANTINED", result) for result in verdict.quarantined]
    lines += [_result_line("FLAKY", tries[0]) for tries in verdict.flaky.values()]
    lines += [f"WITHDRAWN {failure.test} - {reason}" for failure, reason in verdict.withdrawn]
    lines += [f"CLEARED by a re-run: {message}" for message in verdict.cleared]
    lines += _limited([f"NOT RUN {test}" for test in verdict.not_run])
    files = verdict.files_not_run.items()
    lines += _limited([f"NOT RUN {file} (the whole file; shard {shard})" for file, shard in files])
    for problem in verdict.problems:
        label = "PROBLEM" if problem.failure else "INCOMPLETE"
        lines.append(f"{label} {problem.message}")
        lines += [f"    {line}" for line in problem.detail.splitlines()[-_MOST_LINES_OF_PROBLEM:]]
    return lines


def _result_line(label: str, result: TryResult) -> str:
    if result.message:
        return f"{label} {result.test} - {result.message}"
    return f"{label} {result.test}"


def _limited(lines: list[str]) -> list[str]:
    hidden = len(lines) - _MOST_LISTED
    if hidden <= 0:
        return lines
    return [*lines[:_MOST_LISTED], f"... {hidden:,} more, all in --format json"]


def _show_shard_table(verdict: Verdict) -> None:
    _show_shard_row("shard", "tests", "predicted", "actual", "")
    for shard in verdict.shards:
        _show_shard_row(
            str(shard.index),
            f"{shard.tests:,}",
            predicted_text(shard),
            show_seconds(shard.seconds),
            _shard_remarks(shard),
        )
    for index in verdict.missing_shards[:_MOST_LISTED]:
        _show_shard_row(str(index), "", "", "", "missing")


def _show_shard_row(index: str, tests: str, predicted: str, actual: str, remarks: str) -> None:
    click.echo(f"{index:>5} {tests:>9} {predicted:>10} {actual:>10}  {remarks}".rstrip())


def _shard_remarks(shard: ShardReport) -> str:
    remarks = []
    if not shard.finished:
        remarks.append("did not finish")
    elif shard.predicted:
        remarks.append(f"{shard.seconds / shard.predicted - 1:+.0%}")
    if shard.attempts > 1:
        remarks.append(f"attempt {shard.attempts}")
    return ", ".join(remarks)
