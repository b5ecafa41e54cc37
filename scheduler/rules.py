"""``[[tool.shardctl.rules]]``: settings for some tests, given without editing them."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..durations.errors import ShardctlError, quote
from ..durations.secrets import note_variables_of_children
from ..durations.settings.lookup import read_table
from .declarations import KEYS, convert
from .results.events import Environment

_SELECTORS = ("tests", "markers")
_HINT = 'write each as [[tool.shardctl.rules]], with tests = ["..."] or markers = "..."'


@dataclass(frozen=True)
class Rule:
    number: int
    """From 1, in the order of the file."""
    tests: list[str] = field(default_factory=list)
    markers: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    """By the names of `Needs`' fields."""
    env: dict[str, str] = field(default_factory=dict)

    def covers(self, name: str) -> bool:
        """Whether its `tests` allow a test or a file. Its `markers` may still leave a test out."""
        return not self.tests or any(matches(pattern, name) for pattern in self.tests)

    def covers_whole(self, file: str) -> bool:
        """Whether it applies to every test of a file, whatever those turn out to be."""
        return not self.markers and self.covers(file)


def matches(pattern: str, name: str) -> bool:
    """A pattern names a test, or what holds it: its function, class, file or folder."""
    return _compiled(pattern)(name) is not None


def folder_of_rules(start: Path) -> Path | None:
    """The nearest that has any, up to the checkout's top. pytest's file may lie below theirs."""
    for folder in (start, *start.parents):
        if "rules" in read_table(folder / "pyproject.toml"):
            return folder
        if os.path.exists(folder / ".git"):
            break
    return None


def load_rules(root: Path) -> list[Rule]:
    file = (folder_of_rules(root) or root) / "pyproject.toml"
    tables = read_table(file).get("rules", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ShardctlError(f"{file}: tool.shardctl.rules is no list of tables", hint=_HINT)
    rules = [_read(file, number, table) for number, table in enumerate(tables, 1)]
    for rule in rules:
        note_variables_of_children(rule.env)
    return rules


def refuse_unsupervised(rules: Iterable[Rule], keys: Iterable[str], runner: str) -> None:
    """Ignoring these keys would give another result than ``shardctl run`` does."""
    for rule in rules:
        given = {"env": rule.env, **rule.values}
        for key in (key for key in keys if given.get(key) not in (None, 0, "none", {})):
            raise ShardctlError(
                f"rule {rule.number} of [tool.shardctl] sets {key}, which {runner} cannot honour",
                hint="use `shardctl run`, or `pytest -n N --shardctl`",
            )


def environment_of(rules: Sequence[Rule], ranks: int = 0) -> Environment:
    """What the process of a test with these rules starts with. `ranks` is its marker's."""
    ranks = next((rule.values["ranks"] for rule in rules if "ranks" in rule.values), ranks)
    return Environment(tuple(rule.number for rule in rules if rule.env), ranks)


def environment_of_file(rules: Iterable[Rule], file: str) -> Environment:
    """The only one in which a file may be imported to find its tests."""
    return environment_of([rule for rule in rules if rule.covers_whole(file)])


def variables_of(rules: Sequence[Rule], environment: Environment) -> dict[str, str]:
    variables: dict[str, str] = {}
    for rule in rules:
        if rule.number in environment.rules:
            variables = rule.env | variables
    return variables


@cache
def _compiled(pattern: str) -> Callable[[str], object]:
    """Brackets stand for themselves, since test ids are full of them."""
    path, separator, rest = pattern.partition("::")
    path = path.replace("\\", "/").removeprefix("./").rstrip("/")
    if path in ("", ".") and not separator:
        path = "*"
    parts = re.split(r"(\*\*/|\*+|\?)", path + separator + rest)
    wildcards = {"**/": "(?:.*/)?", "?": "."}
    expression = "".join(
        wildcards.get(part, ".*") if at % 2 else re.escape(part) for at, part in enumerate(parts)
    )
    return re.compile(rf"{expression}(?:$|/|::|\[|#)", re.DOTALL).match


def _read(file: Path, number: int, table: Mapping[str, Any]) -> Rule:
    def refuse(complaint: str, hint: str) -> ShardctlError:
        return ShardctlError(f"{file}: rule {number} of [tool.shardctl] {complaint}", hint=hint)

    given = {key.replace("-", "_"): value for key, value in table.items()}
    known = [*_SELECTORS, "env", *KEYS]
    for key in sorted(given.keys() - set(known)):
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"a rule takes {', '.join(known)}"
        raise refuse(f"has no key {quote(key)}", hint)
    tests, markers = given.pop("tests", []), given.pop("markers", "")
    tests = [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list) or not all(isinstance(each, str) and each for each in tests):
        raise refuse(f"has tests = {quote(tests)}", "give a list of paths, test ids or globs")
    if not isinstance(markers, str):
        raise refuse(f"has markers = {quote(markers)}", "give an expression as pytest's -m takes")
    if not (tests or markers.strip()):
        raise refuse("selects no tests", _HINT)
    env = _variables(given.pop("env", {}))
    if env is None:
        raise refuse("has an env that is no table of variables", 'write env = { NAME = "value" }')
    for name, value in env.items():
        try:
            os.fsencode(name + value)
        except UnicodeEncodeError:
            complaint = f"sets {quote(name)} to text that this locale cannot hold"
            raise refuse(complaint, "use a UTF-8 locale, or set PYTHONUTF8=1") from None
    values = {}
    for key, value in given.items():
        try:
            values[key] = convert(key, value)
        except ValueError as error:
            raise refuse(f"has {key} = {quote(value)}", str(error)) from None
    return Rule(number, tests, markers.strip(), values, env)


def _variables(table: object) -> dict[str, str] | None:
    """None if it is no such table. A boolean is refused, since programs spell it differently."""
    if not isinstance(table, dict) or any(type(each) not in (str, int) for each in table.values()):
        return None
    variables = {name: str(value) for name, value in table.items()}
    is_valid = all(re.fullmatch(r"[^=\0]+", name) for name in variables)
    return variables if is_valid and "\0" not in "".join(variables.values()) else None
