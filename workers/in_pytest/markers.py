"""What the scheduler must know about a test besides its id: what rules and markers declare."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytest

from ...durations.errors import quote
from ...scheduler.declarations import convert
from ...scheduler.results.events import Needs
from ...scheduler.rules import Rule, environment_of
from ..protocol import AppliedSetting
from .compat import marker_matcher

_ORIGIN_MARKER = "its marker"


class RuleMatcher:
    """Finds the rules that select a test, by its name and its markers."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [(rule, _marker_matcher_of(rule)) for rule in rules]

    def rules_for(self, name: str, item: pytest.Item) -> list[Rule]:
        """The rules that select a test. `name` is its id from the project's root."""
        return [rule for rule, is_marked in self._rules if rule.covers(name) and is_marked(item)]


def needs_of(item: pytest.Item, rules: Sequence[Rule]) -> Needs | None:
    """What a test needs, given the `rules` that select it. A malformed marker raises ValueError."""
    values: dict[str, Any] = {}
    for setting in applied_to(item, rules):
        if setting.key == "lock":
            locks = {*values.get("lock", ()), *setting.value}
            values["lock"] = tuple(sorted(locks))
        elif not setting.key.startswith("env."):
            values[setting.key] = setting.value
    if numbers := environment_of(rules).rules:
        values["env"] = numbers
    return Needs(**values) if values else None


def applied_to(item: pytest.Item, rules: Sequence[Rule]) -> list[AppliedSetting]:
    """A test's settings. The first rule that sets a key wins, and then the nearest marker."""
    found: list[AppliedSetting] = []
    for rule in rules:
        origin = f"rule {rule.number}"
        found += [AppliedSetting(key, value, origin) for key, value in rule.values.items()]
        found += [AppliedSetting(f"env.{name}", value, origin) for name, value in rule.env.items()]
    found += _settings_of_markers(item)
    applied: dict[object, AppliedSetting] = {}
    for setting in found:
        if setting.key == "lock":  # Locks add up, so only the same lock counts as a repeat.
            applied.setdefault((setting.key, setting.value), setting)
        else:
            applied.setdefault(setting.key, setting)
    return [setting for setting in applied.values() if setting.value is not None]


def _settings_of_markers(item: pytest.Item) -> list[AppliedSetting]:
    found = []
    groups = set()
    for mark in item.iter_markers():
        if mark.name == "xdist_group":
            name = mark.args[0] if mark.args else mark.kwargs.get("name", "default")
            groups.add(str(name))
        elif mark.name == "shardctl":
            if mark.args:
                raise ValueError("the shardctl marker takes only keywords, such as gpus=2")
            for key, value in mark.kwargs.items():
                found.append(AppliedSetting(key, _convert(key, value), _ORIGIN_MARKER))
    if groups:
        group = convert("group", "_".join(sorted(groups)))
        found.append(AppliedSetting("group", group, "xdist_group"))
    return found


def _convert(key: str, value: object) -> Any:
    """Check a marker's value, and convert it. None undoes what a marker further out has set."""
    if key == "env":
        raise ValueError("the shardctl marker comes too late for env: set it in a rule")
    try:
        return None if value is None else convert(key, value)
    except ValueError as error:
        raise ValueError(f"the shardctl marker has {key}={value!r}; {error}") from None


def _marker_matcher_of(rule: Rule) -> Callable[[pytest.Item], bool]:
    if not rule.markers:
        return lambda item: True
    try:
        return marker_matcher(rule.markers)
    except ValueError as error:
        raise pytest.UsageError(
            f"rule {rule.number} of [tool.shardctl] has markers = {quote(rule.markers)}: {error}\n"
            "hint: give an expression as pytest's -m takes"
        ) from None
