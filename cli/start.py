"""The entry point. It starts the pytest of ``shardctl run`` before anything else is imported."""

from __future__ import annotations

import contextlib
import gc
import sys


def start() -> None:
    # Tests run in other processes. This one makes many objects and hardly any cycles, so
    # frequent garbage collections would find nothing.
    gc.set_threshold(100_000)
    with contextlib.ExitStack() as stack:
        pytest_process = None
        if sys.argv[1:2] == ["run"]:
            from ..workers.pool.head_start import head_start

            pytest_process = stack.enter_context(head_start())
        from .main import main

        main(pytest_process)
