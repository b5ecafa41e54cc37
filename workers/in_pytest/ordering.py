"""Noticing whether a plugin or a hook has ordered the tests.

Comparing the order before and after is not enough. pytest-django sorts the tests that flush the
database to the end; where they already stand there nothing moves, and the order matters as much.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import Any

import pytest

from .compat import before_each_hook


class _WatchedItems(list[pytest.Item]):
    """Notes each write that could state an order, unless pytest itself makes it."""

    rewritten = False

    def _note(self) -> None:
        writer = sys._getframe(2).f_globals.get("__name__", "")
        self.rewritten |= not writer.startswith("_pytest.")

    def sort(self, **options: Any) -> None:
        self._note()
        super().sort(**options)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._note()
        super().__setitem__(index, value)

    def insert(self, index: Any, item: pytest.Item) -> None:
        self._note()
        super().insert(index, item)

    def append(self, item: pytest.Item) -> None:
        self._note()
        super().append(item)

    def extend(self, items: Any) -> None:
        self._note()
        super().extend(items)

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self._note()
        return super().__iadd__(items)

    def reverse(self) -> None:
        self._note()
        super().reverse()


class OrderWatch:
    def __init__(self) -> None:
        self._rewritten = False
        self._original: list[pytest.Item] | None = None
        self._watched = _WatchedItems()
        self._after_hooks: list[pytest.Item] = []

    def is_ordered(self, session: pytest.Session) -> bool:
        option = session.config.option
        by_pytest = getattr(option, "failedfirst", False) or getattr(option, "newfirst", False)
        remaining = iter(self._after_hooks)
        # A pytest_collection_finish hook may have changed the order since.
        same_order = all(item in remaining for item in session.items)
        return bool(self._rewritten or by_pytest or not same_order)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        undo = before_each_hook(session.config, self._swap_items)
        try:
            return (yield)
        finally:
            undo()

    def _swap_items(self, hook: str, arguments: dict[str, Any]) -> None:
        if hook == "pytest_collection_modifyitems" and self._original is None:
            session = arguments["session"]
            self._original = arguments["items"]
            arguments["items"] = session.items = self._watched = _WatchedItems(self._original)
        elif hook == "pytest_collection_finish" and self._original is not None:
            session = arguments["session"]
            self._rewritten = self._watched.rewritten or session.items is not self._watched
            self._after_hooks = list(session.items)
            # pytest counts its own list, so that one must be the session's again.
            self._original[:] = session.items
            session.items, self._original = self._original, None
