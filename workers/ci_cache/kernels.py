"""Where Inductor and Triton keep what they have compiled, and which of their files go together."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..compile_caches import default_inductor_folder
from ..runs.checkout import CACHE_MARK
from .entries import CacheEntry, Part, last_use

_INDUCTOR = "inductor"
_HEADERS = "headers"
_TRITON = "triton"
# Locks and half-written files, and clang's precompiled headers: it refuses to compile with one
# once torch's headers have other times, as after each installation.
_USELESS_ENDINGS = (".lock", ".tmp", ".pch")
_USELESS_FOLDERS = (".", "tmp.", "__pycache__")
"""Folders whose names begin so hold unfinished entries, or bytecode that is checked by time."""
_ELF_64 = b"\x7fELF\x02\x01"
_ELF_SECTION_TABLE = struct.Struct("<40xQ10xHH")
"""In the header of such a library: the table's offset, the size of a row, and their number."""


def kernel_folders() -> dict[str, Path]:
    """The folders that the compilers use in this environment, by their names in the archive."""
    default = default_inductor_folder()
    triton_home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    folders = {
        _INDUCTOR: os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default,
        _HEADERS: os.path.join(default, "precompiled_headers"),
        _TRITON: os.environ.get("TRITON_CACHE_DIR") or os.path.join(triton_home, ".triton/cache"),
    }
    return {name: Path(os.path.realpath(folder)) for name, folder in folders.items()}


def usable_folders(root: Path) -> dict[str, Path]:
    """The `kernel_folders`, less any that holds the project, whose files are no cache."""
    return {name: path for name, path in kernel_folders().items() if not root.is_relative_to(path)}


def hide_from_version(folder: Path, root: Path) -> None:
    """Mark an empty cache folder in the checkout, so that its files are not the project's code.

    Inductor writes Python and C++ files, which would otherwise change the version of the code.
    """
    if not folder.is_relative_to(root) or (folder.exists() and any(folder.iterdir())):
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    (folder / CACHE_MARK).write_text("Signature: 8a477f597d28d172789f06886806bc55\n")


def kernel_entries(folders: Mapping[str, Path]) -> Iterator[CacheEntry]:
    """Group the files in the compilers' folders into entries."""
    for name, folder in folders.items():
        groups: dict[tuple[Part, Path], dict[str, os.stat_result]] = {}
        for path in _files(folder, skipped=set(folders.values())):
            file = path.relative_to(folder)
            with contextlib.suppress(OSError):
                details = path.stat()
                group = groups.setdefault(_group(name, file), {})
                group[str(file)] = details
        for (part, _), files in groups.items():
            used = max(map(last_use, files.values()))
            yield CacheEntry(part, name, sorted(files), used)


def is_cut_short(file: str, data: bytes) -> bool:
    """Whether a file is half a library, which Inductor would load.

    A linker that is killed with its test leaves such a file.
    """
    if not file.endswith(".so"):
        return False
    if len(data) < _ELF_SECTION_TABLE.size or not any(data[:4]):
        return True
    if not data.startswith(_ELF_64):
        return False  # The size of a library in another format cannot be checked.
    offset, row_size, rows = _ELF_SECTION_TABLE.unpack_from(data)
    whole_size: int = offset + row_size * rows
    return len(data) < whole_size


def _files(top: Path, skipped: set[Path]) -> Iterator[Path]:
    """The files worth keeping under `top`. One cache may lie within another, and is `skipped`."""
    for folder, folders, files in os.walk(top):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(_USELESS_FOLDERS) and Path(folder, name) not in skipped
        ]
        for name in files:
            path = Path(folder, name)
            is_useless = name.startswith(".") or name.endswith(_USELESS_ENDINGS)
            if not is_useless and name != CACHE_MARK and not path.is_symlink():
                yield path


def _group(folder: str, file: Path) -> tuple[Part, Path]:
    """The part of the cache that a file belongs to, and a key that its entry's files share."""
    top = file.parts[0]
    if folder == _TRITON or top == "triton":
        return "kernels", file.parent
    # Inductor names these by a hash of the code that it has generated, and of the compiler's flags.
    if folder == _HEADERS or len(top) == 2:
        return "kernels", file.parent / file.name.partition(".")[0]
    # Whatever a later torch adds is also used under the strictest conditions.
    return "graphs", file
