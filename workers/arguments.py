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
_SHORT = re.compile(rf"-[{_FLAGS}]*([^-{_FLAGS}])=?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Argument:
    option: str
    """Empty for a word that stands alone, or follows an option that is not known to take one."""
    value: str
    words: tuple[str, ...]
    """As it was written."""


def split_arguments(arguments: Sequence[str], with_value: Container[str]) -> Iterator[Argument]:
    """`with_value` are the options that take the next word, if they have no value of their own."""
    waiting = deque(arguments)
    while waiting:
        word = waiting.popleft()
        option, value, words = "", word, [word]
        if word.startswith("--"):
            option, _, value = word.partition("=")
        elif short := _SHORT.fullmatch(word):
            option, value = f"-{short[1]}", short[2]
        if option in with_value and waiting and not value and not word.endswith("="):
            value = waiting[0]
            if not value.startswith("-"):  # pytest takes any word for a -p, even another's value.
                words.append(waiting.popleft())
        yield Argument(option, value, tuple(words))


def module_of_warning_filter(text: str) -> str:
    """That of the category, which pytest imports. Empty for a built-in one."""
    _, _, category, *_ = [*text.split(":"), "", ""]
    return category.strip().rpartition(".")[0]


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    """Whether a path lies in one of these folders, however it is read."""
    real_folders = [os.path.realpath(folder) for folder in folders]
    # pytest drops each ".." with the name before it, and the system follows links first.
    readings = {os.path.realpath(path), os.path.realpath(os.path.normpath(path))}
    return all(any(map(Path(each).is_relative_to, real_folders)) for each in readings)
