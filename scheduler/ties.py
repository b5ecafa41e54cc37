"""Names that are tied together, directly or through others."""

from __future__ import annotations


class Ties:
    """Disjoint sets of names (union-find). Each set is known by its smallest name, its *leader*."""

    def __init__(self) -> None:
        self._leaders: dict[str, str] = {}

    def tie(self, one: str, other: str) -> None:
        """The smaller leader leads both, so the result does not depend on the order of calls."""
        first, second = sorted((self.leader(one), self.leader(other)))
        self._leaders[first] = self._leaders[second] = first

    def leader(self, name: str) -> str:
        """The one name that stands for all that are tied to this one."""
        while self._leaders.get(name, name) != name:
            leader = self._leaders[name]
            # Point at the leader's leader, so that a long chain is not walked twice.
            self._leaders[name] = self._leaders[leader]
            name = leader
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._leaders
