"""Where the project is, and the defaults it sets: a flag beats a variable, which beats the file."""

from __future__ import annotations

import contextlib
import difflib
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..durations.errors import ShardctlError, quote
from ..durations.files import exists, read_text
from ..durations.storage import project_root

_MOST_KEY_PARTS = 1000


def apply_settings(context: click.Context) -> None:
    """Give the subcommand's options their ``SHARDCTL_*`` variables and ``[tool.shardctl]``."""
    group, name = context.command, context.invoked_subcommand or ""
    assert isinstance(group, click.Group)
    command = group.get_command(context, name)
    path = project_root() / "pyproject.toml"
    table = _read_table(path)
    own = table.pop(name) if isinstance(table.get(name), dict) else {}
    shared = {key: value for key, value in table.items() if not isinstance(value, dict)}
    options = _options(command)
    _check_names(table.keys() - shared.keys(), group.list_commands(context), path, "table")
    _check_names(own.keys(), options.keys(), path)
    if shared.keys() - options.keys():
        commands = (group.get_command(context, other) for other in group.list_commands(context))
        _check_names(shared.keys(), {key for each in commands for key in _options(each)}, path)
    defaults, origins = {}, {}
    for key, option in options.items():
        variable = f"SHARDCTL_{key.upper().replace('-', '_')}"
        if value := os.environ.get(variable):
            defaults[option.name] = value.split(os.pathsep) if option.multiple else value
            origins[option.name] = variable
        elif key in own or key in shared:
            defaults[option.name] = _as_typed(own.get(key, shared.get(key)), option, path)
            origins[option.name] = f"{path}: [tool.shardctl] {key}"
    if name == "store" and defaults.get("collect") in ("own", "all"):
        del defaults["collect"]  # It is meant for `run`, whose option has only the name in common.
    context.default_map = {name: defaults}
    context.with_resource(_blaming(origins))


@contextlib.contextmanager
def _blaming(origins: dict[str, str]) -> Iterator[None]:
    """Click reports a bad default as a bad flag, which the user has not typed."""
    try:
        yield
    except click.BadParameter as error:
        name = error.param.name if error.param else ""
        source = error.ctx and error.ctx.get_parameter_source(name)
        if name not in origins or source != click.core.ParameterSource.DEFAULT_MAP:
            raise
        raise ShardctlError(
            f"{origins[name]}: {error.message[:300]}",
            hint="correct it, or overrule it with the flag",
        ) from error


def _options(command: click.Command | None) -> dict[str, click.Option]:
    options = [p for p in command.params if isinstance(p, click.Option)] if command else []
    return {max(option.opts, key=len).lstrip("-"): option for option in options}


def _as_typed(value: object, option: click.Option, source: Path) -> str | list[str]:
    """A TOML value as it would be typed, to pass the same checks. Paths start at the file."""
    values = [str(each) for each in value] if isinstance(value, list) else [str(value)]
    if any("\0" in each for each in values):
        raise ShardctlError(
            f"{source}: [tool.shardctl] has a NUL character in {quote(value)}", hint="remove it"
        )
    if isinstance(option.type, click.Path):
        values = [str(source.parent / each) for each in values]
    return values if option.multiple else ",".join(values)


def _read_table(path: Path) -> dict[str, Any]:
    text = read_text(path) if exists(path) else ""
    if "shardctl" not in text:
        return {}
    # tomllib needs memory by the square of a dotted key's length.
    if any(line.partition("=")[0].count(".") > _MOST_KEY_PARTS for line in text.split("\n")):
        raise ShardctlError(f"{path}: has a key of over {_MOST_KEY_PARTS} parts", hint="correct it")
    try:
        table = tomllib.loads(text).get("tool", {}).get("shardctl", {})
        return {
            key.replace("_", "-"): (
                {k.replace("_", "-"): v for k, v in value.items()}
                if isinstance(value, dict)
                else value
            )
            for key, value in table.items()
        }
    except (ValueError, RecursionError) as error:
        raise ShardctlError(f"{path}: invalid TOML: {error}", hint="correct it") from error
    except AttributeError as error:
        raise ShardctlError(
            f"{path}: tool.shardctl is not a table", hint="put the settings under [tool.shardctl]"
        ) from error


def _check_names(given: Any, known: Any, path: Path, kind: str = "setting") -> None:
    for key in sorted(set(given) - set(known)):
        close = difflib.get_close_matches(key, list(known), n=1)
        raise ShardctlError(
            f"{path}: [tool.shardctl] has no {kind} {quote(key)}",
            hint=f"did you mean {close[0]}?"
            if close
            else "settings are named like the flags, and tables like the commands",
        )
