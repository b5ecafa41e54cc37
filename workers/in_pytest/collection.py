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
from .file_walker import FileWalker
from .groups import groups_of
from .heap import HeapFreezer, little_garbage_collection
from .import_timer import ImportTimer
from .naming import FOLDERS, NodeNames
from .reports import detail_of, message_of
from .rule_lookup import RuleLookup
from .signatures import parameters_of, parametrized_of, signature_of, sketch_cases
from .skip_conditions import is_excused
from .snapshot_checks import is_judged_by_file

_Reporting = Generator[None, pytest.CollectReport, pytest.CollectReport]

_ASKS_FOR_NOTHING = (None, 0, "none", ())
"""The values of a field of `Needs` that any process can honour."""
_MIXED_GROUP = "its group must share a process, and the group's tests differ in env or ranks"


class FileImporter:
    """Limits collection to some files, gives each item its test id, and describes each file.

    `preset` and `choose` say which files: see `FileWalker`. `importing` hears of each file just
    before its import.
    """

    def __init__(
        self,
        config: pytest.Config,
        *,
        preset: Callable[[], Container[str] | None],
        choose: Callable[[Walk], Collection[str]],
        emit: Callable[[Event], None],
        importing: Callable[[str], None] = lambda file: None,
    ) -> None:
        self.rule_lookup = RuleLookup(config)  # First, since a rule's secret is masked in names.
        self.names = NodeNames(config)
        self.items: dict[str, pytest.Item] = {}
        """By test id, deselected tests too. An item that pytest lists twice has two ids."""
        self.order: list[str] = []
        """The id of each of the session's items."""
        self.selected: list[pytest.Item] = []
        """What plain pytest would run of the imported files, other shards' tests included."""
        self.refusals: dict[pytest.Item, str] = {}
        """Tests that must fail in set-up, unless they are skipped anyway, and why."""
        self.has_collected = False
        """pytest calls ``pytest_collection_finish`` also when collection has broken off."""
        self.import_seconds = 0.0
        self._config = config
        self._emit = emit
        self._importing = importing
        self.walker = FileWalker(self.names, preset, choose, self.rule_lookup.is_left_to_others)
        self.needs: dict[str, Needs] = {}
        self.locks: dict[pytest.Item, tuple[str, ...]] = {}
        self._uncollected: list[Path] = []
        self._timer = ImportTimer(emit)
        self._import_starts: dict[str, float] = {}
        self._all_items: list[pytest.Item] = []
        """Every item that collection has made, whether it was selected or not."""
        self._expected_ids: dict[pytest.Item, deque[str]] = defaultdict(deque)
        """The ids under which each item is yet to run."""
        self._file_by_test: dict[str, str] = {}
        self._by_nodeid: dict[str, pytest.Item] = {}
        config.pluginmanager.register(HeapFreezer(config), "shardctl-freezer")
        # A file that fails to import must not keep the other files' tests from running.
        config.option.continue_on_collection_errors = True

    def describe(self, session: pytest.Session) -> list[Collected]:
        """Name the session's items, and say what each imported file holds."""
        self.order = [self._assign_id(item) for item in session.items]
        self.selected = list(session.items)
        selected = dict(self.items)  # Before the deselected tests are added.
        left_out = set(self._all_items).difference(session.items)
        deselected = [self._assign_id(item) for item in self._all_items if item in left_out]
        self._all_items = []

        files = {
            self.names.path(node.path): self._describe_file(node) for node in self.walker.taken
        }
        for test in self.order:
            self._add_to_file(test, files).tests.append(test)
        for test in deselected:
            self._add_to_file(test, files).deselected.append(test)
        self.needs = self._find_needs(selected)
        is_special = self.rule_lookup.has_special_environment
        if is_special:
            self._drop_tests_of_other_environments(files)
        is_apart = self.walker.has_left_files_out and not is_special
        for collected in files.values():
            self._describe_tests(collected, {test: selected[test] for test in collected.tests})
            collected.apart = is_apart
            collected.special = is_special
        return list(files.values())

    def rule_warnings(self) -> list[str]:
        """A warning for each rule that matches nothing. Only a whole collection can tell that."""
        walker = self.walker
        if self.rule_lookup.has_special_environment or walker.has_left_files_out:
            return []
        unseen = [*walker.left_to_others, *self._uncollected]
        return self.rule_lookup.warn_of_unmatched(self.items, unseen, walker.searched)

    def refuse_declared(self, keys: Sequence[str], runner: str) -> None:
        """Fail the tests whose markers ask for what cannot be had here."""
        for test, needs in self.needs.items():
            for key in keys:
                if getattr(needs, key) in _ASKS_FOR_NOTHING:
                    continue
                why = f"its marker sets {key}, which {runner} cannot honour: use `shardctl run`"
                self.refusals[self.items[test]] = why

    def keep_only(self, session: pytest.Session, tests: Sequence[str]) -> None:
        """Have pytest run these tests in this order, and count its others as deselected."""
        items = [self.items[test] for test in tests]
        kept = set(items)
        others = [item for item in session.items if item not in kept]
        if others:
            session.config.hook.pytest_deselected(items=others)
        session.items[:] = items
        self.order = list(tests)

    def forget_files(self, session: pytest.Session, files: Container[str]) -> None:
        """Go on as if these files had not been collected. Call after `describe`."""
        self.order = [test for test in self.order if self._file_by_test[test] not in files]
        session.items[:] = [self.items[test] for test in self.order]

    def expect(self, tests: Iterable[str]) -> None:
        """Say which tests are about to run, so that an item with two ids runs once under each."""
        self._expected_ids.clear()
        for test in tests:
            self._expected_ids[self.items[test]].append(test)

    def take_id(self, item: pytest.Item) -> str:
        """Return the id under which an item runs now."""
        ids = self._expected_ids.get(item)
        if not ids:
            return self.names.node(item)
        if len(ids) == 1:  # The last one stays, since a plugin may repeat the item.
            return ids[0]
        return ids.popleft()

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
            if self.rule_lookup.rules:
                self.walker.keep_closed(collector, self.rule_lookup.is_foreign)
            report = yield
            report.result = self.walker.begin(collector, report.result)
        elif isinstance(collector, FOLDERS):
            report = yield
        else:
            report = yield from self._collect_timed(collector)
        if not report.passed:
            self._note_uncollected(collector, report)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, None, None]:
        self.walker.end(self._config)
        yield
        self.has_collected = self.walker.has_begun

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._all_items.append(item)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item in self.refusals:
            pytest.fail(self.refusals[item], pytrace=False)

    def _note_uncollected(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        self._uncollected.append(collector.path)
        event = Uncollected(
            name=self.names.node(collector) or ".",
            outcome="skipped" if report.skipped else "error",
            message=message_of(report),
            detail="" if report.skipped else detail_of(report, collector.config),
        )
        self._emit(event)

    def _collect_timed(self, collector: pytest.Collector) -> _Reporting:
        """Wrap the collection of a file, or of a class in one."""
        file = self.names.file(collector)
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self._import_starts.setdefault(file, now())
            self._importing(file)
            self.walker.before_import(collector)
        start = now()
        with (
            self._timer.timing(file, collector.path.stem if is_file else None),
            self.rule_lookup.lending_environment(collector.path),
        ):
            report = yield
        self.import_seconds += now() - start
        return report

    def _assign_id(self, item: pytest.Item) -> str:
        """Give an item a new id. The second item with one name gets the suffix ``#2``."""
        test = name = self.names.node(item)
        copies = 1
        while test in self.items:
            copies += 1
            test = f"{name}#{copies}"
        self.items[test] = item
        return test

    def _describe_file(self, node: Node) -> Collected:
        file = self.names.path(node.path)
        return Collected(
            file=file,
            time=self._import_starts.get(file, 0.0),
            seconds=max(self._timer.seconds[file], 0.0),
            partial=not isinstance(node, pytest.File),
            libraries=self._timer.libraries(file, imported_module(node)),
        )

    def _add_to_file(self, test: str, files: dict[str, Collected]) -> Collected:
        """Note which file a test is of, and return that file's entry in `files`."""
        file = self.names.file(self.items[test])
        self._file_by_test[test] = file
        if file not in files:  # A hook has added the test, and the walk has not taken its file.
            files[file] = Collected(file=file, partial=True)
        return files[file]

    def _describe_tests(self, collected: Collected, items: dict[str, pytest.Item]) -> None:
        """Fill in what a file's entry says about its selected `items`."""
        collected.needs = {test: self.needs[test] for test in items if test in self.needs}
        sketches = sketch_cases(items)
        collected.values, collected.unordered = parameters_of(items, sketches)
        collected.parametrized = parametrized_of(items)
        collected.signature = signature_of(items, sketches)
        collected.excused = [
            test for test, item in items.items() if self._may_run(test) and is_excused(item)
        ]
        collected.one_shard = is_judged_by_file(items.values(), self._config)

    def _find_needs(self, items: dict[str, pytest.Item]) -> dict[str, Needs]:
        """The needs of each test that has some. A test with a malformed marker is refused."""
        needs: dict[str, Needs] = {}
        for test, item in items.items():
            try:
                declared = self.rule_lookup.needs_of(test, item)
            except ValueError as error:
                self.refusals[item] = clean(str(error))
                continue
            if declared:
                needs[test] = declared
                self.locks[item] = declared.lock
        self._add_groups(items, needs)
        return needs

    def _add_groups(self, items: dict[str, pytest.Item], needs: dict[str, Needs]) -> None:
        """Put each test's final group into `needs`, and refuse groups that no process fits."""
        declared = {test: own.group for test, own in needs.items() if own.group is not None}
        groups = groups_of(items, declared)
        environments: dict[str, set[Environment]] = defaultdict(set)
        for test, group in groups.items():
            masked_group = self.names.secrets.in_data(group)
            needs[test] = replace(needs.get(test, Needs()), group=masked_group)
            environments[group].add(needs[test].environment)
        for test, group in groups.items():
            if len(environments[group]) > 1:
                self.refusals[items[test]] = _MIXED_GROUP

    def _environment_of(self, test: str) -> Environment:
        return self.needs[test].environment if test in self.needs else PLAIN

    def _may_run(self, test: str) -> bool:
        """Whether this process fits a test. If not, its skip may depend on variables it lacks."""
        return self.rule_lookup.environment in (None, self._environment_of(test))

    def _drop_tests_of_other_environments(self, files: dict[str, Collected]) -> None:
        """In a process with a special environment: report only its own tests of others' files."""
        environment = self.rule_lookup.environment
        paths = [node.path for node in self.walker.taken]
        own_files = {self.names.path(path) for path in paths if self.rule_lookup.owns_file(path)}
        for file in files.keys() - own_files:
            tests = [
                test for test in files[file].tests if self._environment_of(test) == environment
            ]
            files[file] = replace(files[file], tests=tests, deselected=[], partial=True)
        kept: set[str] = set()
        for collected in files.values():
            kept.update(collected.tests)
        self.order = [test for test in self.order if test in kept]
