"""Every call that depends on the operating system. Linux is tested; other POSIX systems fit."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_LONGEST_TAIL_BYTES = 100_000


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    # Without a quota the file is missing, or begins with "max".
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(cores, 1)


def thread_limits(workers: int, env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Each worker's share of the cores, for the limits that the user has left open."""
    if workers == 1 or env.get("OMP_NUM_THREADS"):  # MKL and OpenBLAS obey that one too.
        return {}
    threads = str(max(1, usable_cores() // workers))
    return {name: threads for name in _THREAD_LIMITS if not env.get(name)}


def start_group(
    command: Sequence[str], *, descriptors: Sequence[int], **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process that leads a group of its own, and hand it these descriptors."""
    return subprocess.Popen(command, pass_fds=descriptors, start_new_session=True, **options)


@contextlib.contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Catch Ctrl-C, SIGTERM and SIGHUP. Yields a list that grows by each signal's number."""
    caught: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        numbers = []

    def note_signal(number: int, frame: object) -> None:
        caught.append(number)

    previous_handlers = [signal.signal(number, note_signal) for number in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, previous_handlers, strict=True):
            signal.signal(number, handler)


def readable(descriptors: Iterable[int], seconds: float) -> list[int]:
    """Return the descriptors that have data, after waiting up to `seconds` for the first.

    Unlike ``select``, this takes descriptors above 1,023.
    """
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(max(seconds, 0) * 1000)]


def send_descriptors(connection: socket.socket, descriptors: list[int]) -> None:
    socket.send_fds(connection, [b"."], descriptors)


def receive_descriptors(connection: socket.socket, most: int) -> list[int]:
    """Return the descriptors that were sent, if any. They outlive their sender."""
    connection.setblocking(False)
    with contextlib.suppress(OSError):
        return socket.recv_fds(connection, 1, most)[1]
    return []


def tail(source: Path | int) -> str:
    """The end of a file, read without moving the position that its writer shares."""
    with contextlib.suppress(OSError), open(source, "rb", closefd=isinstance(source, Path)) as file:
        start = max(os.fstat(file.fileno()).st_size - _LONGEST_TAIL_BYTES, 0)
        return os.pread(file.fileno(), _LONGEST_TAIL_BYTES, start).decode(errors="replace")
    return ""


def die_with_supervisor(lifeline: int) -> None:
    """Have the kernel end this process group once the other end of a pipe is closed.

    Unlike a watching thread, this works while a test hangs in C code, and no test can notice it.
    """
    import fcntl

    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def dump_stacks_to(descriptor: int) -> None:
    """Dump all stacks there on a fatal signal, or when another process calls `ask_for_stack`."""
    faulthandler.enable(descriptor)
    faulthandler.register(signal.SIGUSR2, descriptor)


def ask_for_stack(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGUSR2)


def interrupt_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGINT)


def kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def kill_marked(variable: str, token: str) -> None:
    """End the descendants that have left the process group, known by a variable they inherited."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) == token:
                process.kill()


def describe_exit(code: int) -> str:
    """Say how a process has ended, as a phrase that follows its name."""
    if code >= 0:
        return f"exited with code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    cause = "perhaps for lack of memory" if name == "SIGKILL" else signal.strsignal(-code)
    return f"was killed by {name} ({cause})"


def watch_os_exit(on_exit: Callable[[int], int]) -> Callable[[], None]:
    """Let `on_exit` see and change the code of ``os._exit`` in this process. Returns the undo."""
    real_exit = os._exit
    getpid = os.getpid  # Tests may patch it later.
    pid = getpid()

    def _exit(status: int) -> NoReturn:
        try:
            if getpid() == pid:
                status = on_exit(status)
        finally:
            real_exit(status)

    setattr(os, "_exit", _exit)  # noqa: B010
    return lambda: setattr(os, "_exit", real_exit)


@contextlib.contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold a file's lock, where the folder allows that. A killed process holds none."""
    import fcntl

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(path.open("ab+"))
            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            # A child that a test has forked would otherwise hold it for as long as it lives.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield


def is_locked(path: Path) -> bool:
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def machine_lock(name: str) -> Iterator[None]:
    """Wait for a lock that all users and checkouts of this machine share, and hold it."""
    import fcntl

    # Not in the usual temporary folder, since workers and CI jobs each have their own.
    path = f"/tmp/shardctl-lock-{name}"
    flags = os.O_RDONLY | os.O_NOFOLLOW
    with contextlib.suppress(FileExistsError):  # Then it may be another user's.
        created = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        os.close(created)
    descriptor = os.open(path, flags)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # A child that the test has forked would otherwise hold it for as long as it lives.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
