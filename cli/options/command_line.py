"""What the command line says beyond the options' values, such as which flags were typed."""

from __future__ import annotations

import sys
from pathlib import Path

import click
from click.core import ParameterSource


def is_typed(name: str) -> bool:
    """Return whether the current command got the parameter `name` on the command line."""
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def refuse_flags(reason: str, *names: str) -> None:
    """Raise a usage error if the user has typed one of these options.

    An option that comes from a setting is no error, because the setting also serves other runs.
    """
    for option in click.get_current_context().command.params:
        if option.name in names and is_typed(option.name):
            raise click.UsageError(f"{long_flag(option)} {reason}")


def long_flag(option: click.Parameter) -> str:
    """Return ``--jobs`` for an option that is spelled ``-j`` and ``--jobs``."""
    return max(option.opts, key=len)


def split_at_double_dash(arguments: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Return the command's own arguments, and those after ``--``, which are for pytest."""
    if "--" not in arguments:
        return arguments, ()
    position = arguments.index("--")
    return arguments[:position], tuple(arguments[position + 1 :])


def was_started_as_module() -> bool:
    """Return whether ``python -m`` started shardctl, which puts the current folder on the path."""
    return Path(sys.argv[0]).name == "__main__.py"
