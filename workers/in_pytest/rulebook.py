"""The project's rules as one pytest process applies them: to its files, and to its tests."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pytest
from msgspec.structs import replace

from ...durations.errors import ShardctlError, quote
from ...durations.store.store_file import project_root
from ...scheduler.results.events import PLAIN, Environment, Needs
from ...scheduler.rules import (
    Rule,
    environment_of_file,
    folder_of_rules,
    load_rules,
    matches,
    variables_of,
)
from ..ports import rank_variables
from .markers import Declarations, needs_of

_NO_RULE = 0


class RuleLookup:
    def __init__(self, config: pytest.Config) -> None:
        self.environment: Environment | None = None
        """What this process was started with. None if it only looks at the tests."""
        self._config = config
        try:
            here = project_root(config.invocation_params.dir)
            self._root = folder_of_rules(here) or here
            self.rules = load_rules(self._root)
            _refuse_other_rules(config.rootpath, self._root)
        except ShardctlError as error:
            raise pytest.UsageError(str(error)) from error
        self._declarations = Declarations(self.rules)
        self._files: dict[Path, str] = {}
        self._environments: dict[Path, Environment] = {}

    def rules_for(self, test: str, item: pytest.Item) -> list[Rule]:
        return self._declarations.rules_for(self._from_root(test, item), item) if self.rules else []

    def needs_of(self, test: str, item: pytest.Item) -> Needs | None:
        """A malformed marker raises ValueError."""
        needs = needs_of(item, self.rules_for(test, item))
        if needs and needs.environment == PLAIN and self.environment_of_file(item.path) != PLAIN:
            # A rule exempts it from its file's ranks, and no ordinary process imports that file.
            return replace(needs, env=(_NO_RULE,))
        return needs

    def environment_of_file(self, path: Path) -> Environment:
        if not self.rules:
            return PLAIN
        if path not in self._environments:
            self._environments[path] = environment_of_file(self.rules, self._file(path))
        return self._environments[path]

    def is_left_to_others(self, path: Path) -> bool:
        """Whether this is an ordinary process, and the file needs a special one."""
        return self.environment == PLAIN and self.environment_of_file(path) != PLAIN

    def finds(self, path: Path) -> bool:
        """Whether this process is the one to say which tests a file has."""
        return self.environment in (None, self.environment_of_file(path))

    def is_foreign(self, path: Path) -> bool:
        """Whether a file needs variables that the tests of this process must not see."""
        return self.environment is not None and self._lacks(path) != PLAIN

    @contextlib.contextmanager
    def lending_environment(self, path: Path) -> Iterator[None]:
        """For a process that only looks at the tests, as a plan does, and so imports every file."""
        lacking = self._lacks(path)
        variables = variables_of(self.rules, lacking)
        if lacking.ranks:
            variables |= rank_variables(1)[0]  # The only one, since the import may wait for all.
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            yield

    def _lacks(self, path: Path) -> Environment:
        needed, own = self.environment_of_file(path), self.environment or PLAIN
        rules = () if set(needed.rules) <= set(own.rules) else needed.rules
        return Environment(rules, 0 if own.ranks or _NO_RULE in own.rules else needed.ranks)

    def unmatched(
        self, items: Mapping[str, pytest.Item], unseen: Collection[Path], searched: Collection[Path]
    ) -> list[str]:
        """A warning for each part of a rule that matches nothing.

        `items` are all that this process has collected in the `searched` folders, and `unseen` the
        files there that it has not imported to the end.
        """
        if not self.rules:
            return []
        names = {self._from_root(test, item): item for test, item in items.items()}
        files = [self._file(path) for path in unseen]
        warnings = []
        for rule in self.rules:
            where = f"rule {rule.number} of [tool.shardctl]"
            for pattern in rule.tests:
                in_sight = self._is_in_sight(pattern, searched)
                path = pattern.partition("::")[0]
                may_match = not in_sight or any(matches(path, file) for file in files)
                if not (may_match or any(matches(pattern, name) for name in names)):
                    warnings.append(f"{where}: {quote(pattern)} matches no test")
            is_whole = self._config.args_source != pytest.Config.ArgsSource.ARGS and not files
            if rule.markers and is_whole:
                selecting = (self._declarations.rules_for(*pair) for pair in names.items())
                if not any(rule in rules for rules in selecting):
                    warnings.append(f"{where}: {quote(rule.markers)} matches no test")
        return warnings

    def _is_in_sight(self, pattern: str, searched: Collection[Path]) -> bool:
        """False if a pattern may match tests that this run's arguments leave out."""
        path = pattern.partition("::")[0]
        fixed = re.split(r"[^/]*[*?]", path, maxsplit=1)[0]
        start = Path(os.path.normpath(self._root / fixed))
        is_whole = self._config.args_source != pytest.Config.ArgsSource.ARGS
        if not os.path.exists(start):
            return True
        if self._config.option.ignore or self._config.option.ignore_glob:
            return False
        is_above = is_whole and any(folder.is_relative_to(start) for folder in searched)
        return is_above or any(map(start.is_relative_to, searched))

    def _from_root(self, test: str, item: pytest.Item) -> str:
        """Test ids start at pytest's rootdir, and a rule's paths at the folder of its file."""
        _, separator, rest = test.partition("::")
        return self._file(item.path) + separator + rest

    def _file(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = os.path.relpath(path, self._root)
        return self._files[path]


def _refuse_other_rules(tests: Path, root: Path) -> None:
    """Without their rules, tests may pass that fail with them."""
    folder = folder_of_rules(tests)
    if folder is not None and not folder.samefile(root):
        raise ShardctlError(
            f"{folder / 'pyproject.toml'} has rules for these tests, which are not read from here",
            hint=f"run the command in {folder}",
        )
