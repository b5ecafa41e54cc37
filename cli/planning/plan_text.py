"""A plan as a person reads it."""

from __future__ import annotations

import math
import sys

import click

from ...durations.units import show_count, show_seconds
from ...scheduler.planning.plan import PlannedShard, ShardPlan
from ..output.terminal import printable

_BAR = 36
_MOST_ROWS = 64


def show_plan(plan: ShardPlan) -> None:
    tests = sum(len(shard.tests) for shard in plan.shards)
    lane = f"the {plan.rules.lane} lane: " if plan.rules.lane else ""
    title = f"{lane}{show_count(tests, 'test')} on {show_count(len(plan.shards), 'shard')}"
    click.echo(printable(f"Plan {plan.digest}: {title}, by the timings of {plan.profile}\n"))
    shown = plan.shards
    if len(shown) > _MOST_ROWS:
        shown = sorted(shown, key=lambda shard: -shard.seconds)[: _MOST_ROWS // 4]
    full, light = "\u2588\u2591" if "utf" in (sys.stdout.encoding or "").lower() else "#-"
    for shard in shown:
        click.echo(_row(shard, plan, full, light))
    if len(shown) < len(plan.shards):
        click.echo(f"  and {len(plan.shards) - len(shown):,} more, none of them slower")
    if any(shard.overhead for shard in plan.shards):
        click.echo(f"  {full} tests  {light} start-up, imports and fixtures")
    above = plan.makespan / plan.lower_bound - 1 if plan.lower_bound else 0.0
    facts = {
        "Slowest shard": f"{show_seconds(plan.makespan)}, {above:.2%} above the lower bound",
        "Lower bound": show_seconds(plan.lower_bound),
        "Limit": plan.limit,
        "Guessed": _guessed(plan, tests),
    }
    if mix := plan.rules.mix:
        facts["Runners"] = ",".join(f"{each.name}={len(on)}" for each, on in mix.shards.items())
    if isinstance(plan.cost, float):
        facts["Cost"] = f"{plan.cost:.4g} a run, at the runners' prices"
    if plan.rules.lane:
        facts["Other lane"] = show_count(plan.other_lane, "test")
    click.echo()
    for name, text in facts.items():
        click.echo(f"{click.style(f'{name:<14}', bold=True)}{printable(text)}")


def _row(shard: PlannedShard, plan: ShardPlan, full: str, light: str) -> str:
    scale = _BAR / plan.makespan if plan.makespan else 0
    length, overhead = round(shard.seconds * scale), round(shard.overhead * scale)
    bar = click.style(f"{full * (length - overhead) + light * overhead:<{_BAR}}", fg="cyan")
    number = f"{shard.index:>{len(str(len(plan.shards)))}}"
    tests = show_count(len(shard.tests), "test")
    if plan.rules.mix:
        width = max(len(runner.name) for runner in plan.rules.mix.runners)
        number += f"  {shard.runner:<{width}}"
    return f"  shard {number}  {bar} {show_seconds(shard.seconds):>8}  {tests:>12}"


def _guessed(plan: ShardPlan, tests: int) -> str:
    guessed = plan.guessed
    if not (guessed.tests or guessed.files):
        return "nothing: every test has history"
    total = math.fsum(shard.seconds - shard.overhead for shard in plan.shards)
    share = guessed.seconds / total if total else 1.0
    files = f" and {show_count(guessed.files, 'file')}" if guessed.files else ""
    advice = "; a run and a merge will measure them" if guessed.tests == tests else ""
    return (
        f"{guessed.tests:,} of {show_count(tests, 'test')}{files}, {share:.0%} of the time{advice}"
    )
