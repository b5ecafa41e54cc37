"""``shardctl cache``: bytecode and compiled kernels, from one CI job to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import click

from ...durations.errors import ShardctlError
from ...durations.project import project_root
from ...durations.units import show_bytes, show_count
from ...workers.ci_cache.archive import CacheArchive, CacheSummary
from ...workers.ci_cache.conditions import read_conditions
from .. import options
from ..output.terminal import note, warn

_conditions_options = options.combined(
    click.option(
        "--bytecode-only",
        is_flag=True,
        help="Leave compiled kernels out. This suits a job that runs no tests, such as the one "
        "that plans.",
    ),
    click.argument("arguments", nargs=-1, metavar="[-- PYTEST_ARGS]", type=click.UNPROCESSED),
)


@click.group("cache", no_args_is_help=False)
def command() -> None:
    """Keep bytecode and compiled kernels between CI jobs.

    These commands pack Python's bytecode and torch.compile's caches into the archive
    .shardctl/cache/compiled.zip, which your CI system carries from job to job. The archive holds
    code that will be run, so never give the main branch an archive that a pull request has saved.

    \b
    Example:
      shardctl cache restore
      shardctl run --shard auto
      shardctl cache save --max-size 1GB
    """


@command.command("key")
@_conditions_options
def key(bytecode_only: bool, arguments: tuple[str, ...]) -> None:
    """Print a name to store the archive under.

    All jobs that can use the same archive get the same name. After --, give the pytest arguments
    that the tests will run with.

    \b
    Example:
      shardctl cache key -- -m "not gpu"
    """
    click.echo(read_conditions(project_root(), arguments, bytecode_only=bytecode_only).key)


@command.command("restore")
@_conditions_options
def restore(bytecode_only: bool, arguments: tuple[str, ...]) -> None:
    """Unpack the entries of the archive that are still valid.

    Run this command before the tests, even if there is no archive yet. After --, give the pytest
    arguments that the tests will run with.

    \b
    Example:
      shardctl cache restore -- -m "not gpu"
    """
    root = project_root()
    with _errors_as_warnings():
        conditions = read_conditions(root, arguments, bytecode_only=bytecode_only)
        summary = CacheArchive(root).restore(conditions)
        if summary.problem:
            warn(summary.problem)
        note(f"restored {_describe(summary)}; {summary.left_out:,} stale")


@command.command("save")
@click.option(
    "--max-size",
    type=options.Size(),
    default="500MB",
    show_default=True,
    help="Save at most this much, measured before compression. The entries that were used least "
    "recently are dropped first.",
)
def save(max_size: int) -> None:
    """Write the archive after the tests have run.

    The command prints "changed" if the archive is worth uploading, and "unchanged" if it is not.

    \b
    Example:
      shardctl cache save --max-size 1GB
    """
    changed = False
    with _errors_as_warnings():
        summary = CacheArchive(project_root()).save(max_size)
        changed = summary.changed
        note(f"saved {_describe(summary)}; {summary.left_out:,} over the limit")
    click.echo("changed" if changed else "unchanged")


@contextlib.contextmanager
def _errors_as_warnings() -> Iterator[None]:
    """Turn an error into a warning, because a CI job must not fail on account of its cache."""
    try:
        yield
    except ShardctlError as error:
        warn(f"the cache is not kept: {error.message}; {error.hint}")
    except OSError as error:
        warn(f"the cache is not kept: {error}")


def _describe(summary: CacheSummary) -> str:
    bytecode = show_count(summary.kept["bytecode"], "bytecode file")
    kernels = show_count(summary.kept["kernels"], "kernel")
    graphs = show_count(summary.kept["graphs"], "graph")
    return f"{bytecode}, {kernels} and {graphs} ({show_bytes(summary.size)})"
