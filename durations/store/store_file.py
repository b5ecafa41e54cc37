"""Reading a store's file, and changing it under a lock."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from .. import jsonio
from ..errors import ShardctlError
from ..files import (
    MAX_BYTES,
    as_unicode,
    cannot_write,
    exists,
    read_utf8,
    remove_leftovers,
    write_atomic,
)
from ..secrets import Secrets
from .cleaning import mask_secrets
from .contents import FORMAT, MAX_COUNT, PASSED, VERSION, StoreContents, Timing
from .plain import read_plain

FOLDER = ".shardctl"
STORE_NAME = "durations.json"
LOCK_SECONDS = 300

_encode = msgspec.json.Encoder(order="deterministic").encode

_PYTEST_FILES = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def project_root(here: Path | None = None) -> Path:
    """The folder that holds ``.shardctl``: pytest's rootdir, found without starting pytest."""
    try:
        here = here or Path.cwd()
    except OSError as error:
        raise ShardctlError(
            f"the current folder cannot be found: {error.strerror}", hint="change to the project"
        ) from error
    if os.path.isdir(here / FOLDER):
        return here
    folders = (here, *here.parents)
    for folder in folders:
        for name, section in _PYTEST_FILES.items():
            if os.path.isfile(folder / name) and section.encode() in read_utf8(folder / name):
                return folder
    for name in ("pyproject.toml", "setup.py"):
        for folder in folders:
            if os.path.isfile(folder / name):
                return folder
    return here


def store_path(root: Path) -> Path:
    return root / FOLDER / STORE_NAME


def load_store(path: Path) -> StoreContents:
    """The store at a path. Plain ``{name: seconds}`` JSON is one too; no file is an empty one."""
    return as_store(load_durations(path), path)


def load_durations(path: Path) -> StoreContents | dict[str, float]:
    return parse_durations(read_utf8(path), path) if exists(path) else StoreContents()


def parse_durations(data: bytes, path: Path | str) -> StoreContents | dict[str, float]:
    """A store, or plain durations left as they are, which is much cheaper for a large suite."""
    if jsonio.own_format(data) is None:
        return read_plain(data, path)
    remedy = "restore a good copy, or delete it to start a new history"
    return jsonio.decode_versioned(
        data, path, StoreContents, name=FORMAT, version=VERSION, remedy=remedy
    )


def as_store(content: StoreContents | dict[str, float], path: object) -> StoreContents:
    """Plain durations become one run, named after their file."""
    if isinstance(content, StoreContents):
        return content
    store = StoreContents()
    if content:
        source = as_unicode(os.path.basename(str(path)))
        run = store.add_run(source, 0.0, {}, source=source)
        store.profile(store.default_profile).tests = {
            name: Timing([value], [run.serial], PASSED) for name, value in content.items()
        }
    return store


@contextlib.contextmanager
def editing(path: Path, afterwards: Callable[[], None] = lambda: None) -> Iterator[StoreContents]:
    """Load, change and save a store while no other process can. An error saves nothing.

    `afterwards` is called once the store is saved, still under its lock.
    """
    with _locked(path):
        store = load_store(path)
        yield store
        mask_secrets(store, Secrets.of_process())
        data = dump_store(store)
        if len(data) > MAX_BYTES or any(run.serial > MAX_COUNT for run in store.runs):
            raise ShardctlError(
                f"{path}: would outgrow what shardctl can read back, so it is left as it was",
                hint="make room with `shardctl store prune` or `store drop`, or start a new store",
            )
        if not path.is_file() or path.read_bytes() != data:
            write_atomic(path, data)
        afterwards()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keep other writers of a store waiting. The system frees the lock of a killed process."""
    from filelock import FileLock, Timeout

    target = Path(os.path.realpath(path))  # A link and its target must share one lock.
    lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=LOCK_SECONDS)
    try:
        make_folder(path.parent)
        lock.acquire()
    except Timeout as error:
        raise ShardctlError(
            f"{path}: another process has held its lock for {LOCK_SECONDS} s",
            hint="end that process and try again",
        ) from error
    except (OSError, ShardctlError) as error:
        cause = cannot_write(path, error) if isinstance(error, OSError) else error
        hint = "check the permissions and the free disk space, or give --store a writable path"
        raise ShardctlError(cause.message, hint=hint) from error
    try:
        remove_leftovers(target)
        yield
    finally:
        lock.release()


def make_folder(folder: Path) -> None:
    """Create a folder, and have git see nothing but the store in the ``.shardctl`` above it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    for parent in (folder, *folder.parents):
        if parent.name == FOLDER:
            if not exists(parent / ".gitignore"):
                write_atomic(parent / ".gitignore", f"*\n!{STORE_NAME}\n".encode())
            return


def dump_store(store: StoreContents) -> bytes:
    """Sorted JSON with one test, file, fixture or run a line, so that it diffs well."""
    profiles = {
        name: _block(
            {
                "startup": _encode(profile.startup),
                "files": _lines(profile.files, 3),
                "shared": _lines(profile.shared, 3),
                "selections": _block(
                    {
                        key: _block({**_fields(chosen), "files": _lines(chosen.files, 5)}, 4)
                        for key, chosen in sorted(profile.selections.items())
                    },
                    3,
                ),
                "tests": _lines(profile.tests, 3),
            },
            2,
        )
        for name, profile in sorted(store.profiles.items())
    }
    runs = b"[%s\n ]" % b",".join(b"\n  " + _encode(run) for run in store.runs)
    parts = {**_fields(store), "runs": runs, "whole": _lines(store.whole, 1)}
    if not store.entangled:
        del parts["entangled"]
    if store.suites:
        parts["suites"] = _lines(store.suites, 1)
    if store.unserved:
        by_selection = {key: _lines(store.unserved[key], 2) for key in sorted(store.unserved)}
        parts["unserved"] = _block(by_selection, 1)
    return _block({**parts, "profiles": _block(profiles, 1)}, 0) + b"\n"


def _fields(struct: msgspec.Struct) -> dict[str, bytes]:
    values = msgspec.structs.asdict(struct)
    return {name: _encode(value) for name, value in values.items() if not isinstance(value, dict)}


def _lines(entries: Mapping[str, object], depth: int) -> bytes:
    return _block({key: _encode(entries[key]) for key in sorted(entries)}, depth)


def _block(entries: Mapping[str, bytes], depth: int) -> bytes:
    if not entries:
        return b"{}"
    indent = b"\n" + b" " * depth
    lines = (b"%s %s: %s" % (indent, _encode(key), value) for key, value in entries.items())
    return b"{%s%s}" % (b",".join(lines), indent)
