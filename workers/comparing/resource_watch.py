"""Noting the files and ports that each test of a worker uses, through Python's audit events.

Compiled code and child processes raise no such events, so what they use goes unseen.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from ..compile_caches import default_inductor_folder
from ..text import clean
from .protocol import Access, Resource, ResourceUse

__tracebackhide__ = True  # Its hook wraps the fixtures, and has no part in their errors.

_MOST_USES = 500
"""For each test. One that reads a whole data set would otherwise fill the disk with events."""

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev/fd", "/dev/pts")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom", "/dev/tty", "/dev/stdout", "/dev/stderr")

# For each audit event that changes a path: where its arguments have the path, and where the
# descriptor of the folder that the path starts at.
_CHANGED_PATHS: dict[str, list[tuple[int, int | None]]] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "shutil.rmtree": [(0, 1)],
}
_WATCHED_EVENTS = frozenset(
    {"open", "os.mkdir", "sqlite3.connect", "socket.bind", "socket.connect", *_CHANGED_PATHS}
)

# Tests replace functions of `os` with mocks, which must not see calls that the test did not make.
_current_folder = os.getcwd
_decode_path = os.fsdecode

_Use = tuple[Resource, Access]


class ResourceWatch:
    """A pytest plugin. Call `begin_test` before each test, and `end_test` after its teardown."""

    def __init__(self, private_folders: Iterable[str]) -> None:
        """No other worker uses the `private_folders`, or they are safe to share."""
        self._ignored_folders = [*_SYSTEM_FOLDERS, *private_folders]
        self._is_installed = False
        self._current: set[_Use] | None = None
        """Where uses go now: to the test, or to the shared fixture that is being set up."""
        self._by_fixture: dict[str, set[_Use]] = {}

    def begin_test(self) -> None:
        if not self._is_installed:
            # A forked worker gets its own temporary folder only just before its first test.
            self._ignored_folders += [tempfile.gettempdir(), default_inductor_folder()]
            self._ignored_folders += [os.environ.get("TORCHINDUCTOR_CACHE_DIR", os.devnull)]
            self._is_installed = True
            self._install()
        self._current = set()

    def end_test(self, item: pytest.Item) -> list[ResourceUse]:
        own_uses = self._current or set()
        self._current = None
        uses = self._worth_reporting(own_uses, by_shared_fixture=False)
        for name in getattr(item, "fixturenames", ()):
            uses += self._worth_reporting(self._by_fixture.get(name, ()), by_shared_fixture=True)
        return uses

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, object, object]:
        """What a class's, module's or session's fixture uses counts for every test that has it."""
        if fixturedef.scope == "function" or self._current is None:
            return (yield)
        outer_uses = self._current
        self._current = self._by_fixture[fixturedef.argname] = set()
        try:
            return (yield)
        finally:
            self._current = outer_uses

    def _install(self) -> None:
        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            # Python calls this for many events, even for `id()`, so the first check is cheap.
            if event in _WATCHED_EVENTS:
                # An exception here would come out of the test's own call.
                with contextlib.suppress(Exception):
                    self._note_event(event, arguments)

        sys.addaudithook(hear)

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            self._note_path(path, _access_of(flags))
        elif event == "os.mkdir":
            if not _starts_at_descriptor(arguments, 2):
                self._note_path(arguments[0], "may_change")
        elif event == "sqlite3.connect":
            self._note_path(arguments[0], "may_change")
        elif event in _CHANGED_PATHS:
            for path_index, descriptor_index in _CHANGED_PATHS[event]:
                if not _starts_at_descriptor(arguments, descriptor_index):
                    self._note_path(arguments[path_index], "write")
        else:
            self._note_address(arguments[1], is_listening=event == "socket.bind")

    def _note_path(self, path: Any, access: Access) -> None:
        if isinstance(path, int):  # A descriptor, whose file was noted when it was opened.
            return
        name = _decode_path(path)
        is_database_in_memory = name in ("", ":memory:") or name.startswith("file:")
        is_import = access == "read" and name.endswith((".py", ".pyc"))
        if is_database_in_memory or is_import:
            return
        if not name.startswith("/"):
            name = f"{_current_folder()}/{name}"
        if not self._is_ignored(name):
            self._note(Resource("file", name), access)

    def _note_address(self, address: Any, *, is_listening: bool) -> None:
        if not isinstance(address, tuple):  # A Unix socket, which is a file.
            self._note_path(address, "write" if is_listening else "read")
            return
        host, port = address[:2]
        if not is_listening:
            self._note(Resource("server", f"{host}:{port}"), "read")
        elif port != 0:  # With 0, the system picks a free port.
            self._note(Resource("port", str(port)), "write")

    def _note(self, resource: Resource, access: Access) -> None:
        uses = self._current
        # Reads reach the limit first, so that they cannot crowd out a later write.
        limit = _MOST_USES // 2 if access == "read" else _MOST_USES
        if uses is not None and len(uses) < limit:
            uses.add((resource, access))

    def _is_ignored(self, path: str) -> bool:
        if path in _DEVICES or "/__pycache__" in path:
            return True
        return any(f"{path}/".startswith(f"{folder}/") for folder in self._ignored_folders)

    def _worth_reporting(
        self, uses: Iterable[_Use], *, by_shared_fixture: bool
    ) -> list[ResourceUse]:
        reported = []
        for resource, access in list(uses):  # A thread of the test's may still add to them.
            name = resource.name
            if resource.kind == "file":
                name = os.path.normpath(name)
            reported.append(
                ResourceUse(Resource(resource.kind, clean(name)), access, by_shared_fixture)
            )
        return reported


def _access_of(flags: int) -> Access:
    if flags & os.O_APPEND:
        return "may_change"
    if flags & _WRITING_FLAGS:
        return "write"
    return "read"


def _starts_at_descriptor(arguments: tuple[Any, ...], index: int | None) -> bool:
    """Such a path cannot be placed. ``shutil.rmtree`` removes the files of a folder in that way."""
    if index is None:
        return False
    descriptor = arguments[index]
    return descriptor is not None and descriptor >= 0
