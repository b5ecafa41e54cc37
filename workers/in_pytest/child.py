"""The supervised pytest process. `worker.Worker` starts it; it is no command for people."""

from __future__ import annotations

import faulthandler
import os
import sys

import msgspec
import pytest

from .. import system
from ..pool.channel import WorkerEnd
from ..protocol import Leaving, Settings
from .serving import Server


def main() -> int:
    descriptor, lifeline, stack_file, encoded, *arguments = sys.argv[1:]
    system.die_with_supervisor(int(lifeline))
    settings = msgspec.json.decode(encoded, type=Settings)
    sys.argv = ["pytest", *arguments]
    # Last, it finds what `python -m pytest` finds without hiding what plain `pytest` would import.
    sys.path.insert(0 if settings.cwd_first else len(sys.path), os.getcwd())
    stacks = os.open(stack_file, os.O_WRONLY | os.O_CREAT)

    def on_os_exit(status: int) -> int:
        faulthandler.dump_traceback(stacks)
        return status

    system.dump_stacks_to(stacks)
    system.watch_os_exit(on_os_exit)
    channel = WorkerEnd(int(descriptor))
    try:
        return pytest.main(arguments, plugins=[Server(channel, settings, stacks)])
    except BrokenPipeError:  # As after `| head`. A new process would meet the same.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        channel.send(Leaving(reason="its output was closed"))
        return pytest.ExitCode.INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
