"""Reading a store's file, and changing it under a lock."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import jsonio
from ..errors import ShardctlError
from ..files import as_unicode, exists, read_utf8
from ..project import make_folder
from ..secrets import Secrets
from ..size_limit import MAX_BYTES
from ..writing import cannot_write, remove_leftovers, write_atomic
from .cleaning import mask_secrets
from .contents import FORMAT, MAX_COUNT, PASSED, VERSION, StoreContents, Timing
from .dumping import dump_store
from .plain import read_plain

LOCK_SECONDS = 300
"""A writer that gives up loses its timings, so it waits long. A stuck holder must still show."""


def load_store(path: Path) -> StoreContents:
    """The store at a path. Plain ``{name: seconds}`` JSON is one too; no file is an empty one."""
    return as_store(load_durations(path), path)


def load_durations(path: Path) -> StoreContents | dict[str, float]:
    """Like `load_store`, but plain durations are left as they are."""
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
    """A store as it is, or plain durations as a store with one run that is named after `path`."""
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
    from filelock import FileLock, Timeout  # A command that only reads does not pay for this.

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
