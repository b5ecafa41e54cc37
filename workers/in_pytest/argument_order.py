"""A pytest plugin that runs tests in the order of the arguments, whatever other plugins prefer.

``bisect`` names it with ``-p`` in the commands that need it. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import pytest

_COLLECTED = pytest.StashKey[list[pytest.Item]]()


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash.setdefault(_COLLECTED, []).append(item)


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Restore the order of collection. Items that a hook has made since go last."""
    selected = set(session.items)
    collected = session.config.stash.get(_COLLECTED, [])
    places = {item: place for place, item in enumerate(collected) if item in selected}
    session.items.sort(key=lambda item: places.get(item, len(collected)))
