"""Finding today's tests in a history that may have named them differently."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable

from ..errors import ShardctlError, quote
from ..ids import file_of, function_of, name_and_class

_MOST_NAMESAKES = 50
_LONGEST_TAIL = 8


def match_files(recorded: Iterable[str], current: Iterable[str]) -> dict[str, str]:
    """Map recorded paths to current ones, also where they were recorded from another root."""
    recorded, current = set(recorded), set(current)
    matches = {file: file for file in recorded & current}
    by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for file in recorded - current:
        for tail in _tails(file):
            by_tail[tail].append(file)

    def namesakes(file: str) -> list[str]:
        """Where hundreds of apps each have a tests.py, more of the path has to agree."""
        groups = (by_tail.get(tail, []) for tail in _tails(file))
        return next((group for group in groups if len(group) <= _MOST_NAMESAKES), [])

    pairs = [
        (overlap, old, new)
        for new in current - recorded
        for old in namesakes(new)
        if (overlap := _overlap(old, new))
    ]
    # Between files of one name, the move that most other files made decides.
    moves = Counter(_roots(*pair) for pair in pairs)
    ranked = sorted(((pair[0], moves[_roots(*pair)], *pair[1:]) for pair in pairs), reverse=True)
    taken = set()
    for _, _, old, new in ranked:
        if old not in matches and new not in taken:
            matches[old] = new
            taken.add(new)
    return matches


def match_tests(recorded: Collection[str], tests: Collection[str]) -> dict[str, str]:
    """For each test that has history, the name that it was recorded by.

    That is its own id, else its id under another root, else its name with or without its class.
    """
    matches = {test: test for test in tests if test in recorded}
    if len(matches) in (len(tests), len(recorded)):
        return matches
    spare = sorted(name for name in recorded if name not in matches)
    files = match_files(map(file_of, recorded), map(file_of, tests))
    moved = {move(name, files): name for name in spare if file_of(name) in files}
    bare = {name_and_class(name): name for name in spare if "::" not in name}
    qualified = {} if all("::" in test for test in tests) else _by_short_name(spare)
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
        self._namesakes: dict[str, set[str]] = defaultdict(set)
        self._short: set[tuple[str, str]] = set()
        self._bare: set[tuple[str, str]] = set()
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        new = set(names) - self._names
        self._names |= new
        for file in set(map(file_of, new)):
            self._namesakes[_parts(file)[-1]].add(file)
        for name in new:
            own, owner = name_and_class(name)
            self._short.update([(own, owner), (own, "")])
            if "::" not in name:
                self._bare.add((own, owner))

    def paths(self, names: Iterable[str]) -> dict[str, str]:
        """The recorded path of each of their files that has one."""
        files = set(map(file_of, names))
        lasts = {_parts(file)[-1] for file in files}
        return match_files(files, (file for last in lasts for file in self._namesakes[last]))

    def count(self, names: Collection[str]) -> int:
        """How many are recorded in a way that `match_tests` knows. Either side may be bare."""
        paths = self.paths(names)

        def has_short_name(name: str) -> bool:
            own, owner = name_and_class(name)
            if "::" not in name and (own, owner) in self._short:
                return True
            return (own, owner) in self._bare or (own, "") in self._bare

        return sum(move(name, paths) in self._names or has_short_name(name) for name in names)


def find_test(name: str, tests: Collection[str]) -> str | None:
    """The one test that a person means by an id, or by a part of one."""
    if name in tests:
        return name
    moved = move(name, match_files([file_of(name)], map(file_of, tests)))
    own, owner = name_and_class(name)
    ending = "" if "::" in name else f"{owner}::{own}"
    readings: list[Callable[[str], bool]] = [
        lambda test: moved in (test, function_of(test)),
        lambda test: bool(ending) and (test.endswith(ending) or function_of(test).endswith(ending)),
        lambda test: name in test,
    ]
    found = next(filter(None, (sorted(filter(fits, tests)) for fits in readings)), [])
    if len(found) > 1:
        raise ShardctlError(
            f"{quote(name)} fits {len(found):,} tests",
            hint=f"give one of them, such as {', '.join(map(quote, found[:3]))}",
        )
    return found[0] if found else None


def move(name: str, files: dict[str, str]) -> str:
    """A recorded name with its file's current path."""
    file, separator, rest = name.partition("::")
    return files.get(file, file) + separator + rest


def _by_short_name(names: Iterable[str]) -> dict[str, str]:
    """Other runners list ``TestRead`` and report ``pkg::TestRead``."""
    return {name_and_class(name)[0]: name for name in names if "::" in name}


def _parts(file: str) -> list[str]:
    return file.replace("\\", "/").split("/")


def _tails(file: str) -> list[tuple[str, ...]]:
    parts = _parts(file)[-_LONGEST_TAIL:]
    return [tuple(parts[start:]) for start in reversed(range(len(parts)))]


def _overlap(old: str, new: str) -> int:
    """How many trailing path parts agree; 0 if only the names do and both have other folders."""
    pairs = list(zip(reversed(_parts(old)), reversed(_parts(new)), strict=False))
    same = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return same if same > 1 or same == len(pairs) else 0


def _roots(overlap: int, old: str, new: str) -> tuple[str, str]:
    return "/".join(_parts(old)[:-overlap]), "/".join(_parts(new)[:-overlap])
