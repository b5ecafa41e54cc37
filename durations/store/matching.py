"""Finding today's tests in a history that may have named them differently."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..errors import ShardctlError, quote
from ..ids import file_of, function_of, name_and_class

_MOST_NAMESAKES = 50
"""Each new path is compared with at most this many recorded ones, which bounds the time."""
_LONGEST_TAIL = 8
"""How many of a path's last parts are used to find its namesakes."""


class _Candidate(NamedTuple):
    """A recorded path, and a current one that it may have become."""

    overlap: int
    """How many of their last parts agree."""
    old: str
    new: str

    @property
    def roots(self) -> tuple[str, str]:
        """The folders before the parts that agree: the move that the file would have made."""
        old_root = "/".join(_parts(self.old)[: -self.overlap])
        new_root = "/".join(_parts(self.new)[: -self.overlap])
        return old_root, new_root


def match_files(recorded: Iterable[str], current: Iterable[str]) -> dict[str, str]:
    """Map recorded paths to current ones, also where they were recorded from another root."""
    recorded = set(recorded)
    current = set(current)
    matches = {file: file for file in recorded & current}
    candidates = _candidates(recorded - current, current - recorded)
    files_by_move = Counter(candidate.roots for candidate in candidates)

    def rank(candidate: _Candidate) -> tuple[int, int, str, str]:
        # Between files of one name, the move that most other files made decides.
        return candidate.overlap, files_by_move[candidate.roots], candidate.old, candidate.new

    taken = set()
    for _, old, new in sorted(candidates, key=rank, reverse=True):
        if old not in matches and new not in taken:
            matches[old] = new
            taken.add(new)
    return matches


def _candidates(old_files: set[str], new_files: set[str]) -> list[_Candidate]:
    old_by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for old in old_files:
        for tail in _tails(old):
            old_by_tail[tail].append(old)

    def namesakes(new: str) -> list[str]:
        # Where hundreds of apps each have a tests.py, more of the path has to agree.
        for tail in _tails(new):
            files = old_by_tail.get(tail, [])
            if len(files) <= _MOST_NAMESAKES:
                return files
        return []

    candidates = []
    for new in new_files:
        for old in namesakes(new):
            overlap = _overlap(old, new)
            if overlap:
                candidates.append(_Candidate(overlap, old, new))
    return candidates


def match_tests(recorded: Collection[str], tests: Collection[str]) -> dict[str, str]:
    """For each test that has history, the name that it was recorded by.

    That is its own id, else its id under another root, else its name with or without its class.
    """
    matches = {test: test for test in tests if test in recorded}
    if len(matches) in (len(tests), len(recorded)):
        return matches
    unmatched = sorted(name for name in recorded if name not in matches)
    files = match_files(map(file_of, recorded), map(file_of, tests))
    moved = {with_current_path(name, files): name for name in unmatched if file_of(name) in files}
    # A bare name has no path, such as "test_add" or "test_add (module.TestOps)".
    bare = {name_and_class(name): name for name in unmatched if "::" not in name}
    has_bare_tests = any("::" not in test for test in tests)
    qualified = _by_short_name(unmatched) if has_bare_tests else {}
    for test in tests:
        if test in matches:
            continue
        found = moved.get(test)
        if found is None and bare:
            name, owner = name_and_class(test)
            found = bare.get((name, owner)) or bare.get((name, ""))
        if found is None and "::" not in test:
            found = qualified.get(test)
        if found is not None:
            matches[test] = found
    return matches


class NameIndex:
    """Recorded names, for asking again and again which of a few others are among them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._files_by_name: dict[str, set[str]] = defaultdict(set)
        self._short_names: set[tuple[str, str]] = set()
        self._bare_names: set[tuple[str, str]] = set()
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        new = set(names) - self._names
        self._names |= new
        for file in set(map(file_of, new)):
            self._files_by_name[_parts(file)[-1]].add(file)
        for name in new:
            short_name, owner = name_and_class(name)
            self._short_names.update([(short_name, owner), (short_name, "")])
            if "::" not in name:
                self._bare_names.add((short_name, owner))

    def paths(self, names: Iterable[str]) -> dict[str, str]:
        """Map the files of these names to their recorded paths, where they have one."""
        files = set(map(file_of, names))
        namesakes: set[str] = set()
        for file_name in {_parts(file)[-1] for file in files}:
            namesakes |= self._files_by_name[file_name]
        return match_files(files, namesakes)

    def count(self, names: Collection[str]) -> int:
        """How many of these names are recorded, in any of the ways that `match_tests` knows."""
        paths = self.paths(names)

        def has_short_name(name: str) -> bool:
            short_name, owner = name_and_class(name)
            if "::" not in name and (short_name, owner) in self._short_names:
                return True
            return (short_name, owner) in self._bare_names or (short_name, "") in self._bare_names

        return sum(
            with_current_path(name, paths) in self._names or has_short_name(name) for name in names
        )


def find_test(name: str, tests: Collection[str]) -> str | None:
    """The one test that a person means by an id, or by a part of one."""
    if name in tests:
        return name
    found = _tests_that_fit(name, tests)
    if len(found) > 1:
        raise ShardctlError(
            f"{quote(name)} fits {len(found):,} tests",
            hint=f"give one of them, such as {', '.join(map(quote, found[:3]))}",
        )
    return found[0] if found else None


def _tests_that_fit(name: str, tests: Collection[str]) -> list[str]:
    """Read `name` as an id under another root, else as a bare name, else as any part of an id."""
    paths = match_files([file_of(name)], map(file_of, tests))
    moved = with_current_path(name, paths)
    found = [test for test in tests if moved in (test, function_of(test))]
    if not found and "::" not in name:
        short_name, owner = name_and_class(name)
        ending = f"{owner}::{short_name}"
        found = [
            test for test in tests if test.endswith(ending) or function_of(test).endswith(ending)
        ]
    if not found:
        found = [test for test in tests if name in test]
    return sorted(found)


def with_current_path(name: str, files: dict[str, str]) -> str:
    """A recorded name with its file's current path."""
    file, separator, rest = name.partition("::")
    return files.get(file, file) + separator + rest


def _by_short_name(names: Iterable[str]) -> dict[str, str]:
    """Index names by their last part: other runners list ``TestA`` and report ``pkg::TestA``."""
    return {name_and_class(name)[0]: name for name in names if "::" in name}


def _parts(file: str) -> list[str]:
    return file.replace("\\", "/").split("/")


def _tails(file: str) -> list[tuple[str, ...]]:
    """The endings of a path, from its name alone to the longest."""
    parts = _parts(file)[-_LONGEST_TAIL:]
    return [tuple(parts[start:]) for start in reversed(range(len(parts)))]


def _overlap(old: str, new: str) -> int:
    """How many trailing path parts agree; 0 if only the names do and both have other folders."""
    overlap = 0
    for old_part, new_part in zip(reversed(_parts(old)), reversed(_parts(new)), strict=False):
        if old_part != new_part:
            return overlap if overlap > 1 else 0
        overlap += 1
    return overlap
