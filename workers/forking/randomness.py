"""Giving a copy the random numbers that a new process would have.

A generator that the suite has seeded on import keeps its state. Any other is seeded anew, or all
workers and every retry would draw the same numbers.
"""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any

# Where a generator stands in its block of numbers when it has drawn none.
_PYTHON_UNUSED = 624
_NUMPY_UNUSED = 623

_seed_global = random.seed  # The watch replaces it.


class RandomGenerators:
    """Tracks which are seeded of Python's generators, and the global ones of numpy and torch."""

    def __init__(self) -> None:
        self._is_global_seeded = False
        self._global_state: tuple[Any, ...] = ()
        self._unseeded: dict[int, tuple[random.Random, bool]] = {}
        """By id: a generator, and whether the suite itself has made it."""
        self._torch_unchosen_seed: int | None = None
        """The seed that torch has picked for itself. Any other seed is the suite's."""
        _seed_global()  # Whatever has been drawn until now is not the suite's doing.

    def note_global_seed(self, seed: object) -> None:
        self._is_global_seeded = seed is not None

    def note_seed(self, generator: random.Random, seed: object, *, by_suite: bool) -> None:
        """Note a call of ``Random.seed``. ``random.Random()`` makes one too."""
        if seed is not None:
            self._unseeded.pop(id(generator), None)
        elif not isinstance(generator, random.SystemRandom):
            self._unseeded[id(generator)] = generator, by_suite

    def note_import(self) -> None:
        """Call at every import. torch imports more after it has made its generator."""
        if self._torch_unchosen_seed is not None:
            return
        generator = _torch_generator()
        if generator is not None:
            self._torch_unchosen_seed = generator.initial_seed()

    def has_drawn_from_python(self) -> bool:
        """Whether the suite has drawn unseeded numbers, as for a port that must be its own."""
        states = [
            generator.getstate() for generator, by_suite in self._unseeded.values() if by_suite
        ]
        if not self._is_global_seeded:
            states.append(random.getstate())
        return any(numbers[-1] != _PYTHON_UNUSED for _, numbers, _ in states)

    def has_drawn_arrays(self) -> bool:
        """Whether numpy or torch has drawn unseeded numbers.

        Those are mostly the parameters of tests, which one worker's processes may well share.
        """
        bits = _unseeded_numpy_bits()
        generator = self._unseeded_torch_generator()
        if bits is not None and bits.state["state"].get("pos") != _NUMPY_UNUSED:
            return True
        if generator is None:
            return False
        unused = type(generator)().manual_seed(generator.initial_seed())
        return not generator.get_state().equal(unused.get_state())

    def before_fork(self) -> None:
        self._global_state = random.getstate()

    def renew(self) -> None:
        """Call in the copy. Python has seeded its global generator anew, as in every fork."""
        if self._is_global_seeded:
            random.setstate(self._global_state)
        for generator, by_suite in list(self._unseeded.values()):
            random.Random.seed(generator)
            # A watch that still listens has just noted this seeding as ours.
            self._unseeded[id(generator)] = generator, by_suite
        torch_generator = self._unseeded_torch_generator()
        if torch_generator is not None:
            self._torch_unchosen_seed = torch_generator.seed()
        bits = _unseeded_numpy_bits()
        if bits is not None:
            bits.state = type(bits)().state

    def _unseeded_torch_generator(self) -> Any:
        generator = _torch_generator()
        if generator and generator.initial_seed() == self._torch_unchosen_seed:
            return generator
        return None


def _torch_generator() -> Any:
    module = sys.modules.get("torch._C")
    return vars(module).get("default_generator") if module else None


def _unseeded_numpy_bits() -> Any:
    with contextlib.suppress(KeyError, AttributeError):  # Not imported, or older than 1.25.
        bits = sys.modules["numpy.random"].get_bit_generator()
        if bits.seed_seq is not None:  # Seeding it by hand drops the sequence.
            return bits
    return None
