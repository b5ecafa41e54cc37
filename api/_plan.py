"""Making a plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ..durations.errors import ShardctlError, quote
from ..durations.estimates.suite import suite_of_history, suite_of_tests
from ..durations.estimates.totals import with_totals
from ..durations.settings.lookup import CommandSettings
from ..durations.store.store_file import project_root
from ..scheduler.planning import plan, planner
from ..scheduler.results.events import Lane
from ._store import Store, StrPath


@dataclass(frozen=True, kw_only=True)
class Shard:
    index: int
    """From 1."""
    seconds: float
    tests: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Plan:
    digest: str
    makespan: float
    """The seconds of the slowest shard."""
    lower_bound: float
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
    """Divide `tests` as ``plan --tests`` does, or the store's own as ``plan --no-collect`` does."""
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
    made = planner.make_plan(
        suite,
        shards,
        keep=keep or settings.choice("keep", get_args(plan.Keep)),
        lane=settings.choice("lane", get_args(Lane)),
        slow_threshold=planner.SLOW_SECONDS if threshold is None else threshold,
    )
    return Plan(
        digest=made.digest,
        makespan=made.makespan,
        lower_bound=made.lower_bound,
        shards=tuple(
            Shard(index=shard.index, seconds=shard.seconds, tests=tuple(shard.tests))
            for shard in made.shards
        ),
        _content=made,
    )
