"""Making a process's text fit for a log."""

from __future__ import annotations

_LONGEST_DETAIL = 200_000


def clean(text: str) -> str:
    """Escape lone surrogates, which cannot be written as UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def section(title: str, content: str) -> str:
    """Put a title above some text, as pytest does with captured output."""
    heading = f" {title} "
    return f"{heading:-^80}\n{content.rstrip()}"


def with_last_lines(message: str, output: str, most_lines: int) -> str:
    """An error's message, followed by the end of what pytest has printed."""
    last_lines = output.strip().splitlines()[-most_lines:]
    # In a usage error, pytest calls itself by the function that shardctl has started it with.
    return "\n".join([message, *last_lines]).replace("pytest.main()", "pytest")


def shorten(text: str) -> str:
    """Cut the middle out of a text that is too long for a log."""
    if len(text) <= _LONGEST_DETAIL:
        return text
    half = _LONGEST_DETAIL // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
