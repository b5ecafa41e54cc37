"""Verdicts as Markdown. Users' text stands only in code spans, code blocks and escaped HTML."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click

from ...dashboard.regressions import Regression, commit_range
from ...dashboard.suite_slowdown import WHOLE_SUITE
from ...durations.units import show_count, show_seconds
from ...scheduler.results.verdict import ExitCode, ShardReport, Verdict, worst
from ..output.markdown_escape import code_block, code_span
from ..output.terminal import printable
from .rerun_command import rerun_command
from .text import predicted_text, summary_text, title_of

MAX_BYTES = 1_000_000
"""GitHub drops a job summary of over 1 MiB, and Buildkite refuses such an annotation."""

_MARKS = {ExitCode.PASSED: "\u2705", ExitCode.FAILED: "\u274c", ExitCode.INCOMPLETE: "\u26a0\ufe0f"}
_LONGEST_LINE = 400
_BAR = 20


@dataclass(frozen=True)
class _Room:
    entries: int
    """In each list."""
    characters: int
    """Of each traceback."""


_ROOMS = (_Room(50, 8000), _Room(20, 3000), _Room(5, 1000), _Room(0, 0))


def markdown(
    verdicts: list[Verdict], slowed: Sequence[Regression] = (), *, limit: int = MAX_BYTES
) -> str:
    """As much detail as fits into `limit` bytes, and at least the verdict."""
    for room in _ROOMS:
        text = "\n\n".join(_blocks(verdicts, slowed, room)) + "\n"
        if len(text.encode()) <= limit:
            return text
    return f"{_headline(verdicts)}\n"


def _headline(verdicts: list[Verdict]) -> str:
    code = worst(verdicts)
    return f"## {_MARKS[code]} shardctl: {code.name}"


def _blocks(verdicts: list[Verdict], slowed: Sequence[Regression], room: _Room) -> Iterator[str]:
    yield _headline(verdicts)
    for verdict in sorted(verdicts, key=lambda each: each.code == ExitCode.PASSED):
        if len(verdicts) > 1:
            yield f"### {_MARKS[verdict.code]} {_code(title_of(verdict))}"
        yield f"**{verdict.code.name}**: {summary_text(verdict)} ({_code(title_of(verdict))})"
        if rerun := rerun_command(verdict):
            yield "To run what failed or has no result, with the run's logs at hand:"
            yield code_block(printable(rerun))
        yield from _findings(verdict, room)
        yield from _balance(verdict, room)
    yield from _list("Slowed down", list(map(_slowdown, slowed)), room)


def _slowdown(slowed: Regression) -> str:
    name = f"**{WHOLE_SUITE}**" if slowed.test == WHOLE_SUITE else _code(slowed.test)
    text = f"{name}: {show_seconds(slowed.before)} \u2192 {show_seconds(slowed.after)}"
    commits = commit_range(slowed.last_fast_commit, slowed.run.commit if slowed.run else None)
    return f"{text}, began in {_code(commits)}" if commits else text


def _findings(verdict: Verdict, room: _Room) -> Iterator[str]:
    problems = [(p.message, p.detail) for p in verdict.problems]
    failures = [(f"ERROR collecting {e.name}", e.detail or e.message) for e in verdict.errors]
    failures += [(f"{r.outcome.upper()} {r.test}", r.detail or r.message) for r in verdict.failures]
    quarantined = [(result.test, result.detail or result.message) for result in verdict.quarantined]
    flaky = [(test, tries[0].detail or tries[0].message) for test, tries in verdict.flaky.items()]
    withdrawn = [(f"{r.test}: {why}", r.detail or r.message) for r, why in verdict.withdrawn]
    not_run = [f"{_code(file)} (the whole file)" for file in verdict.files_not_run]
    yield from _folded("Problems", problems, room)
    yield from _folded("Failures", failures, room)
    yield from _list("Not run", not_run + list(map(_code, verdict.not_run)), room)
    yield from _folded("Flaky", flaky, room)
    yield from _folded("Quarantined", quarantined, room)
    yield from _folded("Withdrawn", withdrawn, room)
    yield from _list("Cleared by a re-run", list(map(_code, verdict.cleared)), room)


def _list(title: str, items: list[str], room: _Room) -> Iterator[str]:
    if items:
        yield f"#### {title} ({len(items):,})"
        yield "\n".join(f"- {item}" for item in items[: room.entries])
        yield from _more(len(items), room)


def _folded(title: str, entries: list[tuple[str, str]], room: _Room) -> Iterator[str]:
    if entries:
        yield f"#### {title} ({len(entries):,})"
    for name, detail in entries[: room.entries]:
        yield f"<details><summary><code>{html.escape(_one_line(name))}</code></summary>"
        yield _code_block(detail or name, room.characters)
        yield "</details>"
    yield from _more(len(entries), room)


def _more(count: int, room: _Room) -> Iterator[str]:
    if count > room.entries:
        yield f"{count - room.entries:,} more are not shown."


def _balance(verdict: Verdict, room: _Room) -> Iterator[str]:
    shards, missing = verdict.shards, verdict.missing_shards
    slowest = max((shard.seconds for shard in shards), default=0.0)
    yield "#### Shards"
    if len(shards) > 1 and slowest > 0 and not missing:
        mean = sum(shard.seconds for shard in shards) / len(shards)
        yield (
            f"The slowest of {show_count(len(shards), 'shard')} took {show_seconds(slowest)}, "
            f"{slowest / mean - 1:.0%} above their mean."
        )
    urgent = sorted(shards, key=lambda shard: (shard.finished, -shard.seconds))
    rows = [(index, f"| {index} | | | | missing |") for index in missing]
    rows += [(shard.index, _row(shard, slowest)) for shard in urgent]
    head = ["| Shard | Tests | Predicted | Actual | |", "|--:|--:|--:|--:|:--|"]
    yield "\n".join([*head, *(row for _, row in sorted(rows[: room.entries]))])
    yield from _more(len(rows), room)


def _row(shard: ShardReport, slowest: float) -> str:
    notes = ["\u2588" * round(_BAR * shard.seconds / slowest) if slowest else ""]
    notes += [] if shard.finished else ["did not finish"]
    notes += [f"attempt {shard.attempts}"] if shard.attempts > 1 else []
    times = f"{predicted_text(shard)} | {show_seconds(shard.seconds)}"
    return f"| {shard.index} | {shard.tests:,} | {times} | {' '.join(notes)} |"


def _one_line(text: str) -> str:
    text = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}..."
    return printable(text.replace("\n", "\\n"))


def _code(text: str) -> str:
    return code_span(_one_line(text))


def _code_block(text: str, room: int) -> str:
    text = click.unstyle(text).strip("\n")
    if len(text) > room:
        text = f"{text[: room // 2]}\n[...]\n{text[-room // 2 :]}"
    return code_block(printable(text))
