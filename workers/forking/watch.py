"""Noting what a suite does, while it is imported, that a copy of the process must not inherit."""

from __future__ import annotations

import functools
import operator
import os
import pkgutil
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .callers import CallerKind, caller_of
from .files import SeenFiles
from .randomness import RandomGenerators
from .variables import VariableUses

_EFFECTS = {
    **dict.fromkeys(
        ("open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink"),
        "changes files",
    ),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty"),
        "starts a process",
    ),
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.sendto"), "uses the network"),
    "sqlite3.connect": "opens a database",
}
"""By audit event. Each new process would do these again, and might undo them at its end."""

_HARMLESS_PROGRAMS = {
    "git",
    "hg",
    "file",
    "uname",
    "lscpu",
    "ldconfig",
    "nvidia-smi",
    "rocm-smi",
    "rocminfo",
}
"""Programs that plugins and conftest.py files run to learn where they are."""

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class ImportWatch:
    """Listens, through an audit hook and stand-ins for functions, from its creation until `stop`.

    The calling code is found with ``sys._getframe(1)``. That call must stay in the very function
    which the watched code calls.
    """

    def __init__(self) -> None:
        self.variables = VariableUses()
        self.files = SeenFiles()
        self.generators = RandomGenerators()
        self._effect: str | None = None
        self._temporary_paths: dict[str, str] = {}
        """By path, the place in the code that has made it."""
        self._replaced: list[tuple[object, str, object, object]] = []
        """For each replaced attribute: its owner, its name, the original and the stand-in."""
        self._is_listening = True
        # A partial, since `stop` can exchange the function inside it.
        self._audit_hook = functools.partial(self._on_audit_event)
        sys.addaudithook(self._audit_hook)
        self._listen_to_variables("__getitem__", self.variables.note_read)
        self._listen_to_variables("__setitem__", self.variables.note_change)
        self._listen_to_variables("__delitem__", self.variables.note_change)
        self._listen_to_listings()
        self._listen_to(tempfile, "_gettempdir", self._on_temporary_folder)
        self._listen_to(os, "getpid", self._on_process_id)
        self._listen_to(os, "register_at_fork", self._on_fork_handler)
        self._listen_to(os, "urandom", self._on_entropy)
        self._listen_to(random, "_urandom", self._on_entropy)
        self._listen_to(random, "seed", self._on_global_seed)
        self._listen_to_seeds()
        for name in ("stat", "lstat", "access"):
            self._listen_to(os, name, self._on_stat)

    def effect(self) -> str | None:
        """A phrase for something that the suite has done, and that every process must do itself."""
        for path, place in self._temporary_paths.items():
            if os.path.lexists(path):
                return f"{place} makes a temporary file or folder"
        if self._effect is None and self.generators.has_drawn_from_python():
            return "it has drawn random numbers"
        return self._effect

    def note_worker_name(self, frame: FrameType) -> None:
        """The worker's name is being read from somewhere else than the environment."""
        if not self._is_listening:
            return
        caller = caller_of(frame)
        if caller.kind is not CallerKind.TOOL:
            self.variables.note_identity(f"{caller.place} reads its worker's id")

    def stop(self) -> None:
        self._is_listening = False
        # An audit hook cannot be removed. It becomes a C function, which tests do not notice.
        self._audit_hook.__setstate__((operator.is_, (), None, None))  # type: ignore[attr-defined]
        for owner, name, original, stand_in in self._replaced:
            if vars(owner)[name] is stand_in:  # Or else the suite has replaced it since.
                setattr(owner, name, original)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import":
            self.generators.note_import()
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            caller = caller_of(sys._getframe(1))
            if caller.kind is not CallerKind.TOOL:
                self._temporary_paths[arguments[0]] = caller.place
        elif event in ("os.listdir", "os.scandir"):
            self.files.note(arguments[0] or ".", sys._getframe(1), is_listed=True)
        elif event in _EFFECTS and self._effect is None:
            if _changes_nothing(event, arguments):
                self.files.note(arguments[0], sys._getframe(1))
                return
            if event in ("subprocess.Popen", "os.posix_spawn") and _is_harmless_program(
                arguments[0]
            ):
                return
            self._note_effect(_EFFECTS[event], sys._getframe(1))

    def _note_effect(self, effect: str, frame: FrameType) -> None:
        if self._effect is not None:
            return
        caller = caller_of(frame)
        # Libraries probe their surroundings as they load. What they leave open is found later.
        if caller.kind is CallerKind.SUITE:
            self._effect = f"{caller.place} {effect}"

    def _on_process_id(self, frame: FrameType) -> None:
        if frame.f_globals.get("__name__") != "logging":  # That asks for every record.
            self._note_effect("asks for its process id", frame)

    def _on_fork_handler(self, frame: FrameType, *_: object, **__: object) -> None:
        self._note_effect("would notice a fork", frame)

    def _on_entropy(self, frame: FrameType, *_: object) -> None:
        """The suite may be making a name with ``uuid4``, which no other process may have."""
        self._note_effect("draws a random value", frame)

    def _on_temporary_folder(self, frame: FrameType) -> None:
        self.variables.note("TMPDIR", frame)

    def _on_stat(self, frame: FrameType, path: object = None, *_: object, **__: object) -> None:
        self.files.note(path, frame)

    def _on_global_seed(self, frame: FrameType, a: object = None, *_: object, **__: object) -> None:
        self.generators.note_global_seed(a)

    def _listen_to_seeds(self) -> None:
        original = random.Random.seed

        def stand_in(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if self._is_listening:
                by_suite = caller_of(sys._getframe(1)).kind is CallerKind.SUITE
                self.generators.note_seed(generator, a, by_suite=by_suite)
            original(generator, a, version)

        self._replace(random.Random, "seed", stand_in)

    def _listen_to_variables(self, method: str, listener: Callable[[str, FrameType], None]) -> None:
        original = getattr(type(os.environ), method)

        def stand_in(environment: object, name: object, *value: object) -> object:
            if self._is_listening and isinstance(name, str | bytes):
                listener(os.fsdecode(name), sys._getframe(1))
            return original(environment, name, *value)

        self._replace(type(os.environ), method, stand_in)

    def _listen_to_listings(self) -> None:
        original = type(os.environ).__iter__

        def stand_in(environment: Any) -> Iterator[str]:
            if self._is_listening:
                return self.variables.note_listing(original(environment), sys._getframe(1))
            return original(environment)

        self._replace(type(os.environ), "__iter__", stand_in)

    def _listen_to(self, module: Any, name: str, listener: Callable[..., None]) -> None:
        """`listener` gets the caller's frame, and then the function's own arguments."""

        def notify(*arguments: object, **options: object) -> None:
            if self._is_listening:
                listener(*arguments, **options)

        self._replace(module, name, _WatchedFunction(module, name, notify))

    def _replace(self, owner: object, name: str, stand_in: object) -> None:
        self._replaced.append((owner, name, getattr(owner, name), stand_in))
        setattr(owner, name, stand_in)


class _WatchedFunction:
    """Stands in for a function. A module that imports it by name keeps it after the watch."""

    def __init__(self, module: Any, name: str, notify: Callable[..., None]) -> None:
        self._original = getattr(module, name)
        self._notify = notify
        self._full_name = f"{module.__name__}:{name}"
        functools.update_wrapper(self, self._original)

    def __call__(self, *arguments: object, **options: object) -> object:
        self._notify(sys._getframe(1), *arguments, **options)
        return self._original(*arguments, **options)

    def __eq__(self, other: object) -> bool:
        """Libraries ask whether ``os.stat`` is in ``os.supports_fd``."""
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tests like to send ``os.getpid`` to a process pool."""
        return pkgutil.resolve_name, (self._full_name,)


def _changes_nothing(event: str, arguments: tuple[Any, ...]) -> bool:
    path = arguments[0] if arguments else None
    if event == "open":
        flags = arguments[2]
        is_descriptor = isinstance(path, int)  # It was open before.
        return not flags & _WRITE_FLAGS or is_descriptor or path == os.devnull
    return event == "os.mkdir" and os.path.isdir(arguments[0])


def _is_harmless_program(program: Any) -> bool:
    return os.path.basename(os.fsdecode(program)) in _HARMLESS_PROGRAMS
