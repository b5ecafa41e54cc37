"""Finding the few of many suspects that together bring something about, in few experiments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_CULPRITS = 8
"""Each culprit costs a search. An effect that takes more is a leak or a limit, not one test's."""


class Search(Generic[T]):
    """A bisection that finds one culprit after another, from the earliest to the latest."""

    def __init__(
        self,
        experiment: Callable[[list[list[T]]], list[bool]],
        width: int,
        progress: Callable[[int, int], None] = lambda found, left: None,
    ) -> None:
        """`experiment` says of up to `width` lists, side by side, whether each has the effect.

        `progress` is told how many culprits are found, and how many suspects are left.
        """
        self._experiment = experiment
        self._width = width
        self._progress = progress
        self._found: list[T] = []

    def culprits(self, suspects: Sequence[T]) -> list[T] | None:
        """Find the suspects that the effect needs, or None if it needs more than `MOST_CULPRITS`.

        All `suspects` together must have the effect.
        """
        self._found = []
        rest = list(suspects)
        while rest:
            rest = self._narrow(rest)
            first = self._first_needed(rest)
            self._found.append(rest[first])
            rest = rest[first + 1 :]
            if not rest or self._has_effect([]):
                break
            if len(self._found) == MOST_CULPRITS:
                return None
        return self._found

    def _narrow(self, suspects: list[T]) -> list[T]:
        """Return the shortest stretch of the suspects that was seen to have the effect.

        This assumes a single culprit. Then the first part has the effect if no other part has,
        which saves an experiment in each round. A last experiment checks the guess.
        """
        proven = guess = suspects
        while len(guess) > 1:
            self._progress(len(self._found), len(guess))
            cuts = [0, *self._points_between(0, len(guess)), len(guess)]
            untried, *tried = (guess[start:end] for start, end in itertools.pairwise(cuts))
            effective = list(itertools.compress(tried, self._have_effect(tried)))
            if effective:
                # Take the last, since the effect of an earlier part may have been undone.
                proven = guess = effective[-1]
            else:
                guess = untried
        if guess is not proven and self._has_effect(guess):
            return guess
        return proven

    def _first_needed(self, suspects: list[T]) -> int:
        """The index at which the shortest tail with the effect starts, which is a culprit's."""
        # The tail from `with_effect` on has the effect, and the tail from `without` on has not.
        with_effect = 0
        without = len(suspects)
        while without - with_effect > 1:
            self._progress(len(self._found), without - with_effect)
            starts = self._points_between(with_effect, without)
            answers = self._have_effect([suspects[start:] for start in starts])
            with_effect = max(itertools.compress(starts, answers), default=with_effect)
            without = min((start for start in starts if start > with_effect), default=without)
        return with_effect

    def _points_between(self, start: int, end: int) -> list[int]:
        """Up to `width` evenly spaced indexes strictly between `start` and `end`."""
        parts = min(self._width + 1, end - start)
        return [start + (end - start) * number // parts for number in range(1, parts)]

    def _has_effect(self, choice: list[T]) -> bool:
        return self._have_effect([choice])[0]

    def _have_effect(self, choices: list[list[T]]) -> list[bool]:
        """Try each choice after the culprits that are already found."""
        return self._experiment([self._found + choice for choice in choices])
