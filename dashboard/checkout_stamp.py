"""Noticing that the checkout has changed, without running git too often."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

_LEAST_PAUSE_SECONDS = 3.0
"""A page polls every 2 s, so every other poll gets a fresh stamp, however many tabs are open."""
_PAUSE_FACTOR = 10
"""git is slow in a large checkout. This keeps it to about a tenth of the server's time."""


class CheckoutStamp:
    """Remembers the checkout's version for a while, and reads it again after a pause."""

    def __init__(
        self, read_version: Callable[[], str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._read_version = read_version
        self._clock = clock
        self._stamp = ""
        self._other_inputs = ""
        self._pause_ends = -math.inf

    def read(self, other_inputs: str) -> str:
        """Return a stamp that changes soon after an edit or a commit.

        `other_inputs` is the stamp of all else that a verdict depends on. When it changes, the
        pause ends at once, because the new verdict must not be cached under older code's stamp.
        """
        began = self._clock()
        if other_inputs != self._other_inputs or began >= self._pause_ends:
            self._stamp = self._read_version()
            self._other_inputs = other_inputs
            ended = self._clock()
            self._pause_ends = ended + max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * (ended - began))
        return self._stamp
