"""Verdicts as Markdown. Users' text stands only in code spans, code blocks and escaped HTML."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click

from ...dashboard.regressions import Regression, commit_range
from ...dashboard.suite_slowdown import WHOLE_SUITE
from ...durations.units import show_count, show_seconds
from ...scheduler.results.events import TryResult, Uncollected
from ...scheduler.results.verdict import ExitCode, ShardReport, Verdict, worst_exit_code
from ..output.markdown_escape import code_block, code_span
from ..output.terminal import printable
from .rerun_command import rerun_command
from .text import predicted_text, summary_text, title_of

MAX_BYTES = 1_000_000
"""GitHub drops a job summary of over 1 MiB, and Buildkite refuses such an annotation."""

_MARKS = {ExitCode.PASSED: "\u2705", ExitCode.FAILED: "\u274c", ExitCode.INCOMPLETE: "\u26a0\ufe0f"}
_LONGEST_LINE = 400
_BAR_WIDTH = 20


@dataclass(frozen=True)
class _DetailLimits:
    entries_per_list: int
    characters_per_traceback: int


_LIMITS_TO_TRY = (
    _DetailLimits(50, 8000),
    _DetailLimits(20, 3000),
    _DetailLimits(5, 1000),
    _DetailLimits(0, 0),
)


def markdown(
    verdicts: list[Verdict], slowdowns: Sequence[Regression] = (), *, limit: int = MAX_BYTES
) -> str:
    """Return as much detail as fits into `limit` bytes, and at least the headline."""
    for limits in _LIMITS_TO_TRY:
        text = "\n\n".join(_blocks(verdicts, slowdowns, limits)) + "\n"
        if len(text.encode()) <= limit:
            return text
    return f"{_headline(verdicts)}\n"


def _headline(verdicts: list[Verdict]) -> str:
    code = worst_exit_code(verdicts)
    return f"## {_MARKS[code]} shardctl: {code.name}"


def _blocks(
    verdicts: list[Verdict], slowdowns: Sequence[Regression], limits: _DetailLimits
) -> Iterator[str]:
    """Yield the paragraphs. The suites that have passed come last."""
    yield _headline(verdicts)
    for verdict in sorted(verdicts, key=lambda verdict: verdict.code == ExitCode.PASSED):
        title = _code(title_of(verdict))
        if len(verdicts) > 1:
            yield f"### {_MARKS[verdict.code]} {title}"
        yield f"**{verdict.code.name}**: {summary_text(verdict)} ({title})"
        rerun = rerun_command(verdict)
        if rerun:
            yield "To run what failed or has no result, with the run's logs at hand:"
            yield code_block(printable(rerun))
        yield from _findings(verdict, limits)
        yield from _shard_table(verdict, limits)
    yield from _bullet_list("Slowed down", list(map(_slowdown_text, slowdowns)), limits)


def _slowdown_text(slowdown: Regression) -> str:
    name = f"**{WHOLE_SUITE}**" if slowdown.test == WHOLE_SUITE else _code(slowdown.test)
    text = f"{name}: {show_seconds(slowdown.before)} \u2192 {show_seconds(slowdown.after)}"
    commits = commit_range(slowdown.last_fast_commit, slowdown.first_slow_commit)
    if commits:
        text += f", began in {_code(commits)}"
    return text


def _findings(verdict: Verdict, limits: _DetailLimits) -> Iterator[str]:
    problems = [(problem.message, problem.detail) for problem in verdict.problems]
    yield from _collapsed_list("Problems", problems, limits)

    failures = [(f"ERROR collecting {error.name}", _output(error)) for error in verdict.errors]
    for result in verdict.failures:
        failures.append((f"{result.outcome.upper()} {result.test}", _output(result)))
    yield from _collapsed_list("Failures", failures, limits)

    not_run = [f"{_code(file)} (the whole file)" for file in verdict.files_not_run]
    not_run += [_code(test) for test in verdict.not_run]
    yield from _bullet_list("Not run", not_run, limits)

    flaky = [(test, _output(tries[0])) for test, tries in verdict.flaky.items()]
    yield from _collapsed_list("Flaky", flaky, limits)

    quarantined = [(result.test, _output(result)) for result in verdict.quarantined]
    yield from _collapsed_list("Quarantined", quarantined, limits)

    withdrawn = [(f"{result.test}: {why}", _output(result)) for result, why in verdict.withdrawn]
    yield from _collapsed_list("Withdrawn", withdrawn, limits)

    cleared = [_code(message) for message in verdict.cleared]
    yield from _bullet_list("Cleared by a re-run", cleared, limits)


def _output(failure: TryResult | Uncollected) -> str:
    return failure.detail or failure.message


def _bullet_list(title: str, items: list[str], limits: _DetailLimits) -> Iterator[str]:
    if items:
        yield f"#### {title} ({len(items):,})"
        yield "\n".join(f"- {item}" for item in items[: limits.entries_per_list])
        yield from _count_of_hidden(len(items), limits)


def _collapsed_list(
    title: str, entries: list[tuple[str, str]], limits: _DetailLimits
) -> Iterator[str]:
    """Yield each entry's name, which opens on a click to show its detail."""
    if entries:
        yield f"#### {title} ({len(entries):,})"
    for name, detail in entries[: limits.entries_per_list]:
        yield f"<details><summary><code>{html.escape(_one_line(name))}</code></summary>"
        yield _shortened_code_block(detail or name, limits.characters_per_traceback)
        yield "</details>"
    yield from _count_of_hidden(len(entries), limits)


def _count_of_hidden(entries: int, limits: _DetailLimits) -> Iterator[str]:
    hidden = entries - limits.entries_per_list
    if hidden > 0:
        yield f"{hidden:,} more are not shown."


def _shard_table(verdict: Verdict, limits: _DetailLimits) -> Iterator[str]:
    shards = verdict.shards
    slowest = max((shard.seconds for shard in shards), default=0.0)
    yield "#### Shards"
    if len(shards) > 1 and slowest > 0 and not verdict.missing_shards:
        mean = sum(shard.seconds for shard in shards) / len(shards)
        yield (
            f"The slowest of {show_count(len(shards), 'shard')} took {show_seconds(slowest)}, "
            f"{slowest / mean - 1:.0%} above their mean."
        )
    # If not all rows fit, keep the missing shards, then the unfinished ones, then the slowest.
    rows = [(index, f"| {index} | | | | missing |") for index in verdict.missing_shards]
    for shard in sorted(shards, key=lambda shard: (shard.finished, -shard.seconds)):
        rows.append((shard.index, _shard_row(shard, slowest)))
    lines = ["| Shard | Tests | Predicted | Actual | |", "|--:|--:|--:|--:|:--|"]
    lines += [row for _index, row in sorted(rows[: limits.entries_per_list])]
    yield "\n".join(lines)
    yield from _count_of_hidden(len(rows), limits)


def _shard_row(shard: ShardReport, slowest: float) -> str:
    bar_length = round(_BAR_WIDTH * shard.seconds / slowest) if slowest else 0
    remarks = ["\u2588" * bar_length]
    if not shard.finished:
        remarks.append("did not finish")
    if shard.attempts > 1:
        remarks.append(f"attempt {shard.attempts}")
    times = f"{predicted_text(shard)} | {show_seconds(shard.seconds)}"
    return f"| {shard.index} | {shard.tests:,} | {times} | {' '.join(remarks)} |"


def _one_line(text: str) -> str:
    if len(text) > _LONGEST_LINE:
        text = f"{text[:_LONGEST_LINE]}..."
    return printable(text.replace("\n", "\\n"))


def _code(text: str) -> str:
    return code_span(_one_line(text))


def _shortened_code_block(text: str, most_characters: int) -> str:
    text = click.unstyle(text).strip("\n")
    if len(text) > most_characters:
        text = f"{text[: most_characters // 2]}\n[...]\n{text[-most_characters // 2 :]}"
    return code_block(printable(text))
