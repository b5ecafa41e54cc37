"""The bytecode of a project's own files. Only what is checked against its source's hash is kept.

Ordinary bytecode is checked by its source's size and time. After a checkout the time matches only
by chance, and then old code would run.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import marshal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from ..runs.checkout import project_files
from .entries import PROJECT, CacheEntry, last_use

_CHECKED_HASH = (0b11).to_bytes(4, "little")
"""The flags of PEP 552: based on a hash, and the hash is checked at every import."""


class Bytecode:
    """Finds and checks the bytecode that Python and pytest have written for a project.

    A `file` here is the folder of the source plus the name of the bytecode file, such as
    ``tests/test_io.cpython-312.pyc``. That holds wherever ``__pycache__`` is.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        example = Path(importlib.util.cache_from_source("a.py"))
        self._python_ending = example.name.removeprefix("a")
        pytest_tag = f"{sys.implementation.cache_tag}-pytest-{importlib.metadata.version('pytest')}"
        self._pytest_ending = f".{pytest_tag}.pyc" if __debug__ else f".{pytest_tag}.pyo"

    def path(self, file: str) -> Path:
        """Where the file lies on the disk."""
        beside_source = self._root / file
        # Python knows the cache folder, which is the same for any source in that folder.
        example = importlib.util.cache_from_source(str(beside_source.with_name("a.py")))
        return Path(example).with_name(beside_source.name)

    def entries(self) -> Iterator[CacheEntry]:
        """One entry for each file that has been imported and whose source is still there."""
        for source in project_files(self._root):
            if source.suffix != ".py":
                continue
            stem = str(source.relative_to(self._root)).removesuffix(".py")
            for file in (stem + self._python_ending, stem + self._pytest_ending):
                with contextlib.suppress(OSError):
                    yield CacheEntry("bytecode", PROJECT, [file], last_use(self.path(file).stat()))

    def is_current(self, file: str, data: bytes) -> bool:
        """Whether this is checked bytecode of the source as it is now."""
        source = self._read_source(file)
        return source is not None and data.startswith(_header(source))

    def is_compiled_anew(self, file: str) -> bool:
        """Whether `to_keep` goes by the source alone, whoever has written the file."""
        return file.endswith(self._python_ending)

    def to_keep(self, file: str, *, was_restored: bool) -> bytes | None:
        """The bytecode in a form that is safe to keep, if there is one."""
        source = self._read_source(file)
        if source is None:
            return None
        header = _header(source)
        data = self.path(file).read_bytes()
        if was_restored and data.startswith(header):
            return data
        code = _compile_without_warning(source, str(self._source(file)))
        if code is None:
            return None
        if self.is_compiled_anew(file):
            # Python's own file may be of an earlier text, so it cannot just be given the hash.
            return header + marshal.dumps(code)
        return data if data.startswith(header) else None  # pytest before 9.2 goes by the time.

    def _source(self, file: str) -> Path | None:
        for ending in (self._python_ending, self._pytest_ending):
            if file.endswith(ending):
                return self._root / f"{file.removesuffix(ending)}.py"
        return None

    def _read_source(self, file: str) -> bytes | None:
        path = self._source(file)
        try:
            return path.read_bytes() if path else None
        except OSError:
            return None


def _header(source: bytes) -> bytes:
    return importlib.util.MAGIC_NUMBER + _CHECKED_HASH + importlib.util.source_hash(source)


def _compile_without_warning(source: bytes, name: str) -> CodeType | None:
    """Compile a source, or return None if that fails or warns.

    An import from bytecode skips the source's warnings, and so would hide them from ``-W error``.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return compile(source, name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, Warning, RecursionError):
            return None
