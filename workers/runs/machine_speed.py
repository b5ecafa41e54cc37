"""Timing a fixed piece of work, to tell a slow machine from code that has slowed down.

The work is done in a bare Python, which no tracer, thread or heap of the project's can slow.
It is done once the tests have ended: beside them, it would measure their own load.
"""

from __future__ import annotations

import os
import subprocess
import sys

_SHARE_OF_RUN = 0.01
"""The user waits for the measurement, so it gets only this share of the run's time."""
_LEAST_SECONDS = 0.005
_MOST_SECONDS = 0.3
_SCRIPT = os.path.join(os.path.dirname(__file__), "fixed_work.py")
_KEPT_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
"""Python may need these to start. With others, a conftest.py could change how it allocates."""


def reference_seconds(run_seconds: float) -> float:
    """What one round of the work takes, or 0 if no Python can be started."""
    budget = min(max(run_seconds * _SHARE_OF_RUN, _LEAST_SECONDS), _MOST_SECONDS)
    command = [sys.executable, "-I", "-S", _SCRIPT, str(budget)]
    variables = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=variables)
        return round(float(done.stdout), 7)
    except Exception:  # A conftest.py may forbid processes, with an error of its own choosing.
        return 0.0
