"""Leaving a template, and what it does from then on."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Collection, Sequence

import msgspec

from .. import PROCESS_MARK, supervisor_link, system
from ..text import clean
from .files import SeenFiles
from .messages import LARGEST_MESSAGE, MOST_DESCRIPTORS, ForkRequest, TemplateOffer
from .obstacles import find_obstacle, open_descriptors
from .watch import ImportWatch

_LONGEST_REASON = 1000

# Suites replace these functions, and `SupervisorLink` replaces the last.
_Socket = socket.socket
_fork = os.fork
_exit = os._exit


class TemplateParent:
    """A process that may leave a template. Create it before any of the suite is imported."""

    def __init__(self) -> None:
        self._usual_temporary_folder = _find_temporary_folder()
        self.watch = ImportWatch()
        self._known_files = set(open_descriptors().values())
        # See `_set_mark`.
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        self._address_of_mark: int | None = getenv(PROCESS_MARK.encode())

    def leave_template(
        self,
        link: int,
        *,
        obstacle: str | None,
        private: Collection[int],
        scratch_files: Collection[int],
        own_threads: int,
    ) -> Sequence[int] | None:
        """Returns None in this process, and again in each copy with the descriptors sent for it.

        `link` is a socket to whoever asks for copies, and is closed here. `obstacle` is the
        caller's own reason against a template. No copy gets the `private` descriptors, and each
        gets empty files under the descriptors `scratch_files`.
        """
        open_now = open_descriptors()
        dealt_with = (link, *private, *scratch_files)
        known_files = self._known_files | {open_now.get(number, "") for number in dealt_with}
        obstacle = obstacle or self.watch.effect() or find_obstacle(known_files, own_threads)
        if obstacle is None and self.watch.generators.has_drawn_arrays():
            self.watch.variables.note_identity("it has drawn random arrays")
        with _Socket(fileno=link) as connection:
            connection.setblocking(True)  # Whatever default timeout the suite has set.
            if obstacle is None:
                self.watch.generators.before_fork()
                try:
                    if _fork_unrelated_process():
                        return self._be_template(connection, private, scratch_files)
                except OSError as error:
                    obstacle = f"it could not fork: {error.strerror}"
            uses = self.watch.variables.all()
            variables = {clean(name): clean(use) for name, use in uses.items()}
            offer = TemplateOffer(clean(obstacle) if obstacle else None, variables)
            with contextlib.suppress(OSError):  # Nobody wants copies any more.
                connection.send(msgspec.msgpack.encode(offer), socket.MSG_NOSIGNAL)
        return None

    def _be_template(
        self, link: socket.socket, private: Collection[int], scratch_files: Collection[int]
    ) -> Sequence[int]:
        """Serve requests for copies. This returns only in a copy, with its descriptors."""
        try:
            assert supervisor_link.current is not None
            # Whoever waits for the original's pipes to close must not wait for the template.
            _redirect_to_devnull([*private, *supervisor_link.current.descriptors])
            # Or the template would be killed as a stray when the original process ends.
            self._set_mark("-" * len(os.environ.get(PROCESS_MARK, "")))
            request, received = _serve(link, self.watch.files)
            # From here on, this process is a copy.
            status, pipe, mailbox, *descriptors = received
            os.setsid()
            self._set_mark(request.mark)
            supervisor_link.current = supervisor_link.SupervisorLink(
                pipe, mailbox, os.fsdecode(request.stack_file)
            )
            self._apply_variables(request.variables)
            for descriptor in scratch_files:
                with tempfile.TemporaryFile() as empty:
                    os.dup2(empty.fileno(), descriptor, inheritable=False)
            self.watch.generators.renew()
            # Only now, since its group may be killed as soon as its id is known.
            os.write(status, b"%d\n" % os.getpid())
            os.close(status)
            self._known_files |= set(open_descriptors().values())
        except BaseException:  # It must never go on as if it were the original.
            _exit(1)
        return descriptors

    def _apply_variables(self, variables: dict[bytes, bytes | None]) -> None:
        for name, value in variables.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        # `tempfile` remembers the folder. One that the suite has put there itself stays.
        if b"TMPDIR" in variables and tempfile.tempdir in (None, self._usual_temporary_folder):
            tempfile.tempdir = None
            self._usual_temporary_folder = _find_temporary_folder()

    def _set_mark(self, mark: str) -> None:
        """Change `PROCESS_MARK`, also as other processes see it.

        A dead process's strays are found by the variables that they were started with. A fork still
        shows its parent's, so the text is overwritten where the kernel reads it.
        """
        if self._address_of_mark and len(mark) == len(os.environ.get(PROCESS_MARK, "")):
            ctypes.memmove(self._address_of_mark, mark.encode(), len(mark))
        os.environ[PROCESS_MARK] = mark


def _fork_unrelated_process() -> bool:
    """Fork twice, and return True in the grandchild. Tests may count their process's children."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of execnet's thread, which is idle and is not needed.
        pid = _fork()
    if pid:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
        return False
    try:
        os.setsid()
        pid = _fork()
    except OSError:
        _exit(1)
    if pid:
        _exit(0)
    return True


def _serve(link: socket.socket, files: SeenFiles) -> tuple[ForkRequest, list[int]]:
    """Make copies, and report how each has ended. Returns in each copy."""
    status_pipes: dict[int, int] = {}
    # A byte arrives on this pipe whenever a copy ends. Python writes it only if there is a handler.
    wakeup_reader, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    usual_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    usual_wakeup = signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    while True:
        ready = system.readable([link.fileno(), wakeup_reader], 3600)
        if wakeup_reader in ready:
            os.read(wakeup_reader, 4096)
            _report_exits(status_pipes)
        if link.fileno() not in ready:
            continue
        request, descriptors = _next_request(link)
        if changed_file := files.first_change():
            _refuse(descriptors, changed_file)
            continue
        pid = _fork()
        if pid == 0:
            break
        status_pipes[pid] = descriptors[0]
        for descriptor in descriptors[1:]:
            os.close(descriptor)
    signal.set_wakeup_fd(usual_wakeup)
    signal.signal(signal.SIGCHLD, usual_handler or signal.SIG_DFL)
    for descriptor in (wakeup_reader, wakeup_writer, *status_pipes.values()):
        os.close(descriptor)
    return request, descriptors


def _next_request(link: socket.socket) -> tuple[ForkRequest, list[int]]:
    message, descriptors, _, _ = socket.recv_fds(link, LARGEST_MESSAGE, MOST_DESCRIPTORS)
    if not message:
        _exit(0)  # All that it holds is the original's, which ends it in the usual way.
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return msgspec.msgpack.decode(message, type=ForkRequest), descriptors


def _refuse(descriptors: list[int], reason: str) -> None:
    line = " ".join(clean(reason).split())[:_LONGEST_REASON]
    os.write(descriptors[0], f"{line}\n".encode())
    for descriptor in descriptors:
        os.close(descriptor)


def _report_exits(status_pipes: dict[int, int]) -> None:
    for pid in list(status_pipes):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            pipe = status_pipes.pop(pid)
            with contextlib.suppress(OSError):
                os.write(pipe, b"exit %d\n" % os.waitstatus_to_exitcode(status))
            os.close(pipe)


def _redirect_to_devnull(descriptors: Collection[int]) -> None:
    """Closing them instead would break the objects that own them, and still use and close them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(nothing)


def _find_temporary_folder() -> str:
    """Find the folder without making `tempfile` remember it: a conftest.py may yet set TMPDIR."""
    remembered = tempfile.tempdir
    folder = tempfile.gettempdir()
    tempfile.tempdir = remembered
    return folder
