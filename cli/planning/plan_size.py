"""Which of ``--shards``, ``--target`` and ``--runners`` sizes a plan, and which shard to list.

Each of the three may also come from a setting. A flag that the user has typed wins over a setting.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import click

from ...durations.settings.runners import Runner
from ...scheduler.planning.share import parse_shard
from ..options.command_line import is_typed
from ..output.terminal import note
from .plan_request import ShardPlanRequest

_MOST_DIGITS = 9
"""A longer number is no shard's, and `int` raises an error of its own for a very long one."""


def is_for_runners(request: ShardPlanRequest, runners: Mapping[str, Runner]) -> bool:
    """Return whether the plan is for unlike machines, and not for a number of equal shards."""
    if request.runners is not None:
        if request.shards is not None and is_typed("shards") == is_typed("runners"):
            raise click.UsageError("give either --shards or --runners, not both")
        return not is_typed("shards")
    if request.target is None or is_typed("shards"):
        return False
    if request.shards is not None and not is_typed("target"):
        return False
    # Where runners have prices, a target asks for the cheapest mix of them.
    return any(runner.price is not None for runner in runners.values())


def target_for_runners(request: ShardPlanRequest) -> float | None:
    """Return the target of a plan for runners. A target turns the runners' numbers into limits.

    A target that is only a setting does not do that to numbers that the user has typed.
    """
    entries = (request.runners or "").split(",")
    has_all_numbers = all("=" in entry for entry in entries)
    if has_all_numbers and is_typed("runners") and not is_typed("target"):
        return None
    return request.target


def shards_or_target(request: ShardPlanRequest) -> tuple[int | None, float | None]:
    """Return the number of shards and the target. At most one of them is not None."""
    if request.shards is None or request.target is None:
        return request.shards, request.target
    if is_typed("shards") == is_typed("target"):
        raise click.UsageError("give either --shards or --target, not both")
    if is_typed("shards"):
        return request.shards, None
    return None, request.target


@dataclass(frozen=True)
class ListedShard:
    """The shard whose tests ``--format list`` prints."""

    index: int
    count: int | None
    """The number of shards, if ``--shard I/N`` or the CI system gives it."""

    def check_count(self, shards: int | None) -> None:
        """Raise a usage error if this is one of another number of shards."""
        if self.count is not None and shards is not None and self.count != shards:
            raise click.UsageError(
                f"--shard names one of {self.count} shards, but --shards is {shards}"
            )


def find_listed_shard(request: ShardPlanRequest) -> ListedShard | None:
    """Read ``--shard``. Return None unless the format is ``list``."""
    if request.output != "list":
        return None
    text = request.shard
    if text is None:
        raise click.UsageError("--format list needs --shard, to say whose tests to print")
    if text.isdecimal() and len(text) <= _MOST_DIGITS:
        return ListedShard(int(text), count=None)
    if text == "auto":
        from ...workers.runs.ci import describe_shard, find_shard

        system, index, count = find_shard()
        note(describe_shard(system, index, count))
    else:
        index, count = parse_shard(text)
    return ListedShard(index, count)
