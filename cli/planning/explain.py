"""``shardctl explain``."""

from __future__ import annotations

import click

from ...durations.errors import ShardctlError
from ...durations.secrets import Secrets, is_secret_name
from ...durations.settings.lookup import CommandSettings
from ...durations.store.store_file import project_root
from ...durations.units import show_bytes, show_seconds
from ...workers.pool.survey import survey
from ...workers.protocol import Applied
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
    found = survey(arguments, explains=True)
    for warning in found.warnings:
        warn(warning)
    for error in found.errors:
        warn(f"{error.name} cannot be collected: {error.message}")
    if not found.tests:
        raise ShardctlError("the arguments select no test", hint="check the paths, -k and -m")
    secrets, tests = Secrets.of_process(), {}
    for test in found.tests:
        own = [_masked(each, secrets) for each in found.applied.get(test, [])]
        keys = {each.key for each in own}
        tests[test] = own + [each for each in defaults if each.key not in keys]
    if output == "json":
        print_json({"tests": tests})
        return
    for test, settings in tests.items():
        click.echo(printable(test))
        lines = [(f"{each.key} = {_shown(each)}", each.origin) for each in settings]
        width = max((len(setting) for setting, _ in lines), default=0)
        for setting, origin in lines:
            click.echo(printable(f"  {setting:{width}}  from {origin}"))
        if not lines:
            click.echo("  nothing is set")


def _defaults_of_run() -> list[Applied]:
    settings = CommandSettings(project_root(), "run")
    values = {
        "timeout": settings.seconds("timeout"),
        "retries": settings.count("retries"),
        "isolate": settings.text("isolate"),
    }
    found = ((key, value, settings.find(key)) for key, value in values.items())
    return [Applied(key, value, setting.origin) for key, value, setting in found if setting]


def _masked(applied: Applied, secrets: Secrets) -> Applied:
    if not applied.key.startswith("env."):
        return applied
    is_secret = is_secret_name(applied.key.removeprefix("env."))
    value = "***" if is_secret else secrets.in_text(applied.value)
    return Applied(applied.key, value, applied.origin)


def _shown(applied: Applied) -> str:
    key, value = applied.key, applied.value
    if key in ("timeout", "seconds"):
        return show_seconds(value) if value or key == "seconds" else "none"
    if key in ("memory", "gpu_memory"):
        return show_bytes(value)
    if key == "lock":
        return ", ".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
