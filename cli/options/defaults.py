"""Giving a command's options the project's defaults."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from ...durations.settings.lookup import CommandSettings, Setting, bad_setting
from ...durations.store.store_file import project_root
from ...scheduler.rules import load_rules


def apply_settings(context: click.Context) -> None:
    """Give the subcommand's options their ``SHARDCTL_*`` variables and ``[tool.shardctl]``."""
    group, name = context.command, context.invoked_subcommand or ""
    assert isinstance(group, click.Group)
    command = group.get_command(context, name)
    settings = CommandSettings(project_root(), name)
    load_rules(project_root())  # Only pytest applies them, and a mistake should not wait for that.
    used: dict[str, Setting] = {}
    defaults = _defaults(command, settings, used)
    if name == "store" and defaults.get("collect") in ("own", "all"):
        del defaults["collect"]  # It is meant for `run`, whose option has only the name in common.
    context.default_map = {name: defaults}
    context.with_resource(_blaming(used))


def _defaults(
    command: click.Command | None, settings: CommandSettings, used: dict[str, Setting]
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
