"""Moving the tasks forward that are most likely to fail for their time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from ...durations.ids import file_of, function_of
from .process_view import ProcessView
from .tasks import Task

_SECONDS_AROUND_A_TEST = 0.0005
"""So that a test which takes next to no time does not come first on the slightest evidence."""
_HEAD_SHARE = 0.15
"""This share of the time is ordered test by test. Jumping between files costs pytest a little each
time, so the other risky tests follow in their usual order."""
_SETUP_SHARE = 0.01
"""Setting shared fixtures up once more may add this share to a green run."""

FixturesOf = Callable[[Task], Mapping[str, float]]
"""The shared fixtures that pytest tears down when it leaves a task, each with its cost."""


@dataclass
class _Block:
    """Tasks that move together."""

    tasks: list[Task]
    urgency: float


def promote(
    tasks: Sequence[Task], risks: Mapping[str, float], view: ProcessView, fixtures_of: FixturesOf
) -> list[Task]:
    """The tasks in their new order. Those that have moved get a `rank` and new `positions`."""
    starts = _starts_of_tiers(tasks, view)
    urgency = _urgency([task for task in tasks if task in starts], risks)
    total = sum(task.seconds for task in tasks)
    fixtures = _SharedFixtures(tasks, fixtures_of, allowance=total * _SETUP_SHARE)
    head = _head(urgency, total * _HEAD_SHARE)
    first = sorted(fixtures.blocks(head, urgency), key=lambda block: -block.urgency)
    others = [task for task in tasks if task in urgency]
    blocks = [*first, *fixtures.blocks(others, urgency)]
    moved = chain.from_iterable(block.tasks for block in blocks)
    promoted = [task for task in moved if task in starts]
    for rank, task in enumerate(promoted, 1):
        # Between its tier's first test and the test before that.
        position = starts[task] - 1 + rank / (len(promoted) + 1)
        task.rank = rank
        task.positions = (position, position)
    return sorted(tasks, key=lambda task: task.positions[0])


def _starts_of_tiers(tasks: Sequence[Task], view: ProcessView) -> dict[Task, int]:
    """For each task that may move, the first position that it may take."""
    if not view.ordered:
        return dict.fromkeys(tasks, 0)
    if not view.tiers:
        return {}
    first_positions: dict[int, int] = {}
    for position, tier in enumerate(view.tiers):
        first_positions.setdefault(tier, position)
    starts = {}
    for task in tasks:
        tiers = {view.tiers[view.positions[test]] for test in task.tests}
        if len(tiers) == 1:
            starts[task] = first_positions[tiers.pop()]
    return starts


def _urgency(tasks: Sequence[Task], risks: Mapping[str, float]) -> dict[Task, float]:
    """Each risky task's risk for its time, the most urgent first."""
    urgency = {}
    for task in tasks:
        risk = max(risks.get(test, 0.0) for test in task.tests)
        if risk:
            seconds = task.seconds + task.setup_seconds + _SECONDS_AROUND_A_TEST * len(task.tests)
            urgency[task] = risk / seconds
    # A test says less once others like it have passed.
    earlier: Counter[str] = Counter()
    for task in sorted(urgency, key=urgency.__getitem__, reverse=True):
        function = function_of(task.tests[0])
        file = file_of(task.tests[0])
        earlier.update((function, file))
        urgency[task] /= earlier[function] * math.sqrt(earlier[file])
    return dict(sorted(urgency.items(), key=lambda pair: -pair[1]))


def _head(urgency: Mapping[Task, float], seconds: float) -> list[Task]:
    """The most urgent tasks, up to the first that goes beyond `seconds`."""
    head = []
    for task in urgency:
        head.append(task)
        seconds -= task.seconds
        if seconds < 0:
            break
    return head


class _SharedFixtures:
    """A test that leaves its neighbours has their fixtures set up twice, unless they come along."""

    def __init__(self, tasks: Sequence[Task], fixtures_of: FixturesOf, allowance: float) -> None:
        self._allowance = allowance
        self._moved: set[Task] = set()
        self._main_fixture: dict[Task, str] = {}
        self._cost: dict[Task, float] = {}
        self._users: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            fixtures = fixtures_of(task)
            if fixtures:
                self._main_fixture[task] = max(fixtures, key=fixtures.__getitem__)
                self._cost[task] = sum(fixtures.values())
                self._users[self._main_fixture[task]].append(task)

    def blocks(self, tasks: Sequence[Task], urgency: Mapping[Task, float]) -> list[_Block]:
        """Those of the tasks that have not moved yet, each with those that share its fixture."""
        members: dict[object, list[Task]] = defaultdict(list)
        for task in tasks:
            if task not in self._moved:
                members[self._main_fixture.get(task, task)].append(task)
                self._moved.add(task)
        blocks = [_Block(together, urgency[together[0]]) for together in members.values()]
        for block in blocks:
            if block.tasks[0] in self._main_fixture:
                self._repeat_setup_or_move_users(block)
        return blocks

    def _repeat_setup_or_move_users(self, block: _Block) -> None:
        """Allow the block's fixture a second set-up, or else move its other users along."""
        first = block.tasks[0]
        cost = self._cost[first]
        users = self._users[self._main_fixture[first]]
        staying = [task for task in users if task not in self._moved]
        if not staying:
            return
        if cost <= self._allowance:
            self._allowance -= cost
            return
        own_seconds = cost + sum(task.seconds for task in block.tasks)
        added_seconds = sum(task.seconds for task in staying)
        block.urgency *= own_seconds / (own_seconds + added_seconds)
        block.tasks += staying
        self._moved.update(staying)
