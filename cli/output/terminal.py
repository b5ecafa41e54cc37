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

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CI_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE)
_WIDTH_IN_FILES = 160


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor, reorder the line or command a runner."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    if "GITHUB_ACTIONS" in os.environ or "TF_BUILD" in os.environ:
        return _CI_COMMAND.sub(lambda match: f"{match[1] or ''}\\x{ord(match[0][-1]):x}", text)
    return text


def console(*, stderr: bool = False) -> Console:
    """A rich console that reads no markup or emoji codes into what it prints."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _WIDTH_IN_FILES
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def warn(message: str) -> None:
    click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {printable(message)}", err=True)


def print_json(value: object) -> None:
    data = msgspec.json.format(msgspec.json.encode(value), indent=2)
    # CI runners obey "##[" anywhere in a line. The escape reads back as the same string.
    click.echo(re.sub(rb"#(?=#(?:vso)?\[)", rb"\\u0023", data))


def fail(message: str, hint: str | None, code: int = 2) -> NoReturn:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {printable(message)}", err=True)
    if hint:
        click.echo(f"{click.style('hint:', bold=True)} {printable(hint)}", err=True)
    sys.exit(code)
