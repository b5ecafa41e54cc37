"""The ``shardctl`` command. Each subcommand is a module of its own, imported when it is used."""

from __future__ import annotations

import gc
import importlib
import sys

import click

from ..durations.errors import ShardctlError
from ..durations.writing import is_disk_full
from .options.defaults import apply_settings, naming_bad_settings
from .output.terminal import fail

_COMMAND_MODULES = {
    "try": "adopting.try_",
    "init": "adopting.init",
    "plan": "planning.plan",
    "run": "running.run",
    "merge": "running.merge",
    "rerun": "reproducing.rerun",
    "bisect": "reproducing.bisect",
    "cache": "running.cache",
    "explain": "planning.explain",
    "worker": "fleet.worker",
    "status": "fleet.status",
    "cancel": "fleet.cancel",
    "import": "timings.import_",
    "export": "timings.export",
    "store": "timings.store",
    "slow": "timings.slow",
    "dashboard": "timings.dashboard",
    "ops": "operators.ops",
    "profile": "operators.profile",
}
"""The module that defines each subcommand, in the order of the help page."""


class _LazyCommands(click.Group):
    """A group that imports a subcommand only when it is needed, to keep the start short."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Before 8.2, click shows the help and exits with 0, which a script would take for a pass.
        if not args and not ctx.resilient_parsing:
            click.echo(ctx.get_help(), err=True)
            ctx.exit(2)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with naming_bad_settings(ctx):
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        module = importlib.import_module(f".{_COMMAND_MODULES[cmd_name]}", __package__)
        command: click.Command = module.command
        return command


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardctl")
@click.pass_context
def cli(context: click.Context) -> None:
    """Balance a pytest suite across shards, cores and GPUs, and prove that every test ran.

    \b
    Example:
      shardctl try                   see whether it is safe here, and what it gains
      shardctl plan --shards 4       see how the suite divides
      shardctl run --shard 1/4       in each CI job
      shardctl merge                 the verdict; timings go to the store
    """
    apply_settings(context)


def main(head_start: object = None, command: click.Command = cli) -> None:
    """Run a command, and turn its errors into messages and exit codes.

    `head_start` is the pytest process that `start` has launched early for ``shardctl run``, if any.
    """
    try:
        exit_code = command.main(prog_name="shardctl", standalone_mode=False, obj=head_start)
        sys.exit(exit_code)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)  # Only a usage error has a context.
        hint = f"see `{context.command_path} --help`" if context else None
        fail(error.format_message(), hint)
    except ShardctlError as error:
        fail(error.message, error.hint, error.exit_code)
    except OSError as error:
        if not is_disk_full(error):
            raise
        fail(f"the disk is full: {error}", "free some space, also in the temporary folder")
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)  # What a shell reports for a command that Ctrl-C has ended.
    finally:
        # Python would otherwise search all objects for garbage as it exits, which takes time.
        gc.freeze()
