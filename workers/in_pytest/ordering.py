"""Noticing whether a plugin or a hook has ordered the tests.

Comparing the order before and after is not enough. pytest-django sorts the tests that flush the
database to the end; where they already stand there nothing moves, and the order matters as much.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from itertools import pairwise
from typing import Any

import pytest

from .compat import before_each_hook

_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise")
"""With ``--stepwise``, the next run leaves out all that pytest has before the failed test."""


class _WatchedItems(list[pytest.Item]):
    """Notes each write that could state an order, unless pytest itself makes it."""

    def __init__(self, items: list[pytest.Item]) -> None:
        super().__init__(items)
        self.writers: set[str] = set()
        """The packages that have written to it, other than by sorting with a key."""
        self.sort_keys: list[dict[pytest.Item, Any]] = []
        """For each sort, the key that it gave each item."""
        self._last_seen = list(items)

    def check_for_unseen_moves(self) -> None:
        """Notice a change of order that has passed these methods by, as ``list.sort`` can."""
        if not self.writers and not _keeps_order(self, self._last_seen):
            self.writers.add("unknown")

    def _note_writer(self) -> None:
        """Call this directly from the writing method: the writer is two frames up."""
        package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
        if package != "_pytest":
            self.writers.add(package)

    def sort(self, *, key: Callable[[pytest.Item], Any] | None = None, **options: Any) -> None:
        if key is None:
            self._note_writer()
            super().sort(**options)
            return
        self.check_for_unseen_moves()
        self.sort_keys.append({item: key(item) for item in self})
        super().sort(key=self.sort_keys[-1].__getitem__, **options)
        self._last_seen = list(self)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._note_writer()
        self.check_for_unseen_moves()
        super().__setitem__(index, value)
        if not self.writers:
            self._last_seen = list(self)

    def insert(self, index: Any, item: pytest.Item) -> None:
        self._note_writer()
        super().insert(index, item)

    def append(self, item: pytest.Item) -> None:
        self._note_writer()
        super().append(item)

    def extend(self, items: Any) -> None:
        self._note_writer()
        super().extend(items)

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self._note_writer()
        return super().__iadd__(items)

    def reverse(self) -> None:
        self._note_writer()
        super().reverse()


class OrderWatch:
    """A pytest plugin that hands ``pytest_collection_modifyitems`` a list which notes writes."""

    def __init__(self) -> None:
        self._list_was_replaced = False
        self._original: list[pytest.Item] | None = None
        self._watched = _WatchedItems([])
        self._after_hooks: list[pytest.Item] = []

    def is_ordered(self, session: pytest.Session) -> bool:
        """Whether a plugin, a hook or an option has put the tests in an order that must hold."""
        watched = self._watched
        return bool(watched.writers or watched.sort_keys) or self._is_ordered_otherwise(session)

    def tiers(self, session: pytest.Session) -> list[int]:
        """A number for each item, the same for neighbours that no plugin has put in an order.

        It is empty if every item must keep its place, or if that is not known.
        """
        keys = list(self._watched.sort_keys)
        writers = set(self._watched.writers)
        if "pytest_order" in writers:
            marker_keys = _keys_of_pytest_order(session)
            if marker_keys:
                writers.remove("pytest_order")
                keys.append(marker_keys)
        if writers or self._is_ordered_otherwise(session):
            return []
        tiers = [0]
        for earlier, later in pairwise(session.items):
            is_tie = all(_is_tie(sort_keys, earlier, later) for sort_keys in keys)
            tiers.append(tiers[-1] if is_tie else tiers[-1] + 1)
        has_ties = tiers[-1] + 1 < len(tiers)
        return tiers if has_ties else []

    def _is_ordered_otherwise(self, session: pytest.Session) -> bool:
        """Whether the tests were ordered in a way that the watched list has not seen."""
        option = session.config.option
        by_pytest = any(getattr(option, name, False) for name in _ORDERING_OPTIONS)
        # A pytest_collection_finish hook may have changed the order since.
        same_order = _keeps_order(session.items, self._after_hooks)
        return bool(self._list_was_replaced or by_pytest or not same_order)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        undo = before_each_hook(session.config, self._swap_items)
        try:
            return (yield)
        finally:
            undo()

    def _swap_items(self, hook: str, arguments: dict[str, Any]) -> None:
        """Put the watched list in before the ordering hooks, and take it out after them."""
        if hook == "pytest_collection_modifyitems" and self._original is None:
            session = arguments["session"]
            self._original = arguments["items"]
            self._watched = _WatchedItems(self._original)
            session.items = self._watched
            arguments["items"] = self._watched
        elif hook == "pytest_collection_finish" and self._original is not None:
            session = arguments["session"]
            self._watched.check_for_unseen_moves()
            self._list_was_replaced = session.items is not self._watched
            self._after_hooks = list(session.items)
            # pytest counts its own list, so that one must be the session's again.
            self._original[:] = session.items
            session.items = self._original
            self._original = None


def _keeps_order(items: list[pytest.Item], earlier: list[pytest.Item]) -> bool:
    """Whether the items are the earlier ones in the same order, though some may be gone."""
    remaining = iter(earlier)
    # Each `in` consumes the iterator up to the item, so the next one must come after it.
    return all(item in remaining for item in items)


def _is_tie(keys: dict[pytest.Item, Any], one: pytest.Item, other: pytest.Item) -> bool:
    """Whether a sort's keys rank two items alike. A key need support no comparison but ``<``."""
    if one not in keys or other not in keys:
        return False
    try:
        return not (keys[one] < keys[other] or keys[other] < keys[one])
    except Exception:  # The sort may never have compared these two.
        return False


def _keys_of_pytest_order(session: pytest.Session) -> dict[pytest.Item, int]:
    """Sort keys that stand for pytest-order's work. Empty if it is given options.

    Without options, it leaves the tests that lack its marker in pytest's order.
    """
    for name, value in vars(session.config.option).items():
        if name.startswith(("order_", "sparse_order")) and value:
            return {}
    keys = {}
    for place, item in enumerate(session.items, 1):
        keys[item] = place if item.get_closest_marker("order") else 0
    return keys
