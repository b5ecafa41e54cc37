"""``shardctl profile``: where one test's time goes, by kernel."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path

import click

from ...dashboard.rankings import rank_tests
from ...durations.errors import ShardctlError, quote
from ...durations.files import as_unicode, read_bytes
from ...durations.formats import InputFile
from ...durations.ids import file_of
from ...durations.operators.nsys import read_nsys
from ...durations.operators.records import ProfileHistory
from ...durations.operators.storage import add_profile
from ...durations.store.location import StoreLocation
from ...durations.store.matching import find_test
from ...scheduler.results.verdict import ExitCode
from ...workers.bundled import arguments_for, is_bundled
from .. import options
from ..options.command_line import split_at_double_dash
from ..output.tables import FORMATS
from ..output.terminal import note, warn
from ..timings.sources import read_source
from .profile_tables import show_profiles


class _ProfileCommand(click.Command):
    """Click drops the ``--``, and would take the first of pytest's arguments for TEST."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own_arguments, pytest_arguments = split_at_double_dash(args)
        rest = super().parse_args(ctx, own_arguments)
        ctx.params["arguments"] += pytest_arguments
        return rest


@click.command(cls=_ProfileCommand)
@click.argument("test", required=False)
@click.option(
    "--slowest",
    type=click.IntRange(1),
    metavar="N",
    help="Profile the N slowest tests in the store, instead of TEST.",
)
@click.option(
    "--from",
    "report",
    type=options.EXISTING_FILE,
    help="Read this kernel summary from Nsight Systems instead of running a test.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Show only the first N rows for each test.  [default: all]",
)
@click.option(
    "--timeout",
    type=options.Duration(),
    help="Give up on a test that takes longer than this, such as 10m.",
)
@options.format_option(*FORMATS, "text")
@options.profile_option
@options.store_option
@options.pytest_arguments
def command(
    test: str | None,
    slowest: int | None,
    report: Path | None,
    top: int | None,
    timeout: float | None,
    output: str,
    profile: str | None,
    store: StoreLocation,
    kernels: bool,
    op_traces: tuple[Path, ...],
    arguments: tuple[str, ...],
) -> int:
    """Run a test under torch's profiler, and list its kernels.

    TEST is a test id, or a part of an id that only one test has. Arguments after -- go to pytest.
    If the test runs no CUDA kernel, the rows are ATen operators. The result is saved for the
    dashboard, but the test's duration is not added to the store.

    \b
    Example:
      shardctl profile tests/test_model.py::test_attention
      shardctl profile --slowest 3 --kernels --top 10
      shardctl profile test_attention --from kernel-summary.csv
    """
    if slowest and (test or report):
        raise click.UsageError("--slowest chooses the tests and runs them: give no TEST or --from")
    if test:
        test = as_unicode(test)
    if report is not None:
        show_profiles([_import_nsys_report(report, test, store)], output, top)
        return ExitCode.PASSED
    if not (test or slowest):
        raise click.UsageError("give a TEST, --slowest N or --from FILE")
    if test and not (arguments or kernels or op_traces) and os.path.isfile(file_of(test)):
        arguments = (file_of(test),)  # The file may be outside the project's testpaths.
    for_pytest = arguments_for(arguments, kernels=kernels, op_traces=op_traces)
    if test:
        tests = [test]
    else:
        tests = _slowest_first(store, profile, bundled=kernels or bool(op_traces))[:slowest]
    profiles, failed = _profile_tests(tests, for_pytest, timeout or None, store)
    if profiles:
        show_profiles(profiles, output, top, several=slowest is not None)
    elif not failed:
        raise ShardctlError("no test ran, so there is no profile", hint="choose another test")
    return ExitCode.FAILED if failed else ExitCode.PASSED


def _import_nsys_report(report: Path, test: str | None, store: StoreLocation) -> ProfileHistory:
    """Read a kernel summary of Nsight Systems. If a `test` is named, save it as that test's."""
    kernel_profile = read_nsys(InputFile(report, read_bytes(report), warn))
    if not test:
        return ProfileHistory("", [kernel_profile])
    content, _ = read_source(store, durations=None, select=None, profile=None)
    full_id = find_test(test, content.tests())
    if full_id is None:
        warn(f"the store has no test {quote(test)}; the profile is kept under that name")
    kernel_profile.time = time.time()
    return add_profile(store, full_id or test, kernel_profile)


def _slowest_first(store: StoreLocation, profile: str | None, *, bundled: bool) -> list[str]:
    """Return the store's tests, the slowest first.

    A store may hold both the project's suite and the bundled one. Only the suite that will run
    counts then. A bare name, without a file, may belong to either.
    """
    content, _ = read_source(store, durations=None, select=None, profile=profile)
    ranked = rank_tests(content.profile(profile or content.default_profile))
    if not ranked:
        raise ShardctlError(
            "there are no timings to tell the slowest tests by",
            hint="`shardctl run` or `shardctl import FILE` records some",
        )
    tests = [row.test for row in ranked]
    in_suite = [test for test in tests if "::" not in test or is_bundled(test) == bundled]
    return in_suite or tests


def _profile_tests(
    tests: list[str], arguments: Sequence[str], timeout: float | None, store: StoreLocation
) -> tuple[list[ProfileHistory], bool]:
    """Run each test under the profiler. Return the profiles, and whether any test failed."""
    from ...workers.profiling.running import profile_test, require_torch

    require_torch()
    profiles = []
    failed = False
    for test in tests:
        note(f"profiling {test}")
        try:
            profiling = profile_test(test, arguments, timeout)
        except ShardctlError as error:
            if len(tests) == 1:
                raise
            warn(str(error))
            continue
        result = profiling.result
        if result.failed:
            failed = True
            warn(f"{result.test} {result.outcome}, so its profile is not kept\n{result.detail}")
            if profiling.profile:
                profiles.append(ProfileHistory(result.test, [profiling.profile]))
        elif profiling.profile is None or result.outcome == "skipped":
            warn(f"{result.test} was skipped: {result.message}")
        else:
            profiles.append(add_profile(store, result.test, profiling.profile))
    return profiles, failed
