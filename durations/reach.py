"""Which tests reach which functions. It is a cache beside the store, and is never committed."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec import Struct

from .errors import ShardctlError
from .files import read_utf8
from .project import FOLDER, make_folder
from .writing import write_atomic

OUTSIDE_FUNCTIONS: Final = ""
"""The name of a file's code that is in no function: imports, constants and class bodies."""


class Function(NamedTuple):
    file: str
    """The path from the top of the git checkout."""
    name: str
    """The name with its classes. A nested function counts as the one around it."""


class Trace(Struct):
    """What one test has reached in one run."""

    functions: set[Function]
    is_partial: bool = False
    """Tracing ended before the test did."""


class ReachMap(Struct):
    """For each function, the tests that have called it."""

    version: Literal[1] = 1
    tests: list[str] = []
    """The tests that have been traced. A test keeps its place, and "" marks a free place."""
    files: dict[str, dict[str, bytes]] = {}
    """For each file and function, a compressed row of bits: one for each place in `tests`."""

    def reaching(self, file: str, names: Collection[str] | None = None) -> list[str]:
        """The tests that reach any of these functions of a file; by default, any at all."""
        functions = self.files.get(file, {})
        wanted = functions.keys() if names is None else functions.keys() & names
        bits = 0
        for name in wanted:
            bits |= self._unpack(functions[name])
        digits = reversed(f"{bits:b}")  # The lowest bit stands for the first test.
        return [test for test, digit in zip(self.tests, digits, strict=False) if digit == "1"]

    def update(self, traces: Mapping[str, Trace], forget: Container[str] = ()) -> None:
        """A whole trace replaces what was known of its test, and a partial one adds to it."""
        outdated = []
        for place, test in enumerate(self.tests):
            if test in forget:
                self.tests[place] = ""
                outdated.append(place)
            elif test in traces and not traces[test].is_partial:
                outdated.append(place)
        places = self._places_for(traces)
        reached: dict[Function, list[int]] = defaultdict(list)
        for test, trace in traces.items():
            for function in trace.functions:
                reached[function].append(places[test])
        self._rewrite(self._bits(outdated), reached)

    def _places_for(self, tests: Iterable[str]) -> dict[str, int]:
        """The place of every test, after those of `tests` that are new have been given one."""
        places = {test: place for place, test in enumerate(self.tests) if test}
        free = [place for place, test in enumerate(self.tests) if not test]
        for test in tests:
            if test in places:
                continue
            if free:
                places[test] = free.pop()
                self.tests[places[test]] = test
            else:
                places[test] = len(self.tests)
                self.tests.append(test)
        return places

    def _rewrite(self, outdated: int, reached: Mapping[Function, list[int]]) -> None:
        """Clear the `outdated` bits in every row, then set those of the places in `reached`."""
        for function in reached:
            self.files.setdefault(function.file, {}).setdefault(function.name, _pack(0))
        for file, functions in list(self.files.items()):
            for name, packed in list(functions.items()):
                old = self._unpack(packed)
                added = self._bits(reached.get(Function(file, name), ()))
                new = (old & ~outdated) | added
                if not new:
                    del functions[name]
                elif new != old:
                    functions[name] = _pack(new)
            if not functions:
                del self.files[file]

    def _bits(self, places: Collection[int]) -> int:
        """A row in which the bits of these places are set."""
        if not places:
            return 0
        row = bytearray(len(self.tests) // 8 + 1)
        for place in places:
            row[place // 8] |= 1 << (place % 8)
        return int.from_bytes(row, "little")

    def _unpack(self, packed: bytes) -> int:
        try:
            row = zlib.decompressobj().decompress(packed, len(self.tests) // 8 + 1)
        except zlib.error:  # A damaged row only worsens the tests' order until it is relearned.
            return 0
        return int.from_bytes(row, "little")


def _pack(bits: int) -> bytes:
    return zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), level=1)


def reach_path(root: Path, logs: Path | None) -> Path:
    """The map lies in the folder for logs if one is given, since the root may be read-only."""
    return (logs or root / FOLDER) / "reach.json"


def load_reach(path: Path) -> ReachMap:
    """A map that is missing or unreadable is an empty one, which later runs fill again."""
    try:
        return msgspec.json.decode(read_utf8(path), type=ReachMap)
    except (ShardctlError, ValueError, RecursionError):
        return ReachMap()


def save_reach(path: Path, reach: ReachMap) -> None:
    make_folder(path.parent)
    write_atomic(path, msgspec.json.encode(reach))
