"""Terminal output. Results go to stdout, everything else to stderr, and users' text stays text."""

from __future__ import annotations

import os
import re
import sys
from typing import TYPE_CHECKING, NoReturn

import click
import msgspec

if TYPE_CHECKING:
    from rich.console import Console

# Control characters other than tab and newline, marks that reorder text, and lone surrogates.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The first character of a command to a CI runner: "::" at a line's start, "##[" or "##vso[".
_CI_COMMAND = re.compile(r"^(?P<indent>[^\S\n]*):(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE)
_WIDTH_IN_FILES = 160


def printable(text: str) -> str:
    """Escape the characters that would move the cursor, reorder a line or command a CI runner."""
    text = _CONTROL.sub(_escape_control, text)
    if "GITHUB_ACTIONS" in os.environ or "TF_BUILD" in os.environ:
        return _CI_COMMAND.sub(_escape_ci_command, text)
    return text


def _escape_control(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _escape_ci_command(match: re.Match[str]) -> str:
    indent = match["indent"] or ""
    character = match[0][-1]
    return f"{indent}\\x{ord(character):x}"


def console(*, stderr: bool = False) -> Console:
    """Return a rich console that prints text as it is, without reading markup or emoji codes."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _WIDTH_IN_FILES
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def note(message: str) -> None:
    """Print a remark to stderr, where it does not mix with the command's result."""
    click.echo(printable(message), err=True)


def warn(message: str) -> None:
    click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {printable(message)}", err=True)


def print_document(text: str) -> None:
    """Print text that may be piped to a file. A pipe gets it as UTF-8, with nothing escaped."""
    if sys.stdout.isatty():
        click.echo(printable(text), nl=False)
    else:
        click.echo(text.encode(), nl=False)


def print_json(value: object) -> None:
    data = msgspec.json.format(msgspec.json.encode(value), indent=2)
    # CI runners obey "##[" anywhere in a line. The escape reads back as the same string.
    click.echo(re.sub(rb"#(?=#(?:vso)?\[)", rb"\\u0023", data))


def fail(message: str, hint: str | None, code: int = 2) -> NoReturn:
    """Print an error with its hint, and exit with `code`."""
    click.echo(f"{click.style('error:', fg='red', bold=True)} {printable(message)}", err=True)
    if hint:
        click.echo(f"{click.style('hint:', bold=True)} {printable(hint)}", err=True)
    sys.exit(code)
