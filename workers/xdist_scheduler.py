"""The scheduler that ``--shardctl`` gives xdist. Its methods are those that xdist calls."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest

from ..scheduler.engine.dispatch import BATCH_SECONDS, Task
from .clock import now
from .xdist_link import Link
from .xdist_queue import SharedQueue
from .xdist_tasks import Work

_SHORT_RESERVE = 24


@dataclass
class _Hand:
    """What one worker has collected, and what it has been sent and not finished."""

    link: Link
    nodeids: Sequence[str] | None = None
    places: dict[str, int] = field(default_factory=dict)
    pending: dict[int, Task] = field(default_factory=dict)
    since: float = 0.0


class DurationScheduling:
    def __init__(
        self,
        config: pytest.Config,
        links: Mapping[Any, Link],
        count: int,
        plan: Callable[[list[Link]], Work | None],
    ) -> None:
        self.config = config
        """Other plugins expect it of a scheduler."""
        self._links, self._count, self._plan = links, count, plan
        self._hands: dict[Any, _Hand] = {}
        self._work: Work | None = None
        self._queue = SharedQueue([], {})
        self._started = self._stopped = False
        self._crashed: dict[str, str] = {}

    @property
    def nodes(self) -> list[Any]:
        return list(self._hands)

    @property
    def collection_is_completed(self) -> bool:
        ready = sum(hand.nodeids is not None for hand in self._hands.values())
        return self._started or ready >= self._count

    @property
    def tests_finished(self) -> bool:
        """Whether all is handed out. xdist then lets the workers run what they hold, and end."""
        nobody = all(link.down for link in self._links.values())
        return self._stopped or nobody or (self._started and not self._queue)

    @property
    def has_pending(self) -> bool:
        return bool(self._queue) or any(hand.pending for hand in self._hands.values())

    def add_node(self, node: Any) -> None:
        self._hands[node] = _Hand(self._links[node])

    def add_node_collection(
        self, node: Any, collection: Sequence[str], group_names: object = None
    ) -> None:
        """xdist 3.8 passes no groups, and 3.9 only for loadgroup; the links have them all."""
        hand = self._hands[node]
        hand.nodeids = collection
        hand.places = dict(zip(hand.link.order, range(len(collection)), strict=False))

    def schedule(self) -> None:
        if not self._started:
            self._started = True
            self._work = self._plan([hand.link for hand in self._hands.values()])
            if self._work is not None:
                self._queue = SharedQueue(self._work.tasks, self._work.costs)
        for least in (1, 2):  # Everyone's first test is chosen before anyone's second.
            for node in self._hands:
                self._feed(node, least)

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        hand = self._hands[node]
        self._queue.measured(hand.pending.pop(item_index), duration)
        hand.since = now()
        self._feed(node, 2)
        # With very short tests, the worker would be idle by the time this process has caught up.
        if len(hand.pending) == _SHORT_RESERVE and self._busy(hand) <= BATCH_SECONDS:
            self._feed(node, _SHORT_RESERVE + 1)

    def mark_test_pending(self, item: str) -> None:
        """A plugin, such as pytest-rerunfailures, wants the test that crashed run again."""
        self._put_back([self._crashed[item]])

    def remove_node(self, node: Any) -> str | None:
        """Queue what a worker had not begun, and name the test that it died in, if any."""
        hand = self._hands.pop(node)
        link = hand.link
        if hasattr(node, "workeroutput"):  # It ended in good order, and will not be replaced.
            self._stopped |= bool(hand.pending)
            return None
        rests: dict[Task, list[str]] = {}
        for place, task in hand.pending.items():
            if link.order[place] not in link.begun:
                rests.setdefault(task, []).append(link.order[place])
        for tests in reversed(rests.values()):
            self._put_back(tests)
        if link.running is None or hand.nodeids is None:
            return None
        nodeid = hand.nodeids[hand.places[link.running.test]]
        self._crashed[nodeid] = link.running.test
        return nodeid

    def _put_back(self, tests: list[str]) -> None:
        assert self._work is not None
        self._queue.put_back(self._work.task(tests))

    def _feed(self, node: Any, least: int) -> None:
        hand = self._hands[node]
        while len(hand.pending) < least and self._takes_more(node):
            busy = {
                h.link.slot: self._busy(h) for n, h in self._hands.items() if self._takes_more(n)
            }
            behind = next(iter(hand.pending.values()), None)
            if batch := self._queue.take(hand.link.slot, behind, busy):
                self._send(node, batch)
            else:
                node.shutdown()

    def _takes_more(self, node: Any) -> bool:
        return self._hands[node].nodeids is not None and not node.shutting_down

    def _send(self, node: Any, batch: list[Task]) -> None:
        hand = self._hands[node]
        # A replacement may lack an id that its predecessor had. The verdict names such a test.
        places = {hand.places[t]: task for task in batch for t in task.tests if t in hand.places}
        hand.pending |= places
        hand.since = now()
        with contextlib.suppress(OSError):  # It has just died, and `remove_node` follows.
            node.send_runtest_some(list(places))

    def _busy(self, hand: _Hand) -> float:
        shares = [self._queue.seconds(task) / len(task.tests) for task in hand.pending.values()]
        if not shares:
            return 0.0
        # The longer a test is overdue, the longer it tends to go on.
        elapsed = now() - hand.since
        return sum(shares[1:]) + (shares[0] - elapsed if elapsed < shares[0] else elapsed / 2)
