"""The ``shardctl`` command. Each subcommand is a module of its own, imported when it is used."""

from __future__ import annotations

import gc
import importlib
import sys

import click

from ..durations.errors import ShardctlError
from ..durations.writing import is_disk_full
from .options.defaults import apply_settings
from .output.terminal import fail

_MODULES = {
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


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f".{_MODULES[cmd_name]}", __package__)
        command: click.Command = module.command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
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
    """Run a command, and turn its errors into messages and exit codes."""
    try:
        sys.exit(command.main(prog_name="shardctl", standalone_mode=False, obj=head_start))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        fail(error.format_message(), context and f"see `{context.command_path} --help`")
    except ShardctlError as error:
        fail(error.message, error.hint, error.exit_code)
    except OSError as error:
        if not is_disk_full(error):
            raise
        fail(f"the disk is full: {error}", "free some space, also in the temporary folder")
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    finally:
        gc.freeze()  # Or Python would search them all on its way out.
