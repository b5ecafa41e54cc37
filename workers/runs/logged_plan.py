"""What a run's logs keep of its plan."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...scheduler.digest import digest
from ...scheduler.planning.plan import ShardPlan
from ...scheduler.planning.share import Share
from ...scheduler.results.events import Started
from ...scheduler.results.runlog import Log


def plan_path(log: Log) -> Path:
    """Where a run keeps the plan of a log, for ``--resume``."""
    return log.path.with_name(f"plan-{digest(log.started.plan)[:12]}.json")


def plan_fields(share: Share, started: Started) -> dict[str, Any]:
    """What the first line of a log gains once there is a plan."""
    plan = share.plan
    walk = share.walk
    index, count = share.sharding.place
    return {
        "plan": plan.digest,
        "checkout": walk.checkout,
        "job": replace(started.job, options=walk.own_options),
        "selection": walk.selection,
        "seeds": walk.seeds,
        "flags": replace(started.flags, keep=started.flags.keep or plan.rules.keep),
        "shard": index,
        "shards": count,
        "lane": plan.rules.lane,
        "other_lane": plan.other_lane,
        "untimed": _is_untimed(plan),
        "predicted": plan.shards[share.sharding.index - 1].seconds,
        "lower_bound": plan.lower_bound,
    }


def _is_untimed(plan: ShardPlan) -> bool:
    """Whether the lane holds tests for want of timings, which the other lane may run too."""
    if plan.rules.lane is None or not plan.guessed.tests:
        return False
    # A fast lane that was planned without any timings has the slow tests too.
    timed_tests = sum(len(shard.tests) for shard in plan.shards) - plan.guessed.tests
    return plan.rules.lane == "slow" or timed_tests <= 0
