"""Making a plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ..durations.errors import ShardctlError, quote
from ..durations.estimates.suite import suite_of_history, suite_of_tests
from ..durations.estimates.totals import with_totals
from ..durations.project import project_root
from ..durations.settings.lookup import CommandSettings
from ..scheduler.planning import plan, planner
from ..scheduler.results.events import Lane
from ._store import Store, StrPath


@dataclass(frozen=True, kw_only=True)
class Shard:
    """One shard of a plan, with its tests and the seconds that it is expected to take."""

    index: int
    """The first shard has the index 1."""
    seconds: float
    tests: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A division of a suite into shards, as `make_plan` returns it."""

    digest: str
    """Identifies the plan. The shards of one run must all have the same digest."""
    makespan: float
    """The seconds that the slowest shard is expected to take."""
    lower_bound: float
    """No division into this many shards can have a shorter makespan."""
    shards: tuple[Shard, ...]
    _content: plan.ShardPlan = field(repr=False)

    def save(self, *, path: StrPath) -> None:
        """Write the file that ``shardctl run --plan`` takes."""
        self._content.save(Path(path))


def make_plan(
    *,
    store: Store,
    shards: int,
    tests: Iterable[str] | None = None,
    profile: str | None = None,
    keep: Literal["class", "file"] | None = None,
) -> Plan:
    """Divide `tests` into shards, as ``shardctl plan --tests`` does.

    Without `tests`, divide the tests that the store knows, as ``plan --no-collect`` does.
    """
    if keep not in (None, "class", "file"):
        raise ShardctlError(f"cannot keep {quote(keep)}", hint='give "class", "file" or None')
    if isinstance(tests, str):
        raise ShardctlError(f"tests is the one text {quote(tests)}", hint="give a list of ids")
    history = store._history(profile)
    if tests is None:
        suite = suite_of_history(history, history.profile.selection_for([]))
    else:
        names = dict.fromkeys(tests)
        suite = suite_of_tests(with_totals(history, names), names)
    if not suite.seconds:
        raise ShardctlError("there is no test to plan", hint="give tests, or a store with timings")
    settings = CommandSettings(project_root(), "plan")
    threshold = settings.seconds("slow-threshold")
    shard_plan = planner.make_plan(
        suite,
        shards,
        keep=keep or settings.choice("keep", get_args(plan.Keep)),
        lane=settings.choice("lane", get_args(Lane)),
        slow_threshold=planner.SLOW_SECONDS if threshold is None else threshold,
    )
    return Plan(
        digest=shard_plan.digest,
        makespan=shard_plan.makespan,
        lower_bound=shard_plan.lower_bound,
        shards=tuple(
            Shard(index=shard.index, seconds=shard.seconds, tests=tuple(shard.tests))
            for shard in shard_plan.shards
        ),
        _content=shard_plan,
    )
