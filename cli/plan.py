"""``shardctl plan``."""

from __future__ import annotations

import gc
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ..durations.errors import ShardctlError, quote
from ..durations.files import read_text
from ..durations.history import History
from ..durations.ids import file_of
from ..durations.loading import load_timings
from ..durations.secrets import Secrets
from ..durations.storage import project_root
from ..durations.store import Store
from ..durations.suite import Suite, suite_of_files, suite_of_history, suite_of_tests
from ..durations.totals import with_totals
from ..durations.units import show_count
from ..scheduler.planning.plan import Keep, Plan
from ..scheduler.planning.planner import make_plan, plan_for_target
from ..scheduler.planning.share import keep_new_functions_whole, parse_shard, suite_of_collected
from ..scheduler.results.events import MAX_SHARDS, Collected, Lane
from ..workers.bundled import arguments_for
from ..workers.gpu.devices import any_devices, local_profile
from . import options
from .terminal import note, warn

_MOST_MATRIX_JOBS = 256


@dataclass(frozen=True)
class _Asked:
    shards: int | None
    target: float | None
    out: Path | None
    no_collect: bool
    tests: Path | None
    shard: str | None
    profile: str | None
    store: Path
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
@click.option("--shards", type=click.IntRange(1, MAX_SHARDS), metavar="N", help="How many shards.")
@click.option(
    "--target", type=options.Duration(), help="Use the fewest shards that meet this time."
)
@click.option("--out", type=options.FILE, help="Write the plan, for `run --plan`.")
@click.option("--no-collect", is_flag=True, help="Plan the tests that the history names.")
@click.option(
    "--tests", type=options.EXISTING_FILE, help="Plan these names, one a line; - is stdin."
)
@click.option("--shard", metavar="I", help="With --format list: whose tests to print; or 'auto'.")
@options.profile_option
@options.planning_options
@options.format_option("text", "json", "list", "github-matrix")
@options.pytest_arguments
def command(**given: Any) -> None:
    """Divide the suite into shards, and show how well that goes.

    \b
    Example:
      shardctl plan --shards 8
      shardctl plan --target 10m --out plan.json -- -m "not gpu"
    """
    asked = _Asked(**given)
    gc.disable()  # Planning makes many objects and no cycles.
    index, shards, target = _size(asked)
    suite = _suite(asked, _history(asked))
    choices: Any = {"keep": asked.keep, "lane": asked.lane, "slow_threshold": asked.slow_threshold}
    plan = (
        make_plan(suite, shards, **choices) if shards else plan_for_target(suite, target, **choices)
    )
    if index is not None:
        parse_shard(f"{index}/{len(plan.shards)}")
    if asked.out:
        plan.save(asked.out)
    _show(plan, asked, index)


def _size(asked: _Asked) -> tuple[int | None, int, float]:
    """The shard to list, and either the number of shards or the target."""
    shards, target, index = asked.shards, asked.target, None
    if shards is not None and target is not None:
        # A flag beats a default from the environment or pyproject.toml.
        source = click.get_current_context().get_parameter_source
        typed = [
            name
            for name in ("shards", "target")
            if source(name) == click.core.ParameterSource.COMMANDLINE
        ]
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
        from ..workers.runs.ci import describe_shard, find_shard

        system, index, count = find_shard()
        note(describe_shard(system, index, count))
    else:
        index, count = parse_shard(text)
    if shards not in (None, count):
        raise click.UsageError(f"--shard names one of {count} shards, but --shards is {shards}")
    return index, count


def _history(asked: _Asked) -> History:
    source, renames = load_timings(
        asked.store, asked.durations, select=asked.select, root=project_root(), warn=warn
    )
    if (
        isinstance(source, Store)
        and source.profiles
        and asked.profile not in (None, *source.profiles)
    ):
        known = ", ".join(source.profiles)
        warn(f"the store has no profile {quote(asked.profile)}; estimating from {known}")
    return History.of(source, asked.profile, renames.names)


def _suite(asked: _Asked, history: History) -> Suite:
    arguments = arguments_for(asked.arguments, kernels=asked.kernels, op_traces=asked.op_traces)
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
    elif collected := _by_collecting(history, arguments, look_first=asked.durations is not None):
        return collected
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


def _by_history(history: History, arguments: list[str]) -> Suite:
    selection = history.profile.selection_for(Secrets.of_process().in_arguments(arguments))
    if arguments and selection is None:
        warn("no complete run with these pytest arguments is recorded: planning all known tests")
    return suite_of_history(history, selection)


def _by_collecting(history: History, arguments: list[str], *, look_first: bool) -> Suite | None:
    if look_first and not arguments and not _holds_python():
        return None
    from ..workers.pool.survey import survey

    found = survey(arguments)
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
    suite = suite_of_collected(history, files.values(), found.walk.selection)
    if suite.from_totals:  # The shards collect the suite too then, and are to find this plan.
        keep_new_functions_whole(suite)
    if found.walk.whole_files:
        suite.whole.update(files)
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


def _show(plan: Plan, asked: _Asked, index: int | None) -> None:
    if asked.output == "json":
        click.echo(plan.to_json(), nl=False)
    elif asked.output == "github-matrix":
        if len(plan.shards) > _MOST_MATRIX_JOBS:
            raise ShardctlError(
                f"GitHub runs {_MOST_MATRIX_JOBS} jobs of a matrix at most, not {len(plan.shards)}",
                hint="give a longer --target or fewer --shards",
            )
        rows = ",".join(f'{{"shard":{s.index},"shards":{len(plan.shards)}}}' for s in plan.shards)
        click.echo(f'{{"include":[{rows}]}}')
    elif index is not None:
        click.echo("".join(f"{test}\n" for test in plan.shards[index - 1].tests), nl=False)
    else:
        from .plan_text import show_plan

        show_plan(plan)
        if asked.out:
            note(f"written to {asked.out}")
