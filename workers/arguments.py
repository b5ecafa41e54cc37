"""Reading pytest's arguments as text, for the checks that must come before pytest starts."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_FLAGS = "dfhlqsvxV"
"""pytest's and xdist's short options without a value, which may stand before one that has one."""
_SHORT_OPTION = re.compile(rf"-[{_FLAGS}]*([^-{_FLAGS}])=?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Argument:
    """An option with its value, or one word that belongs to no option."""

    option: str
    """Empty for a word that stands alone, or follows an option that is not known to take one."""
    value: str
    words: tuple[str, ...]
    """The one or two words, as they were written."""


def split_arguments(arguments: Sequence[str], with_value: Container[str]) -> Iterator[Argument]:
    """Pair each option with its value. The options in `with_value` may take the next word."""
    remaining = deque(arguments)
    while remaining:
        word = remaining.popleft()
        option, value = _split_word(word)
        words = [word]
        has_own_value = bool(value) or word.endswith("=")
        if option in with_value and remaining and not has_own_value:
            value = remaining[0]
            # A word that looks like an option is also read again as one. pytest takes any word
            # for a -p, even another option's value.
            if not value.startswith("-"):
                words.append(remaining.popleft())
        yield Argument(option, value, tuple(words))


def _split_word(word: str) -> tuple[str, str]:
    """Return the option and the value that one word holds. Either may be empty."""
    if word.startswith("--"):
        option, _, value = word.partition("=")
        return option, value
    if match := _SHORT_OPTION.fullmatch(word):
        return f"-{match[1]}", match[2]
    return "", word


def module_of_warning_filter(text: str) -> str:
    """The module that pytest imports for a filter's category. Empty for a built-in category."""
    fields = text.split(":")  # action:message:category:module:line
    if len(fields) < 3:
        return ""
    category = fields[2].strip()
    return category.rpartition(".")[0]


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    """Whether a path lies in one of these folders, however it is read."""
    real_folders = [os.path.realpath(folder) for folder in folders]
    # pytest drops each ".." with the name before it, and the system follows links first.
    readings = {os.path.realpath(path), os.path.realpath(os.path.normpath(path))}
    for reading in readings:
        if not any(Path(reading).is_relative_to(folder) for folder in real_folders):
            return False
    return True
