"""``python killer.py STORE FOLDER ARGS...``: kill ``shardctl ARGS`` at each step of its writing.

A step is any call into the operating system or a file, from the command's first look at the lock.
Every try starts from the same store; FOLDER gets what each has left, the last one unharmed.
"""

import io
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from shardctl.cli.main import main


def die_at(step):
    steps = itertools.count()

    def before_call(frame, event, function):
        if event == "c_call" and is_system_call(function) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_audit(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".lock"):
            sys.setprofile(before_call)

    sys.addaudithook(on_audit)


def is_system_call(function):
    if function.__name__ in ("fspath", "getpid", "stat", "lstat", "fstat"):  # These change nothing.
        return False
    return function.__module__ in ("posix", "fcntl", "io", "_io") or isinstance(
        function.__self__, io.IOBase
    )


def kill_at_every_step(store, folder):
    old = store.read_bytes()
    for step in itertools.count():
        store.write_bytes(old)
        if os.fork() == 0:
            die_at(step)
            try:
                main()
            finally:
                os._exit(0)
        _, status = os.wait()
        shutil.copytree(store.parent, folder / f"{step:04}")
        if not os.WIFSIGNALED(status):
            return


if __name__ == "__main__":
    # Loaded once, rather than in every try.
    import filelock  # noqa: F401

    from shardctl.cli.running import merge  # noqa: F401
    from shardctl.cli.timings import import_  # noqa: F401

    kill_at_every_step(Path(sys.argv.pop(1)), Path(sys.argv.pop(1)))
