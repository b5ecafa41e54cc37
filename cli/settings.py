"""Giving a command's options the project's defaults, and checking the names of those."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from ..durations.errors import ShardctlError, quote
from ..durations.settings import Setting, Settings, bad_setting
from ..durations.storage import project_root


def apply_settings(context: click.Context) -> None:
    """Give the subcommand's options their ``SHARDCTL_*`` variables and ``[tool.shardctl]``."""
    group, name = context.command, context.invoked_subcommand or ""
    assert isinstance(group, click.Group)
    command = group.get_command(context, name)
    settings = Settings(project_root(), name)
    keys, names = _keys(command), group.list_commands(context)
    _check_names(settings.tables, names, settings.path, "table")
    _check_names(settings.own, keys, settings.path)
    if settings.shared.keys() - keys:
        known = {key for other in names for key in _keys(group.get_command(context, other))}
        _check_names(settings.shared, known, settings.path)
    used: dict[str, Setting] = {}
    defaults = _defaults(command, settings, used)
    if name == "store" and defaults.get("collect") in ("own", "all"):
        del defaults["collect"]  # It is meant for `run`, whose option has only the name in common.
    context.default_map = {name: defaults}
    context.with_resource(_blaming(used))


def _defaults(
    command: click.Command | None, settings: Settings, used: dict[str, Setting]
) -> dict[str, Any]:
    """Click's default map. Each subcommand has its own, so no setting fills in an argument."""
    defaults: dict[str, Any] = {
        name: _defaults(each, settings, used) for name, each in _subcommands(command).items()
    }
    for key, option in _options(command).items():
        is_path = isinstance(option.type, click.Path)
        if setting := settings.find(key, is_path=is_path, multiple=option.multiple):
            defaults[option.name], used[option.name] = setting.value, setting
    return defaults


@contextlib.contextmanager
def _blaming(used: dict[str, Setting]) -> Iterator[None]:
    """Click reports a bad default as a bad flag, which the user has not typed."""
    try:
        yield
    except click.BadParameter as error:
        name = error.param.name if error.param else ""
        source = error.ctx and error.ctx.get_parameter_source(name)
        if name not in used or source != click.core.ParameterSource.DEFAULT_MAP:
            raise
        raise bad_setting(used[name], error.message) from error


def _subcommands(command: click.Command | None) -> dict[str, click.Command]:
    return dict(command.commands) if isinstance(command, click.Group) else {}


def _options(command: click.Command | None) -> dict[str, click.Option]:
    options = [p for p in command.params if isinstance(p, click.Option)] if command else []
    by_key = {max(option.opts, key=len).lstrip("-"): option for option in options}
    if command and command.name == "join":
        del by_key["out"]  # One that is meant for a plan or a page would be overwritten.
    return by_key


def _keys(command: click.Command | None) -> set[str]:
    return {key for each in (command, *_subcommands(command).values()) for key in _options(each)}


def _check_names(
    given: Iterable[str], known: Iterable[str], path: Path, kind: str = "setting"
) -> None:
    for key in sorted(set(given) - set(known)):
        close = difflib.get_close_matches(key, list(known), n=1)
        raise ShardctlError(
            f"{path}: [tool.shardctl] has no {kind} {quote(key)}",
            hint=f"did you mean {close[0]}?"
            if close
            else "settings are named like the flags, and tables like the commands",
        )
