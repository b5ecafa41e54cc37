"""What ``rerun`` and ``bisect`` share: a run's logs, and pytest's arguments from them."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import click

from ...durations.errors import ShardctlError
from ...durations.files import exists
from ...durations.project import project_root
from ...durations.store.location import StoreLocation
from ...scheduler.results.events import Started
from ...scheduler.results.merging import judge_logs
from ...scheduler.results.runlog import Log, runs_folder
from ...scheduler.results.runs import Attempt, find_logs
from ...scheduler.results.verdict import Verdict
from ...workers.arguments import Argument
from ...workers.reproducing.downloads import find_downloads
from ...workers.reproducing.masked import first_masked, with_secrets, without_given_again
from ...workers.reproducing.origin import (
    OriginalCommand,
    differences,
    original_command,
    seed_arguments,
)
from ...workers.reproducing.vetting import Checkout, VettedArguments, vet_arguments, words_of
from ...workers.runs.ci import find_pipeline
from ...workers.runs.workspace import Workspace
from .. import options
from ..options.command_line import split_at_double_dash
from ..output.terminal import note, printable, warn


class WithPytestArguments(click.Command):
    """A command that gets the words after ``--`` as `arguments`.

    Click allows only one list of arguments, and that one holds the logs.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own_arguments, pytest_arguments = split_at_double_dash(args)
        rest = super().parse_args(ctx, own_arguments)
        ctx.params["arguments"] = pytest_arguments
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PYTEST_ARGS]"]


log_options = options.combined(
    click.argument("paths", nargs=-1, metavar="[LOGS]...", type=click.Path(path_type=Path)),
    click.option(
        "--run-id", metavar="ID", help="Read the logs of this run.  [default: the latest run]"
    ),
    options.suite_option,
    options.logs_option,
    options.store_option,
    click.option(
        "--logged-arguments",
        type=click.Choice(["ask", "trust", "ignore"]),
        default="ask",
        show_default=True,
        help="Choose how to treat the pytest arguments in the logs: ask before using those that "
        "could load code or write files, trust them all, or ignore them all.",
    ),
)


@dataclass(frozen=True, kw_only=True)
class LoggedRun:
    """The run that the `log_options` name. Its logs may come from a stranger."""

    paths: tuple[Path, ...]
    run_id: str | None
    suite: str | None
    logs: Path | None
    store: StoreLocation
    logged_arguments: str
    arguments: tuple[str, ...]
    """The pytest arguments that the user gave after ``--``."""

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(project_root(), [*self._named_folders, *self.downloads])

    @cached_property
    def downloads(self) -> list[Path]:
        """The folders that the logs came in. pytest must load nothing from them."""
        if self.paths:
            sources = self.paths
        elif self.logs:
            sources = (self.logs,)
        else:
            return []
        logs = find_logs(path for path in sources if exists(path))
        return find_downloads(project_root(), self._named_folders, logs)

    @property
    def _named_folders(self) -> list[Path]:
        folders = [path if path.is_dir() else path.parent for path in self.paths]
        if self.logs is not None:
            folders.append(self.logs)
        return [folder.absolute() for folder in folders]

    def judge(self) -> list[Verdict]:
        """Return the verdict of each suite and lane of the run."""
        pipeline = None if self.paths else find_pipeline()
        verdicts = judge_logs(
            self.paths,
            runs_folder(self.checkout.root, self.logs),
            run_id=self.run_id,
            expected_id=pipeline.run_id if pipeline else None,
            suite=self.suite,
        )
        for verdict in verdicts:
            for log in verdict.run.logs:
                if log.damage:
                    warn(f"{log.path}: {log.damage}, so what follows it is unknown")
        return verdicts

    def warn_of_differences(self, starts: Iterable[Started]) -> None:
        """Warn once of each way in which this checkout or this Python differs from the run's."""
        here = Workspace(self.checkout.root, self.logs, [self.store]).look()
        found: list[str] = []
        for started in starts:
            found += differences(started, here)
        for difference in dict.fromkeys(found):
            warn(difference)

    def read_origin(
        self, attempt: Attempt, log: Log, *, keeps_coverage: bool = False
    ) -> LoggedStart:
        """Read how the attempt started pytest, with the random seeds of the process in `log`."""
        origin = original_command(attempt, self.checkout)
        logged = without_given_again(origin.arguments, self.arguments)
        seeds = seed_arguments(log.started.seeds, self.arguments, log.path)
        logged += [seed for seed in seeds if seed not in logged]
        if self.logged_arguments == "ignore":
            logged = []
        vetted = vet_arguments(logged, self.checkout, origin.folder, keeps_coverage=keeps_coverage)
        return LoggedStart(replace(origin, arguments=tuple(words_of(vetted.kept))), vetted)

    def allow(self, start: LoggedStart) -> OriginalCommand:
        """Show the log's arguments, and ask the user for trust and for secrets where needed.

        Return the command to run, with the user's own arguments last.
        """
        origin, vetted = start.origin, start.vetted
        note(f"pytest's arguments from the log: {_shown(vetted.kept) or 'none'}")
        if vetted.left_out:
            note(f"left out, since they were for that run alone: {_shown(vetted.left_out)}")
        for folder in self.downloads:
            if folder.is_relative_to(self.checkout.root):
                note(f"pytest loads nothing from {folder}, since it holds the logs")
        if origin.folder != Path.cwd():
            note(f"starting in {origin.folder}, as the run did")
        if origin.hash_seed is None:
            note("the run had a random hash seed, which the log does not hold")
        if vetted.doubtful and self.logged_arguments != "trust":
            _ask_for_trust(vetted.doubtful)
        masked = first_masked(origin.arguments)
        if masked and not _has_terminal():
            raise ShardctlError(
                f"the log does not hold the secret in pytest's argument {_shown([masked])}",
                hint="give that argument again after --, or run the command at a terminal",
            )
        arguments = with_secrets(origin.arguments, _ask_for_secret)
        return replace(origin, arguments=(*arguments, *self.arguments))


@dataclass(frozen=True)
class LoggedStart:
    """A command from a log. It must not be run before `LoggedRun.allow` has accepted it."""

    origin: OriginalCommand
    vetted: VettedArguments


def _shown(arguments: Sequence[Argument]) -> str:
    """Join the arguments on one line, so that none can pose as a message or hide another."""
    return shlex.join(words_of(arguments)).replace("\n", "\\n")


def _has_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def _ask_for_trust(doubtful: Sequence[Argument]) -> None:
    message = f"these arguments from the log may load code or write files: {_shown(doubtful)}"
    hint = (
        "if you trust whoever made the log, give --logged-arguments trust; "
        "or give --logged-arguments ignore, and your own after --"
    )
    if not _has_terminal():
        raise ShardctlError(message, hint=hint)
    warn(message)
    if not click.confirm("Use them?", default=False, err=True):
        raise ShardctlError("nothing was run", hint=hint)


def _ask_for_secret(argument: Argument) -> str:
    question = printable(f"The secret in {_shown([argument])}")
    return str(click.prompt(question, hide_input=True, err=True))
