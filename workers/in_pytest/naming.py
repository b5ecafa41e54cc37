"""Test ids that are the same on every machine, and a name for what a command line selects."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pytest

from ...durations.ids import file_of, function_of, without_group
from ...durations.secrets import Secrets
from ...scheduler.digest import digest
from ..installed import INSTALL_FOLDERS
from ..text import clean
from .compat import own_option_names

FOLDERS = (pytest.Session, pytest.Directory)

_SELECTING_OPTIONS = (
    "keyword",
    "markexpr",
    "deselect",
    "ignore_glob",
    "doctestmodules",
    "lf",
    "stepwise",
)
_JUDGING_OPTIONS = ("pythonwarnings", "runxfail")
"""These leave the tests as they are, and change which of them pass."""

_MOST_PATHS = 20
"""A selection with more paths has their number and a digest instead."""

_ESCAPED_COLONS = "%3A%3A"
"""Stands for "::" in a file's name. In an id, the first "::" is where the file's name ends."""


def secrets_of(config: pytest.Config) -> Secrets:
    """The secrets that this process knows now, from its variables and all of pytest's options.

    Options can also come from ``addopts`` or a file, and a conftest.py may set variables.
    """
    given = [
        f"--{name}={value}" for name, value in vars(config.option).items() if type(value) is str
    ]
    return Secrets.of_process([*map(str, config.invocation_params.args), *given])


class ItemIds:
    """The ids of a session's items, as a run log has them."""

    def __init__(self) -> None:
        self.by_item: dict[pytest.Item, str] = {}
        self._copies: Counter[str] = Counter()

    def add(self, item: pytest.Item, name: str) -> None:
        """The second item with one name gets the suffix ``#2``."""
        self._copies[name] += 1
        copies = self._copies[name]
        self.by_item[item] = name if copies == 1 else f"{name}#{copies}"


def items_by_name(ids: Mapping[pytest.Item, str]) -> dict[str, list[pytest.Item]]:
    """Each item under its id, and also under its function, which stands for all its cases."""
    by_name: dict[str, list[pytest.Item]] = {}
    for item, test in ids.items():
        for name in {test, function_of(test)}:
            by_name.setdefault(name, []).append(item)
    return by_name


class NodeNames:
    """pytest's node ids, except that a file outside the rootdir is named as it is imported."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._paths: dict[Path, str] = {config.rootpath: ""}
        self.secrets = secrets_of(config)
        self._files: dict[pytest.Collector, str | None] = {}

    def path(self, path: Path) -> str:
        """The name of a file or folder in a test id."""
        if path not in self._paths:
            name = clean("/".join(self._parts_of_name(path)))
            self._paths[path] = name.replace("::", _ESCAPED_COLONS)
        return self._paths[path]

    def file(self, node: pytest.Item | pytest.Collector) -> str:
        """The file in which the walk has found a node. Such a file may collect from other files."""
        parent = node.parent
        if not isinstance(parent, pytest.Collector):
            return self.path(node.path)
        if parent not in self._files:
            self._files[parent] = None if isinstance(parent, FOLDERS) else self.file(parent)
        return self._files[parent] or self.path(node.path)

    def node(self, node: pytest.Item | pytest.Collector) -> str:
        """A test's id, or the name of a class, file or folder."""
        name = self.file(node)
        own_file = self.path(node.path)
        if own_file != name:
            name = f"{name}::{own_file}"
        within_file = node.nodeid
        for _ in range(own_file.count(_ESCAPED_COLONS) + 1):
            within_file = within_file.partition("::")[2]
        if not within_file and isinstance(node, pytest.Item):
            within_file = node.name
        if within_file:
            name = f"{name}::{clean(within_file)}"
        if "@" in within_file and node.get_closest_marker("xdist_group"):
            name = without_group(name)  # xdist 3.8 appends the group to the id.
        return self.secrets.in_test_id(name)

    def selection(self, roots: list[pytest.Item | pytest.Collector], unopened: list[str]) -> str:
        """The paths and options that decide which tests run, whatever their order or spelling.

        `unopened` are tests that the arguments name, and for which `roots` have only the file.
        """
        paths = {self.node(root) or "." for root in roots}
        paths -= {file_of(test) for test in unopened}
        paths |= {self.secrets.in_test_id(test) for test in unopened}
        words = sorted(paths)
        if len(words) > _MOST_PATHS:
            words = [f"{len(words)} paths ({digest(words)})"]
        for dest, value in sorted(self._selecting_options().items()):
            if isinstance(value, list):
                words += [f"{dest}={entry}" for entry in sorted(map(str, value))]
            elif value:
                words.append(f"{dest}={value}")
        return self.secrets.in_selection(clean(shlex.join(words)))

    def own_options(self) -> str:
        """A digest of the project's own options that were given a value, and of ``--cov``."""
        option = vars(self._config.option)
        names = sorted(own_option_names(self._config))
        words = [f"{name}={option[name]}" for name in names if _is_stable_value(option.get(name))]
        if option.get("cov_source") and not option.get("no_cov"):  # Without it there is no gate.
            words.append(f"cov={option['cov_source']}")
        if not words:
            return ""
        cleaned = [clean(word) for word in words]
        return digest(self.secrets.in_arguments(cleaned))

    def _selecting_options(self) -> dict[str, object]:
        """By `dest`, the value of each option that belongs in `selection`."""
        config = self._config
        here = config.invocation_params.dir
        ignored = [Path(os.path.abspath(here / path)) for path in config.option.ignore or ()]
        options: dict[str, object] = {"ignore": [self.path(path) for path in ignored]}
        named = config.getini("shardctl_selection_options")
        for dest in (*_SELECTING_OPTIONS, *_JUDGING_OPTIONS, *self._switches(), *named):
            options[dest] = getattr(config.option, dest, None)
        return options

    def _switches(self) -> list[str]:
        """The project's own on/off options, such as the customary ``--runslow``."""
        option = self._config.option
        return [name for name in own_option_names(self._config) if vars(option).get(name) is True]

    def _parts_of_name(self, path: Path) -> tuple[str, ...]:
        """The path from its install folder, the rootdir or its top package's folder."""
        root = self._config.rootpath
        parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts
        for index in reversed(range(len(parts))):
            if parts[index] in INSTALL_FOLDERS:
                return parts[index + 1 :]
        if path.is_relative_to(root):
            return parts
        packages = [
            folder for folder in (path, *path.parents) if (folder / "__init__.py").is_file()
        ]
        if packages:
            return path.relative_to(packages[-1].parent).parts
        return Path(os.path.relpath(path, root)).parts


def _is_stable_value(value: object) -> bool:
    """Whether a value is set, and reads alike in every process. An object shows its address."""
    parts = value if isinstance(value, list | tuple) else [value]
    return bool(value) and all(isinstance(part, str | int | float | Path) for part in parts)
