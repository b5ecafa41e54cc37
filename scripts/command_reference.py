"""Print docs/reference/commands.md, from the click commands and the pytest plugin.

The page is built from what the code declares, and not from ``--help``, whose layout depends on the
terminal's width and on the version of click.
"""

from __future__ import annotations

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import Mock

import click

from shardctl.cli.main import cli
from shardctl.durations.settings.keys import KEYS_BY_COMMAND
from shardctl.workers import plugin

INTRODUCTION = """\
<!-- Made by scripts/write-command-reference. Edit the help texts in the code, and run it again. -->

# Commands

This page lists every command and option of `shardctl`, and the options of
[its pytest plugin](#the-pytest-plugin). `shardctl COMMAND --help` prints the same text, and
`shardctl --version` prints the version.

The *Setting* column gives the key in `pyproject.toml` and the environment variable that set an
option's default. [Settings](settings.md#defaults) explains which of them wins, and how to write a
duration. [The verdict](verdict.md#exit-codes) lists the exit codes."""

PLUGIN_INTRODUCTION = """\
## The pytest plugin

Installing shardctl adds these options to pytest. The plugin does nothing unless you pass
`--shardctl` or `--shardctl-shard`. It then takes its defaults from
[the settings of `shardctl run`](settings.md#who-reads-the-settings)."""

MARKER_INTRODUCTION = """\
### The marker

`@pytest.mark.shardctl(...)` takes the keyword arguments below.
[The guide to rules](../guides/rules.md) explains each one."""

# In a docstring, this line tells click to keep the line breaks of the paragraph that follows.
VERBATIM_MARK = "\b\n"

# A default that is computed when the command runs is described at the end of the help text.
DESCRIBED_DEFAULT = re.compile(r"\s*\[default: (.*)\]$", re.DOTALL)

CODE_SPAN = re.compile(r"(`[^`]*`)")
FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]*|-[a-zA-Z]|--)(?![\w-])")
MARKDOWN_SYNTAX = re.compile(r"[\\*_<\[\]]")


@dataclass(frozen=True)
class NamedCommand:
    names: tuple[str, ...]
    """The words after ``shardctl``, such as ``("store", "prune")``."""
    command: click.Command

    @property
    def title(self) -> str:
        return " ".join(["shardctl", *self.names])


def page() -> str:
    commands = list(commands_under(cli, ()))
    blocks = [INTRODUCTION, overview(commands)]
    for named in commands:
        blocks += command_section(named)
    blocks += plugin_section()
    return "\n\n".join(blocks) + "\n"


def commands_under(group: click.Group, names: tuple[str, ...]) -> Iterator[NamedCommand]:
    """Yield each command in the order of ``--help``, followed by its subcommands."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if command is None or command.hidden:
            continue
        yield NamedCommand((*names, name), command)
        if isinstance(command, click.Group):
            yield from commands_under(command, (*names, name))


def overview(commands: list[NamedCommand]) -> str:
    rows = []
    for named in commands:
        anchor = named.title.replace(" ", "-")
        link = f"[`{' '.join(named.names)}`](#{anchor})"
        summary = help_paragraphs(named.command)[0]
        rows.append([link, as_markdown(summary)])
    return table(["Command", "Purpose"], rows)


def command_section(named: NamedCommand) -> list[str]:
    heading_marks = "#" * (len(named.names) + 1)
    blocks = [f"{heading_marks} {named.title}", usage(named)]
    for paragraph in help_paragraphs(named.command):
        if paragraph.startswith(VERBATIM_MARK):
            blocks.append(verbatim_block(paragraph.removeprefix(VERBATIM_MARK)))
        else:
            blocks.append(as_markdown(paragraph))

    rows = []
    for parameter in named.command.params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            rows.append(option_row(parameter, named))
    if rows:
        blocks.append(table(["Option", "Effect", "Default", "Setting"], rows))
    return blocks


def usage(named: NamedCommand) -> str:
    pieces = named.command.collect_usage_pieces(click.Context(named.command))
    return f"Usage: `{' '.join([named.title, *pieces])}`"


def help_paragraphs(command: click.Command) -> list[str]:
    # Python 3.13 removes a docstring's indentation, and older versions keep it.
    return inspect.cleandoc(command.help or "").split("\n\n")


def verbatim_block(paragraph: str) -> str:
    first_line, _, rest = paragraph.partition("\n")
    if not first_line.startswith("Example"):
        return f"```text\n{paragraph}\n```"
    # Some examples have a remark in a second column. As a comment, it can be pasted into a shell.
    examples = re.sub(r"(?<=\S)( {2,})(?=[^\s#])", r"\1# ", textwrap.dedent(rest))
    return f"```sh\n{examples}\n```"


def option_row(option: click.Option, named: NamedCommand) -> list[str]:
    help_text = option.help or ""
    effect = DESCRIBED_DEFAULT.sub("", help_text)
    effect = f"{as_markdown(effect)} {allowed_range(option)}".strip()
    return [spelling(option), effect, default_of(option), setting_of(option, named)]


def spelling(option: click.Option) -> str:
    flags = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return f"`{flags}`"
    if isinstance(option.type, click.Choice):
        value = "|".join(option.type.choices)
    else:
        value = option.metavar or option.type.name.upper()
    return f"`{flags} {value}`"


def allowed_range(option: click.Option) -> str:
    limits = option.type
    if not isinstance(limits, click.IntRange) or limits.min is None:
        return ""
    if limits.max is None:
        return f"The least value is {limits.min:,}."
    return f"The range is {limits.min:,} to {limits.max:,}."


def default_of(option: click.Option) -> str:
    if described := DESCRIBED_DEFAULT.search(option.help or ""):
        return as_markdown(described[1])
    if option.required:
        return "none: the option is required"
    if option.secondary_opts:
        flags = option.opts if option.default is True else option.secondary_opts
        return f"`{flags[0]}`"
    # For an option without a default, click has None or a private marker, depending on its version.
    if option.is_flag or not isinstance(option.default, str | int | float):
        return ""
    return f"`{option.default}`"


def setting_of(option: click.Option, named: NamedCommand) -> str:
    key = max(option.opts, key=len).lstrip("-")
    # Subcommands share the table of their top-level command.
    if key not in KEYS_BY_COMMAND.get(named.names[0], ()):
        return "none"
    variable = "SHARDCTL_" + key.upper().replace("-", "_")
    return f"`{key}`, `{variable}`"


def plugin_section() -> list[str]:
    # pytest has no public way to list what one plugin declares, so mocks record the hooks' calls.
    parser = Mock()
    plugin.pytest_addoption(parser)
    option_rows = []
    for call in parser.getgroup.return_value.addoption.call_args_list:
        option_rows.append(plugin_option_row(*call.args, **call.kwargs))
    ini_rows = []
    for call in parser.addini.call_args_list:
        ini_rows.append(ini_key_row(*call.args, **call.kwargs))

    config = Mock()
    config.option.shardctl = False
    config.option.shardctl_shard = None
    plugin.pytest_configure(config)
    _, marker_line = config.addinivalue_line.call_args.args
    marker_signature, _, _ = marker_line.partition(":")

    return [
        PLUGIN_INTRODUCTION,
        table(["Option", "Effect"], option_rows),
        "### Keys in pytest's configuration",
        "These keys go in `pytest.ini`, or in pytest's own table in `pyproject.toml`.",
        table(["Key", "Effect", "Default"], ini_rows),
        MARKER_INTRODUCTION,
        f"```python\n@pytest.mark.{marker_signature}\n```",
    ]


def plugin_option_row(flag: str, *, help: str, **details: Any) -> list[str]:
    value = details.get("metavar") or "|".join(details.get("choices", ()))
    spelled = f"{flag} {value}".strip()
    return [f"`{spelled}`", as_markdown(help)]


def ini_key_row(key: str, help: str, **details: Any) -> list[str]:
    default = ""
    if "default" in details:
        default = f"`{str(details['default']).lower()}`"
    return [f"`{key}`", as_markdown(help), default]


def as_markdown(help_text: str) -> str:
    """Put a help text on one line, show its flags as code, and keep the rest literal."""
    one_line = " ".join(help_text.split())
    parts = []
    for part in CODE_SPAN.split(one_line):
        if not part.startswith("`"):
            part = MARKDOWN_SYNTAX.sub(r"\\\g<0>", part)
            part = FLAG.sub(r"`\1`", part)
        parts.append(part)
    return "".join(parts)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [table_line(header), "|---" * len(header) + "|"]
    lines += map(table_line, rows)
    return "\n".join(lines)


def table_line(cells: list[str]) -> str:
    escaped = [cell.replace("|", "\\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
