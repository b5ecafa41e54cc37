"""Calling a command in the test's own process, which is much quicker than starting one."""

import inspect

from click.testing import CliRunner


def command_runner():
    """It keeps stdout and stderr apart. click does that by itself only from 8.2 on."""
    if "mix_stderr" in inspect.signature(CliRunner).parameters:
        return CliRunner(mix_stderr=False)
    return CliRunner()
