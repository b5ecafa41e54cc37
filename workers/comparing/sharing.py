"""The files, ports and servers that several tests of the workers' run have used."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ...scheduler.results.events import Collected, Needs, TryResult
from .protocol import Resource
from .results import WorkersResult

_WORKER_NAME = re.compile(r"gw\d+[^/]*(/[^/]*)?$")
"""xdist's, in the name of a file or of its folder."""


@dataclass
class SharedResource:
    resource: Resource
    tests: set[str] = field(default_factory=set)
    """All that have used it."""
    changers: set[str] = field(default_factory=set)
    """Those that have changed it in any way."""
    writers: set[str] = field(default_factory=set)
    """Those that have replaced or removed it, or listened on it."""
    by_shared_fixture: bool = False


class ResourceSharing:
    def __init__(self, workers: WorkersResult) -> None:
        self._workers = workers
        self._resources: dict[Resource, SharedResource] = {}
        self._by_test: dict[str, set[Resource]] = defaultdict(set)
        for test, uses in workers.uses.items():
            for use in uses:
                shared = self._resources.setdefault(use.resource, SharedResource(use.resource))
                shared.tests.add(test)
                shared.by_shared_fixture |= use.by_shared_fixture
                if use.access != "read":
                    shared.changers.add(test)
                if use.access == "write":
                    shared.writers.add(test)
                self._by_test[test].add(use.resource)
        self._worker_of: dict[str, str | None] = {}
        self.needs: dict[str, Needs] = {}
        """What rules and markers declare for each test."""
        for log in workers.verdict.run.logs:
            for result in log.all(TryResult):
                self._worker_of[result.test] = log.started.worker
            for collected in log.all(Collected):
                self.needs.update(collected.needs)

    def contested_by(self, test: str) -> list[SharedResource]:
        """What both the test and one on another worker have used, the likeliest cause first."""
        contested = []
        for resource in sorted(self._by_test[test]):
            shared = self._resources[resource]
            others = self.rivals(test, shared)
            if others and not self._is_protected(shared):
                contested.append(shared)
        return sorted(contested, key=lambda shared: self._rank(test, shared))

    def rivals(self, test: str, shared: SharedResource) -> list[str]:
        """The tests on other workers that could have disturbed this test's use of a resource."""
        candidates = shared.changers
        # Nobody can tell a query from a change by looking at the connection.
        if test in shared.changers or shared.resource.kind == "server":
            candidates = shared.tests
        own_worker = self._worker_of.get(test)
        return sorted(other for other in candidates if self._worker_of.get(other) != own_worker)

    def at_risk(self) -> list[SharedResource]:
        """What one test writes and another uses, which could change an outcome in another run.

        A reader may also have passed only because the plain run had left the file behind.
        """
        found = []
        for _, shared in sorted(self._resources.items()):
            if not shared.writers or len(shared.tests) == 1:
                continue
            if not self._is_one_workers_own(shared) and not self._is_protected(shared):
                found.append(shared)
        return found

    def _is_one_workers_own(self, shared: SharedResource) -> bool:
        """Suites that are made for xdist give each worker a file or a database of its own."""
        workers = {self._worker_of.get(test) for test in shared.tests}
        if len(workers) > 1:
            return False
        # Had another worker set that fixture up with the same name, it would be among the users.
        return shared.by_shared_fixture or _WORKER_NAME.search(shared.resource.name) is not None

    def _rank(self, test: str, shared: SharedResource) -> tuple[bool, bool, bool]:
        """Smaller is likelier. Many tests append to one log or create one folder, unharmed."""
        overlaps = any(self._ran_together(test, other) for other in self.rivals(test, shared))
        is_server = shared.resource.kind == "server"
        return not (shared.writers or is_server), not overlaps, is_server

    def _ran_together(self, test: str, other: str) -> bool:
        results = self._workers.verdict.results
        if test not in results or other not in results:
            return False
        first, second = sorted((results[test], results[other]), key=lambda result: result.time)
        return second.time <= first.time + first.seconds + first.shared_seconds

    def _is_protected(self, shared: SharedResource) -> bool:
        """Whether the project's settings already keep all its users apart."""
        declared = [self.needs.get(test, Needs()) for test in shared.tests]
        groups = {needs.group for needs in declared}
        if len(groups) == 1 and None not in groups:
            return True
        if shared.by_shared_fixture:  # A lock does not cover such a fixture.
            return False
        locks = [set(needs.lock) for needs in declared]
        return bool(set.intersection(*locks))
