"""Noticing that the checkout has changed, with few questions to git."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

_LEAST_PAUSE_SECONDS = 3.0
"""The page asks every other second, so every second answer is fresh, however many tabs ask."""
_PAUSE_FACTOR = 10
"""In a large checkout a look is slow. Looking then takes no more than a tenth of the time."""


class CheckoutStamp:
    def __init__(
        self, look: Callable[[], str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._look, self._clock = look, clock
        self._stamp = ""
        self._inputs = ""
        self._next_look = -math.inf

    def read(self, inputs: str) -> str:
        """It differs soon after an edit or a commit.

        New `inputs` get a new verdict, which must not be kept under the stamp of older code.
        """
        began = self._clock()
        if inputs != self._inputs or began >= self._next_look:
            self._stamp, self._inputs = self._look(), inputs
            ended = self._clock()
            self._next_look = ended + max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * (ended - began))
        return self._stamp
