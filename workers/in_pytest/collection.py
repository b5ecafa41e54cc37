"""A pytest plugin that imports only the files that it is told to, all before the first test."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Generator, Iterable, Sequence
from pathlib import Path

import pytest
from msgspec.structs import replace

from ...scheduler.results.events import (
    PLAIN,
    Collected,
    Environment,
    Event,
    Needs,
    Uncollected,
    Walk,
)
from ..clock import now
from ..text import clean
from .compat import Node, imported_module
from .groups import groups_of
from .heap import Freezer, little_garbage_collection
from .imports import ImportTimer
from .known_plugins import is_judged_by_file
from .naming import FOLDERS, Names
from .reports import detail_of, message_of
from .rulebook import RuleLookup
from .signatures import is_excused, parameters_of, parametrized_of, signature_of
from .walk import Walker

_Reporting = Generator[None, pytest.CollectReport, pytest.CollectReport]

_MIXED_GROUP = "its group must share a process, and the group's tests differ in env or ranks"


class FileImporter:
    """`preset` and `choose` say which files: see `Walker`."""

    def __init__(
        self,
        config: pytest.Config,
        *,
        preset: Callable[[], Container[str] | None],
        choose: Callable[[Walk], Collection[str]],
        emit: Callable[[Event], None],
        importing: Callable[[str], None] = lambda file: None,
    ) -> None:
        self.rulebook = RuleLookup(config)  # First, since a rule's secret is masked in names.
        self.names = Names(config)
        self.items: dict[str, pytest.Item] = {}
        self.order: list[str] = []
        """The id of each of the session's items. An item that is listed twice has two."""
        self.selected: list[pytest.Item] = []
        """What plain pytest would run of the imported files, other shards' tests included."""
        self.refusals: dict[pytest.Item, str] = {}
        """Tests that must fail in set-up, unless they are skipped anyway, and why."""
        self.has_collected = False
        """pytest calls ``pytest_collection_finish`` also when collection has broken off."""
        self.import_seconds = 0.0
        self._config, self._emit, self._importing = config, emit, importing
        self.walker = Walker(self.names, preset, choose, self.rulebook.is_left_to_others)
        self.needs: dict[str, Needs] = {}
        self.locks: dict[pytest.Item, tuple[str, ...]] = {}
        self._uncollected: list[Path] = []
        self._timer = ImportTimer(emit)
        self._began: dict[str, float] = {}
        self._generated: list[pytest.Item] = []
        self._turns: dict[pytest.Item, deque[str]] = defaultdict(deque)
        self._file_by_test: dict[str, str] = {}
        self._by_nodeid: dict[str, pytest.Item] = {}
        config.pluginmanager.register(Freezer(config), "shardctl-freezer")
        # A file that fails to import must not keep the other files' tests from running.
        config.option.continue_on_collection_errors = True

    def describe(self, session: pytest.Session) -> list[Collected]:
        """Name the session's items, and say what each imported file holds."""
        self.order = [self._name(item) for item in session.items]
        self.selected, selected = list(session.items), dict(self.items)
        left_out = set(self._generated).difference(session.items)
        deselected = [self._name(item) for item in self._generated if item in left_out]
        files = {self.names.path(node.path): self._describe(node) for node in self.walker.taken}
        for tests, is_selected in ((self.order, True), (deselected, False)):
            for test in tests:
                file = self._file_by_test[test] = self.names.file(self.items[test])
                collected = files.setdefault(file, Collected(file=file, partial=True))
                (collected.tests if is_selected else collected.deselected).append(test)
        self.needs = needs = self._needs(selected)
        self._leave_to_others(files)
        is_special = self.rulebook.environment not in (None, PLAIN)
        has_left_files_out = self.walker.has_left_files_out
        for collected in files.values():
            own = {test: selected[test] for test in collected.tests}
            collected.needs = {test: needs[test] for test in own if test in needs}
            collected.values, collected.unordered = parameters_of(own)
            collected.parametrized = parametrized_of(own)
            collected.signature = signature_of(own, collected.values)
            collected.excused = [
                t for t, item in own.items() if self._may_run(t) and is_excused(item)
            ]
            collected.apart, collected.special = has_left_files_out and not is_special, is_special
            collected.one_shard = is_judged_by_file(own.values(), self._config)
        self._generated = []
        return list(files.values())

    def rule_warnings(self) -> list[str]:
        """Only a process that has imported all that it may can tell that a rule matches nothing."""
        walker = self.walker
        if self.rulebook.environment not in (None, PLAIN) or walker.has_left_files_out:
            return []
        unseen = [*walker.left_to_others, *self._uncollected]
        return self.rulebook.unmatched(self.items, unseen, walker.searched)

    def refuse_declared(self, keys: Sequence[str], runner: str) -> None:
        """Fail the tests whose markers ask for what cannot be had here."""
        for test, needs in self.needs.items():
            for key in (key for key in keys if getattr(needs, key) not in (None, 0, "none", ())):
                why = f"its marker sets {key}, which {runner} cannot honour: use `shardctl run`"
                self.refusals[self.items[test]] = why

    def keep_only(self, session: pytest.Session, tests: Sequence[str]) -> None:
        """Have pytest run these tests in this order, and count its others as deselected."""
        items = [self.items[test] for test in tests]
        kept = set(items)
        if others := [item for item in session.items if item not in kept]:
            session.config.hook.pytest_deselected(items=others)
        session.items[:], self.order = items, list(tests)

    def forget_files(self, session: pytest.Session, files: Container[str]) -> None:
        """Go on as if these files had not been collected. Call after `describe`."""
        self.order = [test for test in self.order if self._file_by_test[test] not in files]
        session.items[:] = [self.items[test] for test in self.order]

    def expect(self, tests: Iterable[str]) -> None:
        """Say which tests are about to run, so that each turn of an item gets its own id."""
        self._turns.clear()
        for test in tests:
            self._turns[self.items[test]].append(test)

    def begin_turn(self, item: pytest.Item) -> str:
        """The id under which an item runs now."""
        turns = self._turns.get(item)
        if not turns:
            return self.names.node(item)
        return turns.popleft() if len(turns) > 1 else turns[0]

    def with_nodeid(self, nodeid: str) -> pytest.Item | None:
        if not self._by_nodeid:
            self._by_nodeid = {item.nodeid: item for item in self.items.values()}
        return self._by_nodeid.get(nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with little_garbage_collection(), contextlib.closing(self.walker):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Reporting:
        if isinstance(collector, pytest.Session) and not self.walker.has_begun:
            if self.rulebook.rules:
                self.walker.keep_closed(collector, self.rulebook.is_foreign)
            report = yield
            report.result = self.walker.begin(collector, report.result)
        elif isinstance(collector, FOLDERS):
            report = yield
        else:
            report = yield from self._timed(collector)
        if not report.passed:
            self._uncollected.append(collector.path)
            self._emit(
                Uncollected(
                    name=self.names.node(collector) or ".",
                    outcome="skipped" if report.skipped else "error",
                    message=message_of(report),
                    detail="" if report.skipped else detail_of(report, collector.config),
                )
            )
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, None, None]:
        self.walker.end(self._config)
        yield
        self.has_collected = self.walker.has_begun

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._generated.append(item)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item in self.refusals:
            pytest.fail(self.refusals[item], pytrace=False)

    def _timed(self, collector: pytest.Collector) -> _Reporting:
        file = self.names.file(collector)
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self._began.setdefault(file, now())
            self._importing(file)
            self.walker.before_import(collector)
        start = now()
        with (
            self._timer.timing(file, collector.path.stem if is_file else None),
            self.rulebook.lending_environment(collector.path),
        ):
            report = yield
        self.import_seconds += now() - start
        return report

    def _name(self, item: pytest.Item) -> str:
        test = name = self.names.node(item)
        copies = 1
        while test in self.items:
            copies += 1
            test = f"{name}#{copies}"
        self.items[test] = item
        return test

    def _describe(self, node: Node) -> Collected:
        file = self.names.path(node.path)
        return Collected(
            file=file,
            time=self._began.get(file, 0.0),
            seconds=max(self._timer.seconds[file], 0.0),
            partial=not isinstance(node, pytest.File),
            libraries=self._timer.libraries(file, imported_module(node)),
        )

    def _needs(self, items: dict[str, pytest.Item]) -> dict[str, Needs]:
        needs: dict[str, Needs] = {}
        for test, item in items.items():
            try:
                if declared := self.rulebook.needs_of(test, item):
                    needs[test] = declared
                    self.locks[item] = declared.lock
            except ValueError as error:
                self.refusals[item] = clean(str(error))
        named = {test: each.group for test, each in needs.items() if each.group is not None}
        environments: dict[str, set[Environment]] = defaultdict(set)
        groups = groups_of(items, named)
        for test, group in groups.items():
            needs[test] = replace(needs.get(test, Needs()), group=self.names.secrets.in_data(group))
            environments[group].add(needs[test].environment)
        for test in (test for test, group in groups.items() if len(environments[group]) > 1):
            self.refusals[items[test]] = _MIXED_GROUP
        return needs

    def _may_run(self, test: str) -> bool:
        """If not, its skip may depend on variables that only its own process has."""
        environment = self.needs[test].environment if test in self.needs else PLAIN
        return self.rulebook.environment in (None, environment)

    def _leave_to_others(self, files: dict[str, Collected]) -> None:
        """Of a file that another process finds, a special one reports only the tests for it."""
        own = self.rulebook.environment
        if own in (None, PLAIN):
            return
        finds = {self.names.path(n.path) for n in self.walker.taken if self.rulebook.finds(n.path)}
        for file in files.keys() - finds:
            tests = [t for t in files[file].tests if self.needs.get(t, Needs()).environment == own]
            files[file] = replace(files[file], tests=tests, deselected=[], partial=True)
        kept = {test for collected in files.values() for test in collected.tests}
        self.order = [test for test in self.order if test in kept]
