"""A plan as a person reads it."""

from __future__ import annotations

import math
import sys

import click

from ...durations.units import show_count, show_seconds
from ...scheduler.planning.plan import PlannedShard, ShardPlan
from ..output.terminal import printable

_BAR_WIDTH = 36
_MOST_SHARDS_SHOWN_IN_FULL = 64
_SLOWEST_SHARDS_SHOWN = 16
"""A plan with too many shards to show in full shows only this many."""


def show_plan(plan: ShardPlan) -> None:
    tests = sum(len(shard.tests) for shard in plan.shards)
    title = f"{show_count(tests, 'test')} on {show_count(len(plan.shards), 'shard')}"
    if plan.rules.lane:
        title = f"the {plan.rules.lane} lane: {title}"
    click.echo(printable(f"Plan {plan.digest}: {title}, by the timings of {plan.profile}\n"))
    _show_bars(plan)
    click.echo()
    for name, text in _summary(plan, tests).items():
        label = click.style(f"{name:<14}", bold=True)
        click.echo(label + printable(text))


def _show_bars(plan: ShardPlan) -> None:
    shown = plan.shards
    if len(shown) > _MOST_SHARDS_SHOWN_IN_FULL:
        shown = sorted(shown, key=lambda shard: -shard.seconds)[:_SLOWEST_SHARDS_SHOWN]
    has_unicode = "utf" in (sys.stdout.encoding or "").lower()
    test_mark = "\u2588" if has_unicode else "#"
    overhead_mark = "\u2591" if has_unicode else "-"
    for shard in shown:
        click.echo(_shard_row(shard, plan, test_mark, overhead_mark))
    if len(shown) < len(plan.shards):
        click.echo(f"  and {len(plan.shards) - len(shown):,} more, none of them slower")
    if any(shard.overhead for shard in plan.shards):
        click.echo(f"  {test_mark} tests  {overhead_mark} start-up, imports and fixtures")


def _shard_row(shard: PlannedShard, plan: ShardPlan, test_mark: str, overhead_mark: str) -> str:
    marks_per_second = _BAR_WIDTH / plan.makespan if plan.makespan else 0
    overhead_length = round(shard.overhead * marks_per_second)
    test_length = round(shard.seconds * marks_per_second) - overhead_length
    marks = test_mark * test_length + overhead_mark * overhead_length
    bar = click.style(marks.ljust(_BAR_WIDTH), fg="cyan")
    index_width = len(str(len(plan.shards)))
    label = f"{shard.index:>{index_width}}"
    if plan.rules.mix:
        runner_width = max(len(runner.name) for runner in plan.rules.mix.runners)
        label += f"  {shard.runner:<{runner_width}}"
    tests = show_count(len(shard.tests), "test")
    return f"  shard {label}  {bar} {show_seconds(shard.seconds):>8}  {tests:>12}"


def _summary(plan: ShardPlan, tests: int) -> dict[str, str]:
    """Return the lines under the bars, each by its label."""
    excess = plan.makespan / plan.lower_bound - 1 if plan.lower_bound else 0.0
    summary = {
        "Slowest shard": f"{show_seconds(plan.makespan)}, {excess:.2%} above the lower bound",
        "Lower bound": show_seconds(plan.lower_bound),
        "Limit": plan.limit,
        "Guessed": _guessed_text(plan, tests),
    }
    mix = plan.rules.mix
    if mix:
        counts = [f"{runner.name}={len(shards)}" for runner, shards in mix.shards.items()]
        summary["Runners"] = ",".join(counts)
    if isinstance(plan.cost, float):
        summary["Cost"] = f"{plan.cost:.4g} a run, at the runners' prices"
    if plan.rules.lane:
        summary["Other lane"] = show_count(plan.other_lane, "test")
    return summary


def _guessed_text(plan: ShardPlan, tests: int) -> str:
    """Say how much of the plan rests on tests and files that have no timings."""
    guessed = plan.guessed
    if not (guessed.tests or guessed.files):
        return "nothing: every test has history"
    text = f"{guessed.tests:,} of {show_count(tests, 'test')}"
    if guessed.files:
        text += f" and {show_count(guessed.files, 'file')}"
    test_seconds = math.fsum(shard.seconds - shard.overhead for shard in plan.shards)
    share = guessed.seconds / test_seconds if test_seconds else 1.0
    text += f", {share:.0%} of the time"
    if guessed.tests == tests:
        text += "; a run and a merge will measure them"
    return text
