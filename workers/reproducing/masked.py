"""Putting back the secrets that a log has masked in pytest's arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ...durations.ids import function_of
from ...durations.secrets import MASK
from ..arguments import Argument, split_arguments
from .vetting import WITH_VALUE, words_of

_SETTING = re.compile(r"[\w.-]+=")


def first_masked(words: Sequence[str]) -> Argument | None:
    return next(filter(_is_masked, _split(words)), None)


def without_given_again(logged: Sequence[str], given: Sequence[str]) -> list[str]:
    """The log's arguments, less the masked ones for which the user has given another."""
    given_again = {_what_it_sets(argument) for argument in _split(given)}
    kept = []
    for argument in _split(logged):
        is_replaced = _is_masked(argument) and _what_it_sets(argument) in given_again
        if not is_replaced:
            kept.append(argument)
    return words_of(kept)


def with_secrets(words: Sequence[str], ask: Callable[[Argument], str]) -> list[str]:
    """Replace each mask with what `ask` returns for the argument that holds it."""
    filled = []
    for argument in _split(words):
        for word in argument.words:
            first, *others = word.split(MASK)
            filled.append(first + "".join(ask(argument) + other for other in others))
    return filled


def _is_masked(argument: Argument) -> bool:
    return any(MASK in word for word in argument.words)


def _split(words: Sequence[str]) -> list[Argument]:
    """Split words into arguments. Any long option may be the project's own, and take a value."""
    long_options = {word for word in words if word.startswith("--")}
    return list(split_arguments(words, WITH_VALUE | long_options))


def _what_it_sets(argument: Argument) -> str:
    """A key that is equal for two arguments if one replaces the other.

    ``-o a=1`` and ``-o b=2`` set different things, and so do ``--env A=1`` and ``--env B=2``.
    """
    if not argument.option:
        return function_of(argument.value)
    setting = _SETTING.match(argument.value)
    is_override = argument.option in ("-o", "--override-ini")
    if setting and (is_override or setting[0].isupper()):
        return f"{argument.option} {setting[0]}"
    return argument.option
