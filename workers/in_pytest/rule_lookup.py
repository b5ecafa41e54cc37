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
from ...durations.project import project_root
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
from .markers import RuleMatcher, needs_of

_NO_RULE = 0
"""Rules count from 1. This number asks for a special process that has no rule's variables."""


class RuleLookup:
    """Says what a test needs, and whether this process has the environment for a file."""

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
        self._matcher = RuleMatcher(self.rules)
        self._files: dict[Path, str] = {}
        self._environments: dict[Path, Environment] = {}

    @property
    def has_special_environment(self) -> bool:
        """Whether this process was started with a rule's variables, or as a rank."""
        return self.environment not in (None, PLAIN)

    def rules_for(self, test: str, item: pytest.Item) -> list[Rule]:
        if not self.rules:
            return []
        return self._matcher.rules_for(self._id_from_root(test, item), item)

    def needs_of(self, test: str, item: pytest.Item) -> Needs | None:
        """What rules and markers declare for a test. A malformed marker raises ValueError."""
        needs = needs_of(item, self.rules_for(test, item))
        if needs and needs.environment == PLAIN and self.environment_of_file(item.path) != PLAIN:
            # A rule exempts it from its file's ranks, and no ordinary process imports that file.
            return replace(needs, env=(_NO_RULE,))
        return needs

    def environment_of_file(self, path: Path) -> Environment:
        if not self.rules:
            return PLAIN
        if path not in self._environments:
            self._environments[path] = environment_of_file(self.rules, self._path_from_root(path))
        return self._environments[path]

    def is_left_to_others(self, path: Path) -> bool:
        """Whether this is an ordinary process, and the file needs a special one."""
        return self.environment == PLAIN and self.environment_of_file(path) != PLAIN

    def owns_file(self, path: Path) -> bool:
        """Whether this process is the one to say which tests a file has."""
        return self.environment in (None, self.environment_of_file(path))

    def is_foreign(self, path: Path) -> bool:
        """Whether a file needs variables that the tests of this process must not see."""
        return self.environment is not None and self._missing_for(path) != PLAIN

    @contextlib.contextmanager
    def lending_environment(self, path: Path) -> Iterator[None]:
        """Set the variables that a file needs and this process lacks, while the file is imported.

        This is for a process that only looks at the tests, as a plan does, and so imports every
        file.
        """
        lacking = self._missing_for(path)
        variables = variables_of(self.rules, lacking)
        if lacking.ranks:
            variables |= rank_variables(1)[0]  # The only one, since the import may wait for all.
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            yield

    def _missing_for(self, path: Path) -> Environment:
        """The part of a file's environment that this process does not have."""
        needed = self.environment_of_file(path)
        own = self.environment or PLAIN
        has_variables = set(needed.rules) <= set(own.rules)
        has_ranks_or_exemption = own.ranks or _NO_RULE in own.rules
        missing_rules = () if has_variables else needed.rules
        missing_ranks = 0 if has_ranks_or_exemption else needed.ranks
        return Environment(missing_rules, missing_ranks)

    def warn_of_unmatched(
        self, items: Mapping[str, pytest.Item], unseen: Collection[Path], searched: Collection[Path]
    ) -> list[str]:
        """A warning for each part of a rule that matches nothing.

        `items` are all that this process has collected in the `searched` folders, and `unseen` the
        files there that it has not imported to the end.
        """
        if not self.rules:
            return []
        tests = {self._id_from_root(test, item): item for test, item in items.items()}
        unseen_files = [self._path_from_root(path) for path in unseen]
        has_seen_all = self._searches_whole_suite and not unseen_files
        warnings = []
        for rule in self.rules:
            where = f"rule {rule.number} of [tool.shardctl]"
            for pattern in rule.tests:
                if not self._may_match(pattern, tests, unseen_files, searched):
                    warnings.append(f"{where}: {quote(pattern)} matches no test")
            if rule.markers and has_seen_all and not self._selects_any(rule, tests):
                warnings.append(f"{where}: {quote(rule.markers)} matches no test")
        return warnings

    @property
    def _searches_whole_suite(self) -> bool:
        """False if the command line names paths."""
        return self._config.args_source != pytest.Config.ArgsSource.ARGS

    def _selects_any(self, rule: Rule, tests: Mapping[str, pytest.Item]) -> bool:
        return any(rule in self._matcher.rules_for(test, item) for test, item in tests.items())

    def _may_match(
        self,
        pattern: str,
        tests: Collection[str],
        unseen_files: list[str],
        searched: Collection[Path],
    ) -> bool:
        """Whether a pattern matches a test, or could match one that this process has not seen."""
        file_pattern = pattern.partition("::")[0]
        if not self._was_searched(file_pattern, searched):
            return True
        if any(matches(file_pattern, file) for file in unseen_files):
            return True
        return any(matches(pattern, test) for test in tests)

    def _was_searched(self, file_pattern: str, searched: Collection[Path]) -> bool:
        """False if a pattern may match files that this run's arguments leave out."""
        before_wildcards = re.split(r"[^/]*[*?]", file_pattern, maxsplit=1)[0]
        start = Path(os.path.normpath(self._root / before_wildcards))
        if not os.path.exists(start):  # Then no run finds anything there.
            return True
        if self._config.option.ignore or self._config.option.ignore_glob:
            return False
        if self._searches_whole_suite and any(folder.is_relative_to(start) for folder in searched):
            return True
        return any(start.is_relative_to(folder) for folder in searched)

    def _id_from_root(self, test: str, item: pytest.Item) -> str:
        """A test's id as rules spell it: from their file's folder, not from pytest's rootdir."""
        _, separator, rest = test.partition("::")
        return self._path_from_root(item.path) + separator + rest

    def _path_from_root(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = os.path.relpath(path, self._root)
        return self._files[path]


def _refuse_other_rules(tests: Path, root: Path) -> None:
    """Refuse tests whose own rules were not read, since they might pass only without them."""
    folder = folder_of_rules(tests)
    if folder is not None and not folder.samefile(root):
        raise ShardctlError(
            f"{folder / 'pyproject.toml'} has rules for these tests, which are not read from here",
            hint=f"run the command in {folder}",
        )
