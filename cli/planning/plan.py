"""``shardctl plan``."""

from __future__ import annotations

import gc
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import click

from ...durations.backends.base import NoTimings
from ...durations.errors import ShardctlError, quote
from ...durations.estimates.history import History
from ...durations.estimates.loading import load_timings
from ...durations.operators.following import Renames
from ...durations.project import project_root
from ...durations.settings.runner_tables import read_runners
from ...durations.settings.runners import Runner
from ...durations.store.contents import StoreContents
from ...scheduler.planning.plan import ShardPlan
from ...scheduler.planning.planner import make_plan, plan_for_target
from ...scheduler.planning.share import parse_shard
from ...scheduler.results.events import MAX_SHARDS
from .. import options
from ..options.command_line import is_typed
from ..output.terminal import note, warn
from ..timings.sources import copy_known_suites, store_to_plan_from
from .no_history import warn_in_ci_of_no_history
from .plan_request import ShardPlanRequest
from .plan_size import (
    ListedShard,
    find_listed_shard,
    is_for_runners,
    shards_or_target,
    target_for_runners,
)
from .plan_suite import collect_tests, find_suite, recorded_selection

_MOST_MATRIX_JOBS = 256
"""GitHub Actions refuses a larger matrix."""


@click.command("plan")
@click.option(
    "--shards",
    type=click.IntRange(1, MAX_SHARDS),
    metavar="N",
    help="Divide the suite into this many shards.",
)
@click.option(
    "--runners",
    metavar="NAME=N,...",
    help="Plan this many shards for each kind of machine, such as gpu=1,cpu=3.",
)
@click.option(
    "--target",
    type=options.Duration(),
    help="Use the fewest shards, or the cheapest mix of runners, that finish within this time.",
)
@click.option(
    "--out", type=options.FILE, help="Write the plan to this file, for `shardctl run --plan`."
)
@click.option(
    "--no-collect",
    is_flag=True,
    help="Plan the tests that the timings name, without asking pytest for today's tests.",
)
@click.option(
    "--tests",
    type=options.EXISTING_FILE,
    help="Plan the test names in this file, one on each line. Give - for standard input.",
)
@click.option(
    "--shard",
    metavar="I",
    help="With --format list, print the tests of this shard. With auto, take its number from "
    "the CI system.",
)
@options.profile_option
@options.planning_options
@options.format_option("text", "json", "list", "github-matrix")
@options.pytest_arguments
def command(**given: Any) -> None:
    """Divide the suite into shards, and show how well that goes.

    \b
    Example:
      shardctl plan --shards 8
      shardctl plan --runners gpu=1,cpu=3 --out plan.json
      shardctl plan --target 10m --out plan.json -- -m "not gpu"
    """
    lists_shard = given["output"] == "list"
    location = given.pop("store")
    store = store_to_plan_from(location, given["durations"], given["lane"], lists_shard)
    request = ShardPlanRequest(location=location, store=store, **given)
    if isinstance(store, NoTimings):  # Only pytest can then say which tests there are.
        request = replace(request, no_collect=False)
    gc.disable()  # Planning makes many objects and no cycles.
    runners = read_runners(project_root())
    if is_for_runners(request, runners):
        listed = find_listed_shard(request)
        plan = _plan_for_runners(request, runners)
    else:
        shards, target = shards_or_target(request)
        listed = find_listed_shard(request)
        if listed is not None:
            listed.check_count(shards)
            shards = listed.count or shards
        plan = _plan_for_equal_shards(request, shards, target)
    if listed is not None:
        listed.check_count(len(plan.shards))
        parse_shard(f"{listed.index}/{len(plan.shards)}")  # Refuses a shard that the plan lacks.
    if request.out:
        if request.reads_store:
            copy_known_suites(plan, location)
        plan.save(request.out)
    _print_plan(plan, request, listed)


def _plan_for_equal_shards(
    request: ShardPlanRequest, shards: int | None, target: float | None
) -> ShardPlan:
    """Plan this number of shards, or else the fewest that meet the target."""
    if shards is None and target is None:
        raise ShardctlError("how many shards?", hint="give --shards 8, or --target 10m")
    suite = find_suite(request, _load_history(request))
    choices: dict[str, Any] = {
        "keep": request.keep,
        "lane": request.lane,
        "slow_threshold": request.slow_threshold,
    }
    if shards is not None:
        return make_plan(suite, shards, **choices)
    assert target is not None
    return plan_for_target(suite, target, **choices)


def _plan_for_runners(request: ShardPlanRequest, runners: Mapping[str, Runner]) -> ShardPlan:
    from .plan_runners import PlannableTests, plan_for_runners  # This module loads numpy.

    if request.lane is not None:
        raise ShardctlError(
            "a plan for runners does not go with --lane", hint="give --shards N instead"
        )
    if is_typed("profile"):
        raise ShardctlError(
            "a plan for runners does not go with --profile",
            hint="set profile in each runner's table",
        )

    def find_tests(history: History) -> PlannableTests:
        arguments = request.pytest_arguments()
        # Only collection shows what each test needs, so collect even on unlike hardware.
        if request.tests is None and not request.no_collect:
            found = collect_tests(request, history, arguments)
            if found is not None:
                keep = "file" if found.walk.whole_files else request.keep
                return PlannableTests(found.collections, found.walk.selection, keep)
        suite = find_suite(request, history, may_collect=False)
        return PlannableTests.of_suite(suite, recorded_selection(history, arguments), request.keep)

    target = target_for_runners(request)
    timings, renames = _load_timings(request)
    return plan_for_runners(request.runners, runners, target, timings, renames.names, find_tests)


def _load_timings(request: ShardPlanRequest) -> tuple[StoreContents | dict[str, float], Renames]:
    timings, renames = load_timings(
        request.store, request.durations, select=request.select, root=project_root(), warn=warn
    )
    recorded = timings.profiles if isinstance(timings, StoreContents) else timings
    # A bucket that cannot be reached has had its own warning.
    if not recorded and request.reads_store:
        warn_in_ci_of_no_history(request.location)
    return timings, renames


def _load_history(request: ShardPlanRequest) -> History:
    """Return the history of the requested profile. Warn if the store lacks that profile."""
    timings, renames = _load_timings(request)
    profiles = timings.profiles if isinstance(timings, StoreContents) else {}
    if profiles and request.profile is not None and request.profile not in profiles:
        known = ", ".join(profiles)
        warn(f"the store has no profile {quote(request.profile)}; estimating from {known}")
    return History.of(timings, request.profile, renames.names)


def _print_plan(plan: ShardPlan, request: ShardPlanRequest, listed: ListedShard | None) -> None:
    if request.output == "json":
        click.echo(plan.to_json(), nl=False)
    elif request.output == "github-matrix":
        click.echo(_github_matrix(plan))
    elif listed is not None:
        tests = plan.shards[listed.index - 1].tests
        click.echo("".join(f"{test}\n" for test in tests), nl=False)
    else:
        from .plan_text import show_plan

        show_plan(plan)
        if request.out:
            note(f"written to {request.out}")


def _github_matrix(plan: ShardPlan) -> str:
    """Return one line of JSON for a workflow's ``strategy.matrix``, with a job for each shard."""
    if len(plan.shards) > _MOST_MATRIX_JOBS:
        raise ShardctlError(
            f"GitHub runs {_MOST_MATRIX_JOBS} jobs of a matrix at most, not {len(plan.shards)}",
            hint="give a longer --target or fewer --shards",
        )
    jobs = []
    for shard in plan.shards:
        job: dict[str, int | str] = {"shard": shard.index, "shards": len(plan.shards)}
        if shard.runner is not None:
            job["runner"] = shard.runner
        jobs.append(job)
    return json.dumps({"include": jobs}, separators=(",", ":"))
