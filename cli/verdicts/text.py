"""A verdict as a person reads it. Failures look as they do in pytest."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterable

import click

from ...durations.units import show_count, show_seconds
from ...scheduler.results.events import FATAL, TryResult
from ...scheduler.results.verdict import ExitCode, ShardReport, Verdict
from ..output.terminal import printable

_COLOURS = {ExitCode.PASSED: "green", ExitCode.FAILED: "red", ExitCode.INCOMPLETE: "yellow"}
_ORDER = "failed crashed timeout error passed skipped xfailed xpassed quarantined".split()  # noqa: SIM905
_MOST_LISTED = 50


def counts_text(counts: Counter[str]) -> str:
    words = {"timeout": "timed out", "error": "errors" if counts["error"] > 1 else "error"}
    return ", ".join(f"{counts[kind]} {words.get(kind, kind)}" for kind in _ORDER if counts[kind])


def summary_text(verdict: Verdict) -> str:
    """Such as ``1 failed, 40 passed, 2 not run``."""
    other = "slow" if verdict.run.started.lane == "fast" else "fast"
    extras = {
        "flaky": len(verdict.flaky),
        "withdrawn": len(verdict.withdrawn),
        "not run": len(verdict.not_run),
        f"left to the {other} lane": verdict.left_to_other_lane,
    }
    parts = [counts_text(verdict.counts()), *(f"{n} {name}" for name, n in extras.items() if n)]
    if verdict.files_not_run:
        parts.append(f"{show_count(len(verdict.files_not_run), 'file')} not run")
    if verdict.coverage is not None:
        parts.append(f"{verdict.coverage.percent:.2f}% covered")
    return ", ".join(filter(None, parts)) or "no tests"


def title_of(verdict: Verdict) -> str:
    started = verdict.run.started
    suite = f", suite {started.suite}" if started.suite else ""
    lane = f", {started.lane} lane" if started.lane else ""
    commit = f", commit {started.commit[:12]}" if started.commit else ""
    if started.version_of_code and started.version_of_code.edited:
        commit += " with uncommitted changes"
    return f"run {started.run}{suite}{lane}{commit}"


def predicted_text(shard: ShardReport) -> str:
    """A fleet, for one, predicts nothing."""
    return show_seconds(shard.predicted) if shard.predicted else "-"


def show_verdict(
    verdict: Verdict, *, seen: bool = False, shards: bool = False, rerun: str | None = None
) -> None:
    """With `seen`, pytest has already shown the failures. `rerun` is a command to offer."""
    # pytest shows a quarantined failure as an expected one, without its traceback.
    failures = verdict.quarantined if seen else verdict.failures + verdict.quarantined
    errors = [] if seen else verdict.errors
    _details("ERRORS", [(f"ERROR collecting {error.name}", error.detail) for error in errors])
    _details("FAILURES", [(result.test, result.detail or result.message) for result in failures])
    if shards:
        _shard_table(verdict)
    listed = [result for result in verdict.failures if not seen or result.outcome in FATAL]
    lines = [_line(result.outcome.upper(), result) for result in listed]
    lines += [f"ERROR {error.name}" for error in errors]
    lines += [_line("QUARANTINED", result) for result in verdict.quarantined]
    lines += [_line("FLAKY", tries[0]) for tries in verdict.flaky.values()]
    lines += [f"WITHDRAWN {failure.test} - {reason}" for failure, reason in verdict.withdrawn]
    lines += [f"CLEARED by a re-run: {message}" for message in verdict.cleared]
    lines += _limited(f"NOT RUN {test}" for test in verdict.not_run)
    files = verdict.files_not_run.items()
    lines += _limited(f"NOT RUN {file} (the whole file; shard {shard})" for file, shard in files)
    for problem in verdict.problems:
        lines.append(f"{'PROBLEM' if problem.failure else 'INCOMPLETE'} {problem.message}")
        lines += [f"    {line}" for line in problem.detail.splitlines()[-200:]]
    if lines:
        show_rule("=", "short summary")
        click.echo(printable("\n".join(lines)))
    if rerun is not None:
        click.echo(printable(f"To run what failed or has no result: {rerun}"))
    seconds = show_seconds(max((shard.seconds for shard in verdict.shards), default=0.0))
    text = f"{verdict.code.name}: {summary_text(verdict)} in {seconds} ({title_of(verdict)})"
    click.secho(printable(text), fg=_COLOURS[verdict.code], bold=True)


def show_rule(character: str, title: str) -> None:
    width = shutil.get_terminal_size().columns
    click.secho(f"{character} {printable(title)} {character}".center(width, character), bold=True)


def _details(title: str, entries: list[tuple[str, str]]) -> None:
    if entries:
        show_rule("=", title)
    for name, detail in entries:
        show_rule("_", name)
        click.echo(printable(click.unstyle(detail)))


def _line(word: str, result: TryResult) -> str:
    return f"{word} {result.test}{f' - {result.message}' if result.message else ''}"


def _limited(lines: Iterable[str]) -> list[str]:
    lines = list(lines)
    more = len(lines) - _MOST_LISTED
    return (
        lines if more <= 0 else [*lines[:_MOST_LISTED], f"... {more:,} more, all in --format json"]
    )


def _shard_table(verdict: Verdict) -> None:
    rows = [("shard", "tests", "predicted", "actual", "")]
    for shard in verdict.shards:
        off = f"{shard.seconds / shard.predicted - 1:+.0%}" if shard.predicted else ""
        notes = [off if shard.finished else "did not finish"]
        notes += [f"attempt {shard.attempts}"] if shard.attempts > 1 else []
        times = predicted_text(shard), show_seconds(shard.seconds)
        rows.append((str(shard.index), f"{shard.tests:,}", *times, ", ".join(notes)))
    rows += [(str(index), "", "", "", "missing") for index in verdict.missing_shards[:_MOST_LISTED]]
    for index, tests, predicted, actual, notes_text in rows:
        click.echo(f"{index:>5} {tests:>9} {predicted:>10} {actual:>10}  {notes_text}".rstrip())
