"""What the command line chose. Needs no torch, so a process that collects nothing stays light."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Call


@dataclass(frozen=True)
class KernelSuiteSettings:
    requested_device: str
    """``cpu``, ``cuda`` or ``auto``."""
    samples: float | None
    """The most samples that a test takes; None leaves it to each family."""
    calls: list[Call]
    measure: bool = False
