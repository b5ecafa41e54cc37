"""Finding the few of many suspects that together bring something about, in few experiments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_CULPRITS = 8
"""Each costs a search of its own. What needs more is a leak or a limit, and nobody's fault."""


class Search(Generic[T]):
    def __init__(
        self,
        experiment: Callable[[list[list[T]]], list[bool]],
        width: int,
        progress: Callable[[int, int], None] = lambda found, left: None,
    ) -> None:
        """`experiment` says of up to `width` lists, side by side, whether each has the effect."""
        self._experiment, self._width, self._progress = experiment, width, progress
        self._found: list[T] = []

    def culprits(self, suspects: Sequence[T]) -> list[T] | None:
        """All `suspects` together must have the effect. None if it takes too many of them."""
        self._found, rest = [], list(suspects)
        while rest:
            rest = self._narrow(rest)
            first = self._first_needed(rest)
            self._found.append(rest[first])
            rest = rest[first + 1 :]
            if not rest or self._have_effect([[]])[0]:
                break
            if len(self._found) == MOST_CULPRITS:
                return None
        return self._found

    def _narrow(self, suspects: list[T]) -> list[T]:
        """The shortest stretch seen to have the effect, while assuming that one suspect has it.

        Then the part that is not tried has it if no other has, which saves an experiment a round.
        """
        proven = guess = suspects
        while len(guess) > 1:
            self._progress(len(self._found), len(guess))
            cuts = [0, *self._points_between(0, len(guess)), len(guess)]
            untried, *tried = (guess[start:end] for start, end in itertools.pairwise(cuts))
            effective = list(itertools.compress(tried, self._have_effect(tried)))
            if effective:
                proven = guess = effective[-1]  # What an earlier one did may have been undone.
            else:
                guess = untried
        if guess is not proven and self._have_effect([guess])[0]:
            return guess
        return proven

    def _first_needed(self, suspects: list[T]) -> int:
        """Where the shortest tail starts that has the effect."""
        with_effect, without = 0, len(suspects)
        while without - with_effect > 1:
            self._progress(len(self._found), without - with_effect)
            starts = self._points_between(with_effect, without)
            answers = self._have_effect([suspects[start:] for start in starts])
            with_effect = max(itertools.compress(starts, answers), default=with_effect)
            without = min((start for start in starts if start > with_effect), default=without)
        return with_effect

    def _points_between(self, start: int, end: int) -> list[int]:
        parts = min(self._width + 1, end - start)
        return [start + (end - start) * number // parts for number in range(1, parts)]

    def _have_effect(self, choices: list[list[T]]) -> list[bool]:
        return self._experiment([self._found + choice for choice in choices])
