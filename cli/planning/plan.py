"""``shardctl plan``."""

from __future__ import annotations

import gc
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...durations.backends.base import NoTimings, Readable
from ...durations.errors import ShardctlError, quote
from ...durations.estimates.history import History
from ...durations.estimates.loading import load_timings
from ...durations.estimates.suite import (
    EstimatedSuite,
    suite_of_files,
    suite_of_history,
    suite_of_tests,
)
from ...durations.estimates.totals import with_totals
from ...durations.files import read_text
from ...durations.ids import file_of
from ...durations.operators.following import Renames
from ...durations.project import project_root
from ...durations.secrets import Secrets
from ...durations.settings.runner_tables import read_runners
from ...durations.settings.runners import Runner
from ...durations.store.contents import StoreContents
from ...durations.store.location import StoreLocation
from ...durations.units import show_count
from ...scheduler.planning.plan import Keep, ShardPlan
from ...scheduler.planning.planner import make_plan, plan_for_target
from ...scheduler.planning.share import keep_new_functions_whole, parse_shard, suite_of_collected
from ...scheduler.results.events import MAX_SHARDS, Collected, Lane
from ...workers.bundled import arguments_for
from ...workers.gpu.devices import any_devices, local_profile
from .. import options
from ..output.terminal import note, warn
from ..timings.sources import copy_known_suites, store_to_plan_from
from .no_history import warn_in_ci_of_no_history

if TYPE_CHECKING:
    from ...workers.pool.collect_only import CollectedSuite

_MOST_MATRIX_JOBS = 256


@dataclass(frozen=True)
class _Asked:
    shards: int | None
    runners: str | None
    target: float | None
    out: Path | None
    no_collect: bool
    tests: Path | None
    shard: str | None
    profile: str | None
    location: StoreLocation
    store: Readable
    durations: Path | None
    select: str | None
    keep: Keep | None
    lane: Lane | None
    slow_threshold: float
    output: str
    kernels: bool
    op_traces: tuple[Path, ...]
    arguments: tuple[str, ...]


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
    asked = _Asked(location=location, store=store, **given)
    if isinstance(store, NoTimings):  # Only pytest can then say which tests there are.
        asked = replace(asked, no_collect=False)
    gc.disable()  # Planning makes many objects and no cycles.
    runners = read_runners(project_root())
    if _is_mixed(asked, runners):
        index = _listed_shard(asked.shard, None)[0] if asked.output == "list" else None
        plan = _mixed_plan(asked, runners)
        if index is not None and not str(asked.shard).isdecimal():
            _listed_shard(asked.shard, len(plan.shards))
    else:
        index, shards, target = _size(asked)
        plan = _plain_plan(asked, shards, target)
    if index is not None:
        parse_shard(f"{index}/{len(plan.shards)}")
    if asked.out and asked.durations is None and not isinstance(store, NoTimings):
        copy_known_suites(plan, location)
    if asked.out:
        plan.save(asked.out)
    _show(plan, asked, index)


def _plain_plan(asked: _Asked, shards: int, target: float) -> ShardPlan:
    suite = _suite(asked, _history(asked))
    choices: Any = {"keep": asked.keep, "lane": asked.lane, "slow_threshold": asked.slow_threshold}
    if shards:
        return make_plan(suite, shards, **choices)
    return plan_for_target(suite, target, **choices)


def _is_typed(name: str) -> bool:
    """A flag beats a default from the environment or pyproject.toml."""
    source = click.get_current_context().get_parameter_source(name)
    return source == click.core.ParameterSource.COMMANDLINE


def _is_mixed(asked: _Asked, runners: dict[str, Runner]) -> bool:
    if asked.runners is None:
        has_prices = any(runner.price is not None for runner in runners.values())
        by_target = asked.target is not None and not _is_typed("shards")
        return has_prices and by_target and (asked.shards is None or _is_typed("target"))
    if asked.shards is not None and _is_typed("shards") == _is_typed("runners"):
        raise click.UsageError("give either --shards or --runners, not both")
    return not _is_typed("shards")


def _mixed_plan(asked: _Asked, runners: dict[str, Runner]) -> ShardPlan:
    from .plan_runners import PlannableTests, plan_for_runners  # It loads numpy.

    if asked.lane is not None or _is_typed("profile"):
        raise ShardctlError(
            f"a plan for runners does not go with {'--lane' if asked.lane else '--profile'}",
            hint="give --shards N instead" if asked.lane else "set profile in each runner's table",
        )

    def find_tests(history: History) -> PlannableTests:
        # Needs are known only by collecting, so that is done on unlike hardware too.
        arguments = _arguments(asked)
        collects = asked.tests is None and not asked.no_collect
        look_first = asked.durations is not None
        if collects and (found := _survey(history, arguments, look_first=look_first)):
            keep = "file" if found.walk.whole_files else asked.keep
            return PlannableTests(found.collections, found.walk.selection, keep)
        suite = _suite(asked, history, may_collect=False)
        return PlannableTests.of_suite(suite, _selection(history, arguments), asked.keep)

    # Numbers that were typed are not turned into limits by a target that is only a default.
    has_numbers = all("=" in entry for entry in (asked.runners or "").split(","))
    is_fixed = has_numbers and _is_typed("runners") and not _is_typed("target")
    timings, renames = _timings(asked)
    target = None if is_fixed else asked.target
    return plan_for_runners(asked.runners, runners, target, timings, renames.names, find_tests)


def _size(asked: _Asked) -> tuple[int | None, int, float]:
    """The shard to list, and either the number of shards or the target."""
    shards, target, index = asked.shards, asked.target, None
    if shards is not None and target is not None:
        typed = list(filter(_is_typed, ("shards", "target")))
        if len(typed) != 1:
            raise click.UsageError("give either --shards or --target, not both")
        shards, target = (shards, None) if typed == ["shards"] else (None, target)
    if asked.output == "list":
        index, shards = _listed_shard(asked.shard, shards)
    if shards is None and target is None:
        raise ShardctlError("how many shards?", hint="give --shards 8, or --target 10m")
    return index, shards or 0, target or 0.0


def _listed_shard(text: str | None, shards: int | None) -> tuple[int, int | None]:
    if text is None:
        raise click.UsageError("--format list needs --shard, to say whose tests to print")
    if text.isdecimal() and len(text) < 10:
        return int(text), shards
    if text == "auto":
        from ...workers.runs.ci import describe_shard, find_shard

        system, index, count = find_shard()
        note(describe_shard(system, index, count))
    else:
        index, count = parse_shard(text)
    if shards not in (None, count):
        raise click.UsageError(f"--shard names one of {count} shards, but --shards is {shards}")
    return index, count


def _timings(asked: _Asked) -> tuple[StoreContents | dict[str, float], Renames]:
    timings, renames = load_timings(
        asked.store, asked.durations, select=asked.select, root=project_root(), warn=warn
    )
    is_empty = not (timings.profiles if isinstance(timings, StoreContents) else timings)
    # A bucket that cannot be reached has had its own warning.
    if is_empty and asked.durations is None and not isinstance(asked.store, NoTimings):
        warn_in_ci_of_no_history(asked.location)
    return timings, renames


def _arguments(asked: _Asked) -> list[str]:
    return arguments_for(asked.arguments, kernels=asked.kernels, op_traces=asked.op_traces)


def _history(asked: _Asked) -> History:
    source, renames = _timings(asked)
    if (
        isinstance(source, StoreContents)
        and source.profiles
        and asked.profile not in (None, *source.profiles)
    ):
        known = ", ".join(source.profiles)
        warn(f"the store has no profile {quote(asked.profile)}; estimating from {known}")
    return History.of(source, asked.profile, renames.names)


def _suite(asked: _Asked, history: History, *, may_collect: bool = True) -> EstimatedSuite:
    arguments, look_first = _arguments(asked), asked.durations is not None
    source = asked.durations or "the store"
    known = bool(history.seconds or history.borrowed)
    if asked.tests is not None:
        lines = (line.strip() for line in read_text(asked.tests).split("\n"))
        names = dict.fromkeys(filter(None, lines))
        suite = suite_of_tests(with_totals(history, names), names)
        source = asked.tests
    elif asked.no_collect:
        suite = _by_history(history, arguments)
    elif known and _is_foreign(history.profile_name) and (asked.profile or history.profile.startup):
        note(f"this machine is unlike {history.profile_name}: planning the tests in its history")
        suite = _by_history(history, arguments)
    elif may_collect and (found := _survey(history, arguments, look_first=look_first)):
        return _by_collecting(history, found)
    elif known:
        note(f"found no tests here: planning those that {source} names")
        suite = suite_of_history(history)
    else:
        raise ShardctlError(
            "found no tests here, and no timings that name any",
            hint="run this in your project, or give --durations FILE",
        )
    if not suite.seconds:
        raise ShardctlError(f"{source} names no test", hint="give tests, or timings of some")
    return suite


def _is_foreign(profile: str) -> bool:
    """Whether test ids would differ there, as `_cuda_` ids do from `_cpu_` ones."""
    kind = profile.partition(":")[0]
    return kind in ("cpu", "cuda") and not local_profile(any_devices()).startswith(kind)


def _selection(history: History, arguments: list[str]) -> str | None:
    return history.profile.selection_for(Secrets.of_process().in_arguments(arguments))


def _by_history(history: History, arguments: list[str]) -> EstimatedSuite:
    selection = _selection(history, arguments)
    if arguments and selection is None:
        warn("no complete run with these pytest arguments is recorded: planning all known tests")
    return suite_of_history(history, selection)


def _survey(history: History, arguments: list[str], *, look_first: bool) -> CollectedSuite | None:
    """A file that cannot be imported here is taken to hold the tests that it held before."""
    if look_first and not arguments and not _holds_python():
        return None
    from ...workers.pool.collect_only import collect_suite

    found = collect_suite(arguments)
    files = {collected.file: collected for collected in found.collections}
    if not (found.tests or found.errors):
        if any(collected.deselected for collected in files.values()):
            raise ShardctlError("the arguments select no test", hint="check -k and -m")
        return None
    for error in found.errors:
        warn(f"{error.name} cannot be collected, and will fail its shard: {error.message}")
    broken = {error.name for error in found.errors}.intersection(found.files)
    files |= {file: Collected(file=file) for file in broken}
    if broken:
        for test in suite_of_files(history, found.files, found.walk.selection).seconds:
            if file_of(test) in broken:
                files[file_of(test)].tests.append(test)
    return replace(found, collections=list(files.values()))


def _by_collecting(history: History, found: CollectedSuite) -> EstimatedSuite:
    suite = suite_of_collected(history, found.collections, found.walk.selection)
    if suite.from_totals:  # The shards collect the suite too then, and are to find this plan.
        keep_new_functions_whole(suite)
    if found.walk.whole_files:
        suite.whole.update(collected.file for collected in found.collections)
    if history.seconds and len(suite.guessed) == len(suite.seconds):
        timings = show_count(len(history.seconds), "timing")
        warn(f"none of the {timings} is of a test here; --no-collect plans the tests they name")
    return suite


def _holds_python() -> bool:
    """A quick look that saves starting pytest in a folder of data."""
    for _, folders, files in os.walk("."):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if any(name.endswith((".py", ".ini", ".toml", ".cfg")) for name in files):
            return True
    return False


def _matrix(plan: ShardPlan) -> list[dict[str, int | str]]:
    jobs = []
    for shard in plan.shards:
        job: dict[str, int | str] = {"shard": shard.index, "shards": len(plan.shards)}
        if shard.runner is not None:
            job["runner"] = shard.runner
        jobs.append(job)
    return jobs


def _show(plan: ShardPlan, asked: _Asked, index: int | None) -> None:
    if asked.output == "json":
        click.echo(plan.to_json(), nl=False)
    elif asked.output == "github-matrix":
        if len(plan.shards) > _MOST_MATRIX_JOBS:
            raise ShardctlError(
                f"GitHub runs {_MOST_MATRIX_JOBS} jobs of a matrix at most, not {len(plan.shards)}",
                hint="give a longer --target or fewer --shards",
            )
        click.echo(json.dumps({"include": _matrix(plan)}, separators=(",", ":")))
    elif index is not None:
        click.echo("".join(f"{test}\n" for test in plan.shards[index - 1].tests), nl=False)
    else:
        from .plan_text import show_plan

        show_plan(plan)
        if asked.out:
            note(f"written to {asked.out}")
