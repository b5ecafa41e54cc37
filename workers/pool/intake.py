"""From pytest's walk of the folders to the files that a process imports and the tests it keeps."""

from __future__ import annotations

from collections.abc import Container, Sequence

from msgspec.structs import replace

from ...durations.estimates.history import History
from ...durations.ids import class_of, file_of
from ...scheduler.engine.catalog import Catalog, GroupingRules, Together
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.planning.share import Share, groups_of
from ...scheduler.results.events import PLAIN, Collected, Environment
from ...scheduler.risks import Risks
from ...scheduler.ties import Ties
from ..protocol import Hello, Part, Ready
from .job import Job


class Intake:
    def __init__(self, job: Job, hello: Hello, history: History) -> None:
        self.share = Share(job.sharding, history, hello.walk)
        self._job, self._dist = job, hello.dist
        self.special_files: dict[str, Environment] | None = None
        """Those that no ordinary process imports, once the first has said which they are."""
        if not self.share.must_collect:
            self.settle([])

    def settle(self, collections: Sequence[Collected]) -> None:
        share = self.share
        share.settle(collections)
        if self._job.replay_files:
            share.files = [file for file in self._job.replay_files if file in share.files]

    def catalog(self, risks: Risks | None) -> Catalog:
        bundling = GroupingRules(self._keep(), self._job.isolate, self._job.done)
        return Catalog(self.share.suite, self.share.history, bundling, risks)

    def files(self, wanted: Sequence[str] | None) -> list[str]:
        """What a process imports, given the files that the engine wants it to have."""
        share, sharding = self.share, self.share.sharding
        needs_all = (
            sharding.collect_all or share.walk.needs_all or sharding.entangled(share.history)
        )
        if self._job.replay_files or needs_all:
            files = share.files if self._job.replay_files else share.walk.files
            foreign = set(self.special_files or ()).difference(wanted or ())
            return [file for file in files if file not in foreign]
        if wanted is not None:
            return list(wanted)
        return share.walk.files if share.imports_all else share.files

    def note_special_files(
        self, files: dict[str, Environment], collections: Sequence[Collected]
    ) -> dict[Environment, list[str]]:
        """Returns this shard's files that a special process must look at, by what it needs."""
        self.special_files = files
        own: dict[Environment, list[str]] = {}
        # The verdict holds unlike runners against each other by what their first shards have seen.
        sharding = self.share.sharding
        wanted = (
            self.share.walk.files if sharding.runner and sharding.is_first else self.share.files
        )
        for file in (file for file in wanted if file in files):
            own.setdefault(files[file], []).append(file)
        # Such a process may find further tests, or skip others, though none known is this shard's.
        for collected in collections if sharding.count > 1 else ():
            environments = dict.fromkeys(needs.environment for needs in collected.needs.values())
            for environment in environments:
                if environment != PLAIN and collected.file in wanted:
                    own.setdefault(environment, []).append(collected.file)
        return own

    def view(
        self, worker: str, log: str, collections: Sequence[Collected], ready: Ready
    ) -> ProcessView:
        divided = self._divide(collections)
        own = {test for collected in divided for test in collected.tests}
        order = ready.order if self._job.replay is None else self._job.replay
        order = [test for test in order if test in own]
        tiers = [ready.tiers[test] for test in order] if ready.tiers else []
        return ProcessView(worker, divided, order, ordered=ready.ordered, tiers=tiers, log=log)

    def part(self, view: ProcessView) -> Part:
        job = self._job
        if job.resumes or job.replay is not None or job.machine.in_fleet:
            return "tests"
        if job.wanted is not None or self.special_files:
            return "tests"
        if any(each.environment != PLAIN for each in view.needs.values()):
            return "tests"
        return part_of(self.share, view.collections)

    def _keep(self) -> Together | None:
        sharding = self.share.sharding
        planned = sharding.plan.rules.keep if sharding.plan else None
        return together(self._dist, sharding.keep or planned)

    def _divide(self, collections: Sequence[Collected]) -> list[Collected]:
        job = self._job
        if job.replay is not None:
            chosen = set(job.replay)
        elif job.wanted is not None:
            chosen = job.wanted.choose([test for each in collections for test in each.tests])
            chosen = _with_companions(chosen, collections, self._keep())
        else:
            return [self.share.divide(collected) for collected in collections]
        return [_with_only(chosen, collected) for collected in collections]


def _with_companions(
    chosen: set[str], collections: Sequence[Collected], keep: Together | None
) -> set[str]:
    """The tests of a group, or of what is kept whole, may need each other."""
    ties = Ties()
    for collected in collections:
        for test, group in groups_of(collected).items():
            ties.tie(test, f"\0{group}")
        for test in collected.tests if keep else ():
            if keep == "file":
                ties.tie(test, file_of(test))
            elif owner := class_of(test):
                ties.tie(test, owner)
            elif keep == "scope":
                ties.tie(test, f"{file_of(test)}::")
    leaders = set(map(ties.leader, chosen))
    return {test for each in collections for test in each.tests if ties.leader(test) in leaders}


def _with_only(chosen: Container[str], collected: Collected) -> Collected:
    others = [test for test in collected.tests if test not in chosen]
    tests = [test for test in collected.tests if test in chosen]
    return replace(collected, tests=tests, deselected=collected.deselected + others)


def together(dist: Together | None, keep: Together | None) -> Together | None:
    """The wider of what xdist's ``--dist`` and ``--keep`` hold on one worker."""
    return "file" if "file" in (dist, keep) else dist or keep


def part_of(share: Share, divided: Sequence[Collected]) -> Part:
    """A plugin that judges a file as a whole has all of it in a shard, but not in a lane."""
    if any(collected.one_shard and collected.other_lane for collected in divided):
        return "tests"
    return "files" if share.sharding.count > 1 or share.plan.rules.lane else "all"
