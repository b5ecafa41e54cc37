"""Giving a command's options the project's defaults."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from ...durations.project import project_root
from ...durations.settings.lookup import CommandSettings, Setting, bad_setting
from ...scheduler.rules import load_rules
from .command_line import long_flag

_USED_SETTINGS = "shardctl.used_settings"
"""The key in click's ``meta`` of the settings that have become defaults, by option."""


def apply_settings(context: click.Context) -> None:
    """Set the subcommand's defaults from ``SHARDCTL_*`` variables and ``[tool.shardctl]``."""
    group = context.command
    assert isinstance(group, click.Group)
    name = context.invoked_subcommand or ""
    command = group.get_command(context, name)
    settings = CommandSettings(project_root(), name)
    # Only pytest applies the rules. Load them here too, so that a mistake in them shows at once.
    load_rules(project_root())
    used: dict[str, Setting] = {}
    defaults = _default_map(command, settings, used) if command else {}
    if name == "store" and defaults.get("collect") in ("own", "all"):
        # This value is meant for `run --collect`. `store --collect` only shares its name.
        del defaults["collect"]
    context.default_map = {name: defaults}
    context.meta[_USED_SETTINGS] = used


def _default_map(
    command: click.Command, settings: CommandSettings, used: dict[str, Setting]
) -> dict[str, Any]:
    """Build click's default map for a command, and add each setting in it to `used`.

    Each subcommand gets a map of its own. With a shared map, a setting could fill in another
    subcommand's argument of the same name.
    """
    defaults: dict[str, Any] = {}
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            defaults[name] = _default_map(subcommand, settings, used)
    for key, option in _options_by_setting(command).items():
        is_path = isinstance(option.type, click.Path)
        setting = settings.find(key, is_path=is_path, multiple=option.multiple)
        if setting:
            defaults[option.name] = setting.value
            used[option.name] = setting
    return defaults


@contextlib.contextmanager
def naming_bad_settings(group_context: click.Context) -> Iterator[None]:
    """Name the setting that a bad default came from. Click would name a flag that nobody typed."""
    try:
        yield
    except click.BadParameter as error:
        used = group_context.meta.get(_USED_SETTINGS, {})
        option, context = error.param, error.ctx
        if option is None or context is None or option.name not in used:
            raise
        setting = used[option.name]
        # The bad value may also be a flag's. Older releases of click do not say which it was.
        try:
            option.process_value(context, setting.value)
        except click.BadParameter as error_of_setting:
            if error_of_setting.message == error.message:
                raise bad_setting(setting, error.message) from error
        raise


def _options_by_setting(command: click.Command) -> dict[str, click.Option]:
    """Return the options that a setting may set, each under that setting's name."""
    options = {}
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            options[long_flag(parameter).lstrip("-")] = parameter
    if command.name == "join":
        # An `out` setting is meant for a plan or a page, which `store join` would overwrite.
        del options["out"]
    return options
