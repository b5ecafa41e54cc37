"""A pytest plugin that imports only the files it is told to, up front or on demand."""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator

import pytest

from ...scheduler.results.events import Collected, Event, Uncollected, Walk
from ..clock import now
from ..text import clean
from .imports import ImportTimer
from .markers import needs_of, parameters_of
from .naming import FOLDERS, Names
from .reports import detail_of, message_of
from .walk import Node, describe, find_files

_Reporting = Generator[None, pytest.CollectReport, pytest.CollectReport]

_RARELY = 99_991
"""Not a round number, so that a threshold which a conftest.py sets meanwhile is told from ours."""


class Importer:
    """`choose` is asked, after the walk, which files to collect in pytest's usual single pass."""

    def __init__(
        self,
        config: pytest.Config,
        *,
        choose: Callable[[Walk], Collection[str]],
        emit: Callable[[Event], None],
        importing: Callable[[str], None] = lambda file: None,
    ) -> None:
        self.names = Names(config)
        self.items: dict[str, pytest.Item] = {}
        self.ids: dict[pytest.Item, str] = {}
        self.refusals: dict[pytest.Item, str] = {}
        """Tests that must fail in set-up, unless they are skipped anyway, and why."""
        self._choose, self._emit, self._importing = choose, emit, importing
        self._timer = ImportTimer(emit)
        self._found: list[Node] = []
        self._taken: list[Node] = []
        self._began: dict[str, float] = {}
        self._generated: list[pytest.Item] = []
        self._kept: list[pytest.Item] = []
        self._walked = False
        self.has_collected = False
        """pytest calls ``pytest_collection_finish`` also when collection has broken off."""
        # A file that fails to import must not keep the other files' tests from running.
        config.option.continue_on_collection_errors = True

    def collect_more(self, session: pytest.Session, files: Collection[str]) -> list[pytest.Item]:
        """Import further files. A second ``perform_collect`` would lose conftest fixtures."""
        with little_garbage_collection():
            items = [item for node in self._take(files) for item in session.genitems(node)]
        session.config.hook.pytest_collection_modifyitems(
            session=session, config=session.config, items=items
        )
        return items

    def describe(self, selected: list[pytest.Item]) -> list[Collected]:
        """The files imported since the last call, given the tests that pytest selected in them."""
        files: dict[str, dict[str, pytest.Item]] = defaultdict(dict)
        for item in dict.fromkeys([*self._generated, *selected]):
            files[self.names.file(item)][self._name(item)] = item
        nodes = defaultdict(list)
        for node in self._taken:
            nodes[self.names.path(node.path)].append(node)
        self._taken, self._generated = [], []
        chosen = set(selected)
        return [self._describe(f, nodes[f], files[f], chosen) for f in list({**nodes, **files})]

    def keep_only(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Have pytest run these items, and count its others as deselected."""
        kept = set(items)
        if others := [item for item in session.items if item not in kept]:
            session.config.hook.pytest_deselected(items=others)
        session.items[:] = self._kept = items

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with little_garbage_collection():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Reporting:
        if isinstance(collector, FOLDERS):
            report = yield
            if isinstance(collector, pytest.Session) and not self._walked:
                report.result = self._walk(collector, report.result)
        else:
            report = yield from self._timed(collector)
        if not report.passed:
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
        yield
        self.has_collected = self._walked

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        self._kept = list(session.items)
        yield
        if self.has_collected and set(map(id, session.items)) != set(map(id, self._kept)):
            raise pytest.UsageError(
                "a pytest_collection_finish hook added or removed tests after they were dealt out\n"
                "hint: do that in pytest_collection_modifyitems"
            )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._generated.append(item)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item in self.refusals:
            pytest.fail(self.refusals[item], pytrace=False)

    def _walk(self, session: pytest.Session, roots: list[Node]) -> list[Node]:
        self._walked = True
        if session._notfound:  # pytest is about to refuse an argument.
            return []
        self._found = find_files(session, roots)
        return self._take(self._choose(describe(session.config, self.names, roots, self._found)))

    def _take(self, files: Collection[str]) -> list[Node]:
        wanted = set(files)
        nodes = [node for node in self._found if self.names.path(node.path) in wanted]
        self._taken += nodes
        return nodes

    def _timed(self, collector: pytest.Collector) -> _Reporting:
        file = self.names.file(collector)
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self._began.setdefault(file, now())
            self._importing(file)
        with self._timer.timing(file, collector.path.stem if is_file else None):
            return (yield)

    def _name(self, item: pytest.Item) -> str:
        test = name = self.names.node(item)
        copies = 1
        while test in self.items:
            copies += 1
            test = f"{name}#{copies}"
        self.items[test], self.ids[item] = item, test
        return test

    def _describe(
        self, file: str, nodes: list[Node], items: dict[str, pytest.Item], chosen: set[pytest.Item]
    ) -> Collected:
        selected = {test: item for test, item in items.items() if item in chosen}
        needs = {}
        for test, item in selected.items():
            try:
                if declared := needs_of(item):
                    needs[test] = declared
            except ValueError as error:
                self.refusals[item] = clean(str(error))
        values, unordered = parameters_of(selected)
        module = next((vars(n).get("_obj") for n in nodes if isinstance(n, pytest.Module)), None)
        return Collected(
            file=file,
            time=self._began.get(file, 0.0),
            seconds=max(self._timer.seconds[file], 0.0),
            tests=list(selected),
            deselected=[test for test in items if test not in selected],
            partial=not any(isinstance(node, pytest.File) for node in nodes),
            needs=needs,
            values=values,
            unordered=unordered,
            libraries=self._timer.libraries(file, module),
        )


@contextlib.contextmanager
def little_garbage_collection() -> Iterator[None]:
    """Importing makes a great many objects and frees few, so looking for cycles is mostly waste."""
    usual = gc.get_threshold()
    rare = (max(usual[0], _RARELY) if usual[0] else 0, *usual[1:])
    gc.set_threshold(*rare)
    try:
        yield
    finally:
        if gc.get_threshold() == rare:
            gc.set_threshold(*usual)
