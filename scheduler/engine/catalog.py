"""Turning collected tests into tasks: what must stay together, and what each needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from ...durations.estimates.history import History
from ...durations.estimates.suite import EstimatedSuite, suite_of_tests
from ...durations.ids import class_of, file_of, function_of, has_volatile_id
from ..results.events import PLAIN, Environment, Needs
from ..results.views import same_cases
from ..risks import Risks
from ..ties import Ties
from .process_view import ProcessView
from .promotion import promote
from .tasks import NO_NEEDS, NO_REQUIREMENTS, Requirements, Task

Isolate = Literal["file", "test"]
Together = Literal["class", "scope", "file"]
"""``scope`` is xdist's loadscope: a class, or the plain functions of a module."""

SECOND_VIEW_SECONDS = 1.0
"""Workers start together, so a second one has usually collected within this time of the first."""


@dataclass(frozen=True)
class GroupingRules:
    """What the run's flags say about which tests share a task or a process."""

    keep: Together | None = None
    isolate: Isolate | None = None
    done: Collection[str] = ()
    """Tests that an earlier attempt has answered."""


class Catalog:
    """`add` each process's view, then ask for the `tasks` that it has brought."""

    def __init__(
        self,
        suite: EstimatedSuite,
        history: History,
        grouping: GroupingRules,
        risks: Risks | None = None,
    ) -> None:
        """With `risks`, the tests that are most likely to fail come first."""
        self._risks = risks
        self._suite = suite
        self._history = history
        self._grouping = grouping
        self._seconds = dict(suite.seconds)
        self._guessed = set(suite.guessed)
        self._gpu_memory = {**history.borrowed_memory, **suite.gpu_memory}
        self._whole = set(suite.whole)
        """The functions and files whose tests must all run in one process."""
        self._fullest: dict[str, ProcessView] = {}
        """For each function, the first view that has the most cases of it."""
        self._cases_by_kind: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For each function, the cases in the first view of each kind of worker."""
        self._new: dict[ProcessView, list[str]] = {}
        """For each view whose tasks were not asked for yet, the tests that it has brought."""
        self._user_counts = Counter(chain.from_iterable(suite.uses.values()))
        """How many tests use each shared fixture."""

    def add(self, view: ProcessView) -> None:
        new: set[str] = set()
        for function, cases in view.functions.items():
            new.update(self._new_cases(view, function, cases))
            if view.kind:
                new.update(self._cases_of_new_kind(view.kind, function, cases))
        self._new[view] = [test for test in view.order if test in new]
        for collected in view.collections:
            self._whole.update(collected.unordered)
            if collected.one_shard:  # The store keeps it whole for plans, which workers need not.
                self._whole.discard(collected.file)
        self._estimate(view)

    def needs_second_view(self, view: ProcessView) -> bool:
        """Ids without a history may differ in the next process, which only that one can show."""
        guessed = (test for test in self._new[view] if test in self._guessed)
        functions = {function_of(test) for test in guessed if test.endswith("]")}
        return bool(functions - self._whole)

    def tasks(self, view: ProcessView) -> list[Task]:
        """Tasks for the tests that no earlier view had, in the order for one worker."""
        tasks = []
        for bundle in self._bundles(view, self._new.pop(view)):
            open_tests = [test for test in bundle if test not in self._grouping.done]
            if not open_tests:
                continue
            if len(bundle) > 1 and self._may_need_each_other(view, bundle):
                tasks.append(self._task(view, bundle, sequence=bundle))
            else:
                tasks.append(self._task(view, open_tests, sequence=[]))
        if self._risks is None:
            return tasks
        return self._riskiest_first(view, tasks, self._risks)

    def _riskiest_first(self, view: ProcessView, tasks: list[Task], risks: Risks) -> list[Task]:
        tests = [test for task in tasks for test in task.tests]
        to_trace = risks.to_trace(tests)
        if to_trace:
            for task in tasks:
                task.to_trace = {test: to_trace[test] for test in task.tests if test in to_trace}
        by_test = risks.of(tests, self._guessed)
        if not by_test:
            return tasks
        return promote(tasks, by_test, view, self._short_lived_fixtures)

    def _short_lived_fixtures(self, task: Task) -> dict[str, float]:
        fixtures = self._fixtures(task.tests) if task.fixture else {}
        return {key: seconds for key, seconds in fixtures.items() if not _lasts_for_process(key)}

    def _new_cases(self, view: ProcessView, function: str, cases: list[str]) -> list[str]:
        """The cases of a function that must run, and that no earlier view has brought."""
        fullest = self._fullest.get(function)
        if fullest is None:
            self._fullest[function] = view
            return cases
        signature = view.source.signatures.get(function)
        if same_cases(signature, fullest.source.signatures.get(function)):
            return []
        self._whole.add(function)
        if len(cases) <= len(fullest.functions[function]):
            return []
        # The verdict expects the fullest view of a function to be answered.
        self._fullest[function] = view
        return [test for test in cases if test not in fullest.positions]

    def _cases_of_new_kind(self, kind: str, function: str, cases: list[str]) -> list[str]:
        """The cases that only this kind of worker has, as ``test_add[cuda]`` on a GPU."""
        known = self._cases_by_kind[function]
        if kind in known:
            return []
        earlier = set(chain.from_iterable(known.values()))
        known[kind] = cases
        return [test for test in cases if test not in earlier and not has_volatile_id(test)]

    def _estimate(self, view: ProcessView) -> None:
        """Guess the seconds and the memory of the view's new tests that the plan has not seen."""
        unknown = [test for test in self._new[view] if test not in self._seconds]
        if not unknown:
            return
        hints = {
            test: needs.seconds for test, needs in view.needs.items() if needs.seconds is not None
        }
        found = suite_of_tests(self._history, unknown, hints=hints)
        self._seconds |= found.seconds
        self._guessed |= found.guessed
        self._gpu_memory |= found.gpu_memory
        self._whole.update(function_of(test) for test in found.guessed if has_volatile_id(test))

    def _bundles(self, view: ProcessView, tests: Sequence[str]) -> list[list[str]]:
        """Tests in the same order, those that must stay together at the place of their first."""
        units = {test: self._unit(test, view.needs.get(test, NO_NEEDS)) for test in tests}
        ties = Ties()
        for test, needs in view.needs.items():
            if needs.group is not None and test in units:
                # No test id begins with a null character, so a group cannot be taken for one.
                ties.tie(units[test], f"\0{needs.group}")
        bundles: dict[tuple[str, Environment], list[str]] = {}
        for test, unit in units.items():
            # No test may see another's variables, even if their file is kept whole.
            environment = view.needs.get(test, NO_NEEDS).environment
            bundles.setdefault((ties.leader(unit), environment), []).append(test)
        return list(bundles.values())

    def _isolation(self, needs: Needs) -> Isolate | None:
        if needs.isolate is None:
            return self._grouping.isolate
        return None if needs.isolate == "none" else needs.isolate

    def _unit(self, test: str, needs: Needs) -> str:
        """A name that is the same for all tests that stay together, groups aside."""
        keep = self._grouping.keep
        file = file_of(test)
        if keep == "file" or self._isolation(needs) == "file" or file in self._whole:
            return file
        if keep is not None:
            test_class = class_of(test)
            if test_class:
                return test_class
        if keep == "scope":
            return f"{file}::"  # The plain functions of the module.
        if self._whole and function_of(test) in self._whole:
            return function_of(test)
        return test

    def _may_need_each_other(self, view: ProcessView, tests: list[str]) -> bool:
        groups = (view.needs.get(test, NO_NEEDS).group for test in tests)
        return self._grouping.keep is not None or any(group is not None for group in groups)

    def _task(self, view: ProcessView, tests: list[str], sequence: list[str]) -> Task:
        needs = _joined_needs([view.needs[test] for test in tests if test in view.needs])
        host_memory = max(needs.memory, *(self._suite.memory.get(test, 0) for test in tests))
        memory = max(needs.gpu_memory, *(self._gpu_memory.get(test, 0) for test in tests))
        first = view.positions[tests[0]]
        # With --dist loadfile or --keep, the user has put whole files before the order of tests.
        last = first if self._grouping.keep else view.positions[tests[-1]]
        task = Task(
            tests,
            [self._seconds[test] for test in tests],
            view.source,
            guessed=tests[0] in self._guessed,
            positions=(first, last),
            needs=needs,
            memory=memory,
            host_memory=host_memory,
            sequence=sequence,
            requirements=_requirements(needs, memory),
        )
        if any(self._isolation(view.needs.get(test, NO_NEEDS)) for test in tests):
            task.process = tests[0]  # No other task has this name, so none shares the process.
            task.own_files_only = True
        else:
            fixtures = self._fixtures(tests)
            if fixtures:
                task.fixture = max(fixtures, key=fixtures.__getitem__)
                task.setup_seconds = sum(fixtures.values())
        if needs.gpus > 1:
            task.process += f" on {needs.gpus} GPUs"
        if needs.environment != PLAIN:
            task.process += f" in {needs.environment}"
        return task

    def _fixtures(self, tests: list[str]) -> dict[str, float]:
        """The shared fixtures whose cost depends on who runs these tests, and when."""
        fixtures = {}
        for test in tests:
            for key in self._suite.uses.get(test, ()):
                if not self._is_set_up_by_every_worker(key):
                    fixtures[key] = self._suite.costs[key]
        return fixtures

    def _is_set_up_by_every_worker(self, key: str) -> bool:
        """That is taken to hold for a session's fixture that more than half of the tests use."""
        return _lasts_for_process(key) and self._user_counts[key] * 2 > len(self._suite.seconds)


def _lasts_for_process(fixture: str) -> bool:
    """Whether a process sets it up only once, whatever the order of its tests."""
    return fixture.startswith("session:") and not fixture.endswith("]")  # Not parametrized.


def _joined_needs(declared: list[Needs]) -> Needs:
    """What one task needs for all its tests. They agree on `ranks` and `env`."""
    if not declared:
        return NO_NEEDS
    return Needs(
        gpus=max(needs.gpus for needs in declared),
        gpu_memory=max(needs.gpu_memory for needs in declared),
        exclusive=any(needs.exclusive for needs in declared),
        memory=max(needs.memory for needs in declared),
        lock=tuple(sorted({name for needs in declared for name in needs.lock})),
        ranks=declared[0].ranks,
        env=declared[0].env,
    )


def _requirements(needs: Needs, gpu_memory: int) -> Requirements:
    if needs is NO_NEEDS and not gpu_memory:
        return NO_REQUIREMENTS
    requirements = Requirements(
        needs.gpus, gpu_memory, environment=needs.environment, locks=needs.lock
    )
    # The queues take a short cut for this very object.
    return NO_REQUIREMENTS if requirements == NO_REQUIREMENTS else requirements
