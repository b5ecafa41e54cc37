"""``shardctl explain``."""

from __future__ import annotations

import click

from ...durations.errors import ShardctlError
from ...durations.project import project_root
from ...durations.secrets import Secrets, is_secret_name
from ...durations.settings.lookup import CommandSettings
from ...durations.units import show_bytes, show_seconds
from ...workers.pool.collect_only import collect_suite
from ...workers.protocol import AppliedSetting
from .. import options
from ..output.terminal import print_json, printable, warn


@click.command("explain")
@options.format_option("text", "json")
@click.argument("arguments", nargs=-1, metavar="[TEST]... [-- PYTEST_ARGS]", type=click.UNPROCESSED)
def command(output: str, arguments: tuple[str, ...]) -> None:
    """Show which settings apply to a test, and why.

    For each setting, the command names the rule, marker or default that it comes from. TEST is a
    test id, a file or a folder, as for pytest. Arguments after -- go to pytest.

    \b
    Example:
      shardctl explain tests/test_io.py::test_read
      shardctl explain tests/distributed -- -m slow
    """
    defaults = _defaults_of_run()
    collected = collect_suite(arguments, explains=True)
    for warning in collected.warnings:
        warn(warning)
    for error in collected.errors:
        warn(f"{error.name} cannot be collected: {error.message}")
    if not collected.tests:
        raise ShardctlError("the arguments select no test", hint="check the paths, -k and -m")
    secrets = Secrets.of_process()
    settings_by_test = {}
    for test in collected.tests:
        settings = [_masked(setting, secrets) for setting in collected.applied.get(test, [])]
        overridden = {setting.key for setting in settings}
        settings += [default for default in defaults if default.key not in overridden]
        settings_by_test[test] = settings
    if output == "json":
        print_json({"tests": settings_by_test})
        return
    for test, settings in settings_by_test.items():
        _show_settings(test, settings)


def _show_settings(test: str, settings: list[AppliedSetting]) -> None:
    click.echo(printable(test))
    if not settings:
        click.echo("  nothing is set")
        return
    assignments = [f"{setting.key} = {_value_text(setting)}" for setting in settings]
    width = max(map(len, assignments))
    for assignment, setting in zip(assignments, settings, strict=True):
        click.echo(printable(f"  {assignment:{width}}  from {setting.origin}"))


def _defaults_of_run() -> list[AppliedSetting]:
    """Return the settings of ``shardctl run`` that apply where no rule or marker overrides them."""
    settings = CommandSettings(project_root(), "run")
    values = {
        "timeout": settings.seconds("timeout"),
        "retries": settings.count("retries"),
        "isolate": settings.text("isolate"),
    }
    defaults = []
    for key, value in values.items():
        setting = settings.find(key)
        if setting:
            defaults.append(AppliedSetting(key, value, setting.origin))
    return defaults


def _masked(applied: AppliedSetting, secrets: Secrets) -> AppliedSetting:
    """Hide the secrets in the value of an environment variable."""
    if not applied.key.startswith("env."):
        return applied
    is_secret = is_secret_name(applied.key.removeprefix("env."))
    value = "***" if is_secret else secrets.in_text(applied.value)
    return AppliedSetting(applied.key, value, applied.origin)


def _value_text(applied: AppliedSetting) -> str:
    key, value = applied.key, applied.value
    if key == "timeout" and not value:
        return "none"
    if key in ("timeout", "seconds"):
        return show_seconds(value)
    if key in ("memory", "gpu_memory"):
        return show_bytes(value)
    if key == "lock":
        return ", ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
