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
_SWITCHED_OFF: tuple[object, ...] = (None, 0, "none", {})
"""The values by which a rule asks for nothing."""
_WILDCARDS = {"**/": "(?:.*/)?", "?": "."}
"""As regular expressions. Any other run of stars matches any text."""
_HINT = 'write each as [[tool.shardctl.rules]], with tests = ["..."] or markers = "..."'


@dataclass(frozen=True)
class Rule:
    """One table of ``[[tool.shardctl.rules]]``, checked and converted."""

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
    """The nearest folder with rules, up to the checkout's top. pytest's root may lie below it."""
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
    rules = [_read_rule(file, number, table) for number, table in enumerate(tables, 1)]
    for rule in rules:
        note_variables_of_children(rule.env)
    return rules


def refuse_unsupervised(rules: Iterable[Rule], keys: Iterable[str], runner: str) -> None:
    """Raise if a rule sets one of `keys`. Ignoring it would change the result of the run."""
    for rule in rules:
        given = {"env": rule.env, **rule.values}
        for key in keys:
            if given.get(key) in _SWITCHED_OFF:
                continue
            raise ShardctlError(
                f"rule {rule.number} of [tool.shardctl] sets {key}, which {runner} cannot honour",
                hint="use `shardctl run`, or `pytest -n N --shardctl`",
            )


def environment_of(rules: Sequence[Rule], ranks: int = 0) -> Environment:
    """What the process of a test with these rules starts with. `ranks` is its marker's."""
    for rule in rules:
        if "ranks" in rule.values:
            ranks = rule.values["ranks"]
            break
    rules_with_env = tuple(rule.number for rule in rules if rule.env)
    return Environment(rules_with_env, ranks)


def environment_of_file(rules: Iterable[Rule], file: str) -> Environment:
    """The only environment in which a file may be imported to find its tests."""
    return environment_of([rule for rule in rules if rule.covers_whole(file)])


def variables_of(rules: Sequence[Rule], environment: Environment) -> dict[str, str]:
    """The variables of an environment. Where two rules set the same one, the first rule wins."""
    variables: dict[str, str] = {}
    for rule in rules:
        if rule.number in environment.rules:
            variables = rule.env | variables
    return variables


@cache
def _compiled(pattern: str) -> Callable[[str], object]:
    """A pattern's match function. Brackets stand for themselves, since ids are full of them."""
    path, separator, rest = pattern.partition("::")
    path = path.replace("\\", "/").removeprefix("./").rstrip("/")
    if path in ("", ".") and not separator:
        path = "*"
    parts = re.split(r"(\*\*/|\*+|\?)", path + separator + rest)
    expression = ""
    for index, part in enumerate(parts):
        is_wildcard = index % 2 == 1  # `split` puts each wildcard between two literal parts.
        expression += _WILDCARDS.get(part, ".*") if is_wildcard else re.escape(part)
    # The match must end where a part of the id ends: "test_a" does not name "test_ab".
    return re.compile(rf"{expression}(?:$|/|::|\[|#)", re.DOTALL).match


def _read_rule(file: Path, number: int, table: Mapping[str, Any]) -> Rule:
    def refuse(complaint: str, hint: str) -> ShardctlError:
        return ShardctlError(f"{file}: rule {number} of [tool.shardctl] {complaint}", hint=hint)

    given = {key.replace("-", "_"): value for key, value in table.items()}
    known = [*_SELECTORS, "env", *KEYS]
    for key in sorted(given.keys() - set(known)):
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"a rule takes {', '.join(known)}"
        raise refuse(f"has no key {quote(key)}", hint)

    tests = given.pop("tests", [])
    markers = given.pop("markers", "")
    if isinstance(tests, str):
        tests = [tests]
    if not isinstance(tests, list) or not all(isinstance(test, str) and test for test in tests):
        raise refuse(f"has tests = {quote(tests)}", "give a list of paths, test ids or globs")
    if not isinstance(markers, str):
        raise refuse(f"has markers = {quote(markers)}", "give an expression as pytest's -m takes")
    if not (tests or markers.strip()):
        raise refuse("selects no tests", _HINT)

    env = _read_variables(given.pop("env", {}))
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


def _read_variables(table: object) -> dict[str, str] | None:
    """A rule's ``env``, or None if it is no table of variables that a process can have."""
    if not isinstance(table, dict):
        return None
    variables = {}
    for name, value in table.items():
        # A boolean is refused, since programs spell it differently.
        if type(value) not in (str, int):
            return None
        if not re.fullmatch(r"[^=\0]+", name) or "\0" in str(value):
            return None
        variables[name] = str(value)
    return variables
