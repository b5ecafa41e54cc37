"""``shardctl store``: the subcommands that show and maintain the store."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.files import as_unicode, exists, read_utf8
from ...durations.ids import file_of
from ...durations.operators.storage import copy_measurements
from ...durations.project import project_root
from ...durations.store.conflicts import has_conflict
from ...durations.store.contents import StoreContents
from ...durations.store.dumping import dump_store
from ...durations.store.location import StoreLocation
from ...durations.store.overview import overview
from ...durations.store.store_file import as_store
from ...durations.trend.records import Trend
from ...durations.units import show_bytes, show_count
from ...durations.updates import joining, maintenance
from ...durations.updates.changes import DropProfile, DropTests, Edit, Join, Rename
from ...durations.writing import write_atomic
from ...workers.bundled import is_bundled
from ..options import EXISTING_FILE, FILE, StoreLocationType, format_option, store_option
from ..output.terminal import note, print_json, printable, warn
from .sources import read_source, require_store
from .store_table import print_profiles

if TYPE_CHECKING:
    from ...workers.pool.collect_only import CollectedSuite

_collect_option = click.option(
    "--collect/--no-collect",
    default=True,
    help="Ask pytest for today's tests, to show how many of them have timings.",
)
_pytest_args = click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND [ARGS]...]")
@store_option
@_collect_option
@format_option("text", "json")
@click.pass_context
def command(context: click.Context, /, **options: object) -> None:
    """Show the store's profiles, age and coverage; prune, rename, join or copy it.

    \b
    Example:
      shardctl store                             what it holds
      shardctl store prune                       drop tests that no longer exist
      shardctl store rename tests/old tests/new  after a move
      shardctl store join                        after a git conflict
      shardctl store copy s3://bucket/timings    to share it
    """
    subcommand = context.invoked_subcommand
    if subcommand is None:
        context.invoke(show, **options)
        return
    # The group's options become the subcommand's defaults, so they may stand before its name.
    defaults = context.default_map or {}
    subcommand_defaults = defaults.get(subcommand, {})
    context.default_map = {subcommand: {**subcommand_defaults, **options}}


@command.command()
@store_option
@_collect_option
@format_option("text", "json")
@_pytest_args
def show(
    store: StoreLocation, collect: bool, output: str, pytest_args: tuple[str, ...] = ()
) -> None:
    """Show profiles, age and coverage (the default). Arguments after -- go to pytest.

    \b
    Example:
      shardctl store show -- tests/unit
    """
    require_store(store)
    content, _ = read_source(store, None, None, None)
    tests = None
    if collect:
        try:
            tests = _collect_tests(*pytest_args).tests or None
        except ShardctlError as error:
            warn(f"the coverage is unknown: {error.message}")
    profiles = overview(content, tests)
    size = open_store(store).size()
    runs = len(content.runs)
    if output == "json":
        name = as_unicode(str(store))
        print_json({"store": name, "bytes": size, "runs": runs, "profiles": profiles})
    else:
        click.echo(printable(f"{store}: {show_bytes(size)}, {show_count(runs, 'run')}"))
        print_profiles(profiles)


@command.command()
@click.option(
    "--profile",
    metavar="NAME",
    help="Compare the tests on this machine with those of this hardware profile.  "
    "[default: the store's default profile]",
)
@click.option("--dry-run", is_flag=True, help="List what would be dropped, and change nothing.")
@store_option
@_pytest_args
def prune(
    profile: str | None, dry_run: bool, store: StoreLocation, pytest_args: tuple[str, ...]
) -> None:
    """Drop the tests that no longer exist. Arguments after -- go to pytest.

    \b
    Example:
      shardctl store prune --dry-run
    """
    require_store(store)
    backend = open_store(store)
    content = as_store(backend.read(), store)
    maintenance.check_profile(content, profile)
    if any("::" in argument or argument.startswith("--deselect") for argument in pytest_args):
        raise ShardctlError("prune must see all tests of a file", hint="give folders or files")
    # A test that -k or -m leaves out, here or in addopts, still exists.
    found = _collect_tests(*pytest_args, "-k", "", "-m", "")
    # A file with a collection error may hold more tests than pytest has found in it.
    broken_files = {file_of(error.name) for error in found.errors}
    existing = [test for test in found.tests if file_of(test) not in broken_files]
    # A dry run edits a copy in memory, which nothing writes back.
    editing = contextlib.nullcontext(Edit(content)) if dry_run else backend.editing(warn)
    with editing as edit:
        compared_profile = profile or edit.store.default_profile
        dropped = maintenance.find_gone(
            edit.store, compared_profile, existing, found.files, project_root(), spare=is_bundled
        )
        edit.apply(DropTests(dropped))
    for name, tests in dropped.items():
        summary = f"{show_count(len(tests), 'test')} from profile {name}"
        if dry_run:
            click.echo(printable("\n  ".join([f"would drop {summary}", *tests])))
        else:
            click.echo(printable(f"dropped {summary}"))
    if not dropped:
        click.echo("nothing to prune")


@command.command()
@click.argument("profile")
@store_option
def drop(profile: str, store: StoreLocation) -> None:
    """Drop all timings of a profile, such as hardware that you no longer use.

    \b
    Example:
      shardctl store drop "cuda:Tesla T4"
    """
    require_store(store)
    with open_store(store).editing(warn) as edit:
        maintenance.check_profile(edit.store, profile)
        count = len(edit.store.profiles[profile].tests)
        edit.apply(DropProfile(profile))
    click.echo(printable(f"dropped profile {profile} with {show_count(count, 'test')}"))


@command.command()
@click.argument("old")
@click.argument("new")
@store_option
def rename(old: str, new: str, store: StoreLocation) -> None:
    """Carry timings over to a moved folder, file or class. `.` is the root.

    \b
    Example:
      shardctl store rename tests/unit tests/core
    """
    require_store(store)
    old = as_unicode(old)
    new = as_unicode(new)
    with open_store(store).editing(warn) as edit:
        count = maintenance.count_renamed(edit.store, old, new)
        edit.apply(Rename(old, new))
    click.echo(f"renamed {show_count(count, 'test')}")


@command.command()
@click.argument("files", nargs=-1, type=EXISTING_FILE)
@click.option(
    "--out", type=FILE, help="Write the joined FILES to this file, and leave the store unchanged."
)
@store_option
def join(files: tuple[Path, ...], out: Path | None, store: StoreLocation) -> None:
    """Join other stores into this one, or both sides of a git conflict in it.

    \b
    Example:
      shardctl store join
      shardctl store join a.json b.json --out both.json
    """
    if not files:
        require_store(store)
    others = [joining.read_joined(path) for path in files]
    if out is not None:
        joined = functools.reduce(joining.join, others) if others else _read_resolved(store)
        write_atomic(out, dump_store(joined))
    elif conflicted := _conflicted_file(store):
        # No lock is needed: every other writer stops at the conflict markers.
        resolved = joining.read_joined(conflicted)
        joined = functools.reduce(joining.join, others, resolved)
        write_atomic(conflicted, dump_store(joined))
        note("the conflict is resolved; `git add` the store")
    elif others:
        with open_store(store).editing(warn) as edit:
            all_others = functools.reduce(joining.join, others)
            edit.apply(Join(all_others, Trend()))
        joined = edit.store
    else:
        click.echo(printable(f"{store}: holds no conflict; name the stores to join into it"))
        return
    click.echo(printable(f"{out or store}: {_describe_size(joined)}"))


@command.command()
@click.argument("target", metavar="FILE|URL", type=StoreLocationType())
@store_option
def copy(target: StoreLocation, store: StoreLocation) -> None:
    """Copy the store, with its trend and its operators' measurements, to a file or a URL.

    A store that is there already is joined with it.

    \b
    Example:
      shardctl store copy s3://bucket/timings
      shardctl store copy --store s3://bucket/timings .shardctl/durations.json
    """
    require_store(store)
    source = open_store(store)
    destination = open_store(target)
    content, trend = source.read_with_trend()
    with destination.editing(_refuse_partial_copy) as edit:
        edit.apply(Join(content, trend))
    copy_measurements(source, destination)
    click.echo(printable(f"{target}: {_describe_size(edit.store)}"))


def _refuse_partial_copy(warning: str) -> None:
    """Turn a warning of the destination into an error, so that no incomplete copy passes."""
    message, _, hint = warning.partition("\nhint: ")
    raise ShardctlError(message, hint=f"{hint}; then copy again")


def _describe_size(store: StoreContents) -> str:
    return f"{show_count(len(store.tests()), 'test')} from {show_count(len(store.runs), 'run')}"


def _conflicted_file(store: StoreLocation) -> Path | None:
    """Return the store's path if it is a file with git's conflict markers in it."""
    if isinstance(store, Path) and exists(store) and has_conflict(read_utf8(store)):
        return store
    return None


def _read_resolved(store: StoreLocation) -> StoreContents:
    """Read the store. If it holds a git conflict, join the two sides."""
    conflicted = _conflicted_file(store)
    if conflicted is not None:
        return joining.read_joined(conflicted)
    return as_store(open_store(store).read(), store)


def _collect_tests(*pytest_args: str) -> CollectedSuite:
    """Ask pytest for today's tests, and warn of each file that it cannot collect."""
    from ...workers.pool.collect_only import collect_suite

    found = collect_suite(pytest_args)
    for error in found.errors:
        warn(f"{error.name} could not be collected, so its tests are unknown")
    return found
