"""The tests that one process collected. Two processes may not mean the same by the same ids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ...durations.ids import function_of
from ..results.events import Collected, Needs
from ..results.views import by_function, same_cases, signatures
from .tasks import IdSource, Task


class ProcessView:
    """What one process has collected, with the look-ups that the engine needs."""

    def __init__(
        self,
        worker: str,
        collections: Sequence[Collected],
        order: Sequence[str],
        *,
        ordered: bool,
        tiers: Sequence[int] = (),
        log: str = "",
    ) -> None:
        """`order` has the tests that this run is to answer, in the order of pytest's items."""
        self.worker = worker
        self.collections = collections
        self.order = order
        self.log = log
        """The id of the log that holds the process's results."""
        self.ordered = ordered
        """A plugin or hook has ordered the tests, so each process must keep that order."""
        self.tiers = tiers
        """If it is `ordered`, a number for each test. Those with the same may change places."""
        self.kind = ""
        """Its worker's kind, in a fleet. Unlike workers may have other cases of a function."""
        self._agreed: set[tuple[IdSource, str]] = set()

    @cached_property
    def positions(self) -> dict[str, int]:
        return {test: position for position, test in enumerate(self.order)}

    @cached_property
    def functions(self) -> dict[str, list[str]]:
        return by_function(self.order)

    @cached_property
    def needs(self) -> dict[str, Needs]:
        needs: dict[str, Needs] = {}
        for collected in self.collections:
            needs |= collected.needs
        return needs

    @cached_property
    def source(self) -> IdSource:
        known: dict[str, str] = {}
        for collected in self.collections:
            known |= signatures(collected)
        return IdSource(self.worker, known)

    def unknown_functions(self, task: Task) -> list[str]:
        """The functions of a task that this process lacks, or knows by other ids."""
        source = task.source
        assert source is not None
        if source is self.source:
            return []
        functions = dict.fromkeys(map(function_of, task.tests))
        return [function for function in functions if not self._agrees(source, function)]

    def _agrees(self, source: IdSource, function: str) -> bool:
        if (source, function) in self._agreed:
            return True
        ours = self.source.signatures.get(function)
        theirs = source.signatures.get(function)
        if function not in self.functions or not same_cases(ours, theirs):
            return False
        self._agreed.add((source, function))
        return True
