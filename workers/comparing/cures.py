"""The rules for ``pyproject.toml`` that remove the causes of differences."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import msgspec

from ...durations.ids import file_of, function_of
from ...durations.secrets import Secrets
from ...scheduler.results.events import Needs
from ...scheduler.ties import Ties
from .causes import Cause, CauseKind
from .sharing import SharedResource

_MOST_FUNCTIONS_OF_FILE = 3
"""With more, a rule names the file: that is shorter, and covers the next test of the kind."""


@dataclass(frozen=True)
class CureRule:
    tests: list[str]
    """Functions and files, from pytest's rootdir."""
    key: str
    value: str | int | bool


def cure_key(cause: Cause) -> str | None:
    """The key of the rule that cures a cause. None if no setting does."""
    if cause.shared is not None:
        return _key_for_sharing(cause.shared)
    return _KEY_BY_KIND.get(cause.kind)


_KEY_BY_KIND = {
    CauseKind.NEEDS_EARLIER: "group",
    CauseKind.SPOILED_BY_EARLIER: "isolate",
    CauseKind.CHANCE: "retries",
    CauseKind.OVERLAP: "exclusive",
}
_VALUES: dict[str, int | bool] = {"isolate": True, "retries": 2, "exclusive": True}


def _key_for_sharing(shared: SharedResource) -> str:
    """A lock keeps tests apart and lets them run anywhere, so it is best where it suffices.

    It does not cover a fixture that outlives its test, and it keeps no order between a test that
    writes a file and one that reads it. A group does both.
    """
    each_makes_its_own = shared.writers == shared.tests or shared.resource.kind == "server"
    if each_makes_its_own and not shared.by_shared_fixture:
        return "lock"
    return "group"


def cure_rules(
    causes: Mapping[str, Cause],
    at_risk: Iterable[SharedResource],
    all_tests: Collection[str],
    needs: Mapping[str, Needs],
) -> list[CureRule]:
    """`at_risk` have made no test differ yet. `needs` are the settings that tests already have.

    The first rule that sets a key wins, so these rules belong before the project's own.
    """
    resources = {shared.resource: shared for shared in at_risk}
    groups: list[Collection[str]] = []
    tests_by_key: dict[str, list[str]] = defaultdict(list)
    for test, cause in causes.items():
        key = cure_key(cause)
        if cause.shared is not None:
            resources[cause.shared.resource] = cause.shared
        elif key == "group":
            groups.append([*cause.earlier, test])
        elif key is not None and not getattr(needs.get(test), key, None):
            tests_by_key[key].append(test)
    locks: dict[frozenset[str], str] = {}
    for shared in resources.values():
        if _key_for_sharing(shared) == "group":
            groups.append(shared.tests)
        else:  # Tests that share ten files need only one lock.
            locks.setdefault(frozenset(shared.tests), _lock_name(shared))
    patterns = _PatternChooser(all_tests)
    rules = [CureRule(patterns.covering(tests), "lock", name) for tests, name in locks.items()]
    whole_groups = [_with_their_groups(tests, needs) for tests in groups]
    for members in _joined([patterns.covering(tests) for tests in whole_groups]):
        rules.append(CureRule(members, "group", members[0]))
    for key, tests in tests_by_key.items():
        # A whole file's retries would forgive tests that nothing has shown to be flaky.
        functions = sorted({function_of(test) for test in tests})
        rules.append(CureRule(functions, key, _VALUES[key]))
    return rules


def _with_their_groups(tests: Collection[str], needs: Mapping[str, Needs]) -> set[str]:
    """A new group replaces a test's old one, so it must take in the old one's other tests."""
    old_groups = {needs[test].group for test in tests if test in needs} - {None}
    companions = [test for test, declared in needs.items() if declared.group in old_groups]
    return {*tests, *companions}


def as_toml(rules: Iterable[CureRule], path_prefix: str) -> str:
    """`path_prefix` leads from the folder of ``pyproject.toml`` to pytest's rootdir."""
    tables = []
    for rule in rules:
        tests = [_toml_value(posixpath.join(path_prefix, test)) for test in rule.tests]
        lines = ["[[tool.shardctl.rules]]"]
        if len(tests) == 1:
            lines.append(f"tests = [{tests[0]}]")
        else:
            lines += ["tests = [", *(f"    {test}," for test in tests), "]"]
        lines.append(f"{rule.key} = {_toml_value(rule.value)}")
        tables.append("\n".join(lines))
    return "\n\n".join(tables)


def _toml_value(value: str | int | bool) -> str:
    """JSON writes strings, numbers and booleans as TOML does."""
    return msgspec.json.encode(value).decode()


def _lock_name(shared: SharedResource) -> str:
    resource = shared.resource
    if resource.kind == "file":
        name = posixpath.basename(resource.name)
    else:
        name = f"{resource.kind}-{resource.name}"
    return Secrets.of_process().in_text(name)


class _PatternChooser:
    def __init__(self, all_tests: Iterable[str]) -> None:
        self._functions_of_file = _functions_by_file(all_tests)

    def covering(self, tests: Iterable[str]) -> list[str]:
        patterns: list[str] = []
        for file, functions in sorted(_functions_by_file(tests).items()):
            is_whole_file = functions >= self._functions_of_file[file]
            if is_whole_file or len(functions) > _MOST_FUNCTIONS_OF_FILE:
                patterns.append(file)
            else:
                patterns += sorted(functions)
        return patterns


def _functions_by_file(tests: Iterable[str]) -> dict[str, set[str]]:
    functions: dict[str, set[str]] = defaultdict(set)
    for test in tests:
        functions[file_of(test)].add(function_of(test))
    return functions


def _joined(groups: list[list[str]]) -> list[list[str]]:
    """A test can be in only one group, so groups that have a test in common become one."""
    all_patterns = {pattern for patterns in groups for pattern in patterns}
    ties = Ties()
    for patterns in groups:
        for pattern in patterns:
            ties.tie(patterns[0], pattern)
            if file_of(pattern) in all_patterns:
                ties.tie(pattern, file_of(pattern))
    members: dict[str, list[str]] = defaultdict(list)
    for pattern in sorted(all_patterns):
        is_covered_by_file = pattern != file_of(pattern) and file_of(pattern) in all_patterns
        if not is_covered_by_file:
            members[ties.leader(pattern)].append(pattern)
    return list(members.values())
