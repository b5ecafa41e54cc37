"""From pytest's walk of the folders to the files that a process imports and the tests it keeps."""

from __future__ import annotations

from collections.abc import Container, Sequence

from msgspec.structs import replace

from ...durations.estimates.history import History
from ...durations.ids import class_of, file_of
from ...scheduler.engine.catalog import Catalog, GroupingRules, Together
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.planning.share import Share
from ...scheduler.results.events import PLAIN, Collected, Environment
from ...scheduler.results.views import groups_of
from ...scheduler.risks import Risks
from ...scheduler.ties import Ties
from ..protocol import CollectionDone, Part, WalkDone
from .job import Job


class ShardSelection:
    """What one shard runs of the suite: its share of the plan, narrowed by the job."""

    def __init__(self, job: Job, hello: WalkDone, history: History) -> None:
        self.share = Share(job.sharding, history, hello.walk)
        self.special_files: dict[str, Environment] | None = None
        """The files that no ordinary process imports. None until a process has collected."""
        self._job = job
        self._dist = hello.dist
        if not self.share.must_collect:
            self.settle([])

    def settle(self, collections: Sequence[Collected]) -> None:
        """Fix the shard's share. Some plans can be made only from the collected tests."""
        share = self.share
        share.settle(collections)
        if self._job.replay_files:
            share.files = [file for file in self._job.replay_files if file in share.files]

    def catalog(self, risks: Risks | None) -> Catalog:
        grouping = GroupingRules(self._kept_together(), self._job.isolate, self._job.done)
        return Catalog(self.share.suite, self.share.history, grouping, risks)

    def files(self, wanted: Sequence[str] | None) -> list[str]:
        """What a process imports, given the files that the engine wants it to have."""
        share = self.share
        sharding = share.sharding
        needs_all = (
            sharding.collect_all or share.walk.needs_all or sharding.entangled(share.history)
        )
        if self._job.replay_files:
            return self._without_special_files(share.files, wanted)
        if needs_all:
            return self._without_special_files(share.walk.files, wanted)
        if wanted is not None:
            return list(wanted)
        return share.walk.files if share.imports_all else share.files

    def note_special_files(
        self, files: dict[str, Environment], collections: Sequence[Collected]
    ) -> dict[Environment, list[str]]:
        """Returns this shard's files that a special process must look at, by what it needs."""
        self.special_files = files
        sharding = self.share.sharding
        own_files = self.share.files
        if sharding.runner and sharding.is_first:
            # The verdict compares unlike runners by what their first shards have seen.
            own_files = self.share.walk.files
        files_by_environment: dict[Environment, list[str]] = {}
        for file in own_files:
            if file in files:
                files_by_environment.setdefault(files[file], []).append(file)
        if sharding.count <= 1:
            return files_by_environment
        # A special process may find further tests in a file, or skip others. So one must look at
        # the file even if all its known special tests belong to other shards.
        for collected in collections:
            environments = dict.fromkeys(needs.environment for needs in collected.needs.values())
            for environment in environments:
                if environment != PLAIN and collected.file in own_files:
                    files_by_environment.setdefault(environment, []).append(collected.file)
        return files_by_environment

    def view(
        self, worker: str, log: str, collections: Sequence[Collected], ready: CollectionDone
    ) -> ProcessView:
        """The tests of a process that belong to this shard, in the order for running them."""
        divided = self._divide(collections)
        own_tests = set(_tests_in(divided))
        whole_order = ready.order if self._job.replay is None else self._job.replay
        order = [test for test in whole_order if test in own_tests]
        tiers = [ready.tiers[test] for test in order] if ready.tiers else []
        return ProcessView(worker, divided, order, ordered=ready.ordered, tiers=tiers, log=log)

    def part(self, view: ProcessView) -> Part:
        """Whether the run's plugins will see the whole suite, whole files, or only some tests."""
        job = self._job
        if job.resumes or job.replay is not None or job.machine.in_fleet:
            return "tests"
        if job.wanted is not None or self.special_files:
            return "tests"
        if any(needs.environment != PLAIN for needs in view.needs.values()):
            return "tests"
        return part_of(self.share, view.collections)

    def _without_special_files(self, files: list[str], wanted: Sequence[str] | None) -> list[str]:
        """A special file is imported only by a process that was started for it."""
        unwanted = set(self.special_files or ()) - set(wanted or ())
        return [file for file in files if file not in unwanted]

    def _kept_together(self) -> Together | None:
        sharding = self.share.sharding
        planned = sharding.plan.rules.keep if sharding.plan else None
        return together(self._dist, sharding.keep or planned)

    def _divide(self, collections: Sequence[Collected]) -> list[Collected]:
        """The collections, with only the tests that this shard is to run."""
        job = self._job
        if job.replay is not None:
            chosen = set(job.replay)
        elif job.wanted is not None:
            chosen = job.wanted.choose(_tests_in(collections))
            chosen = _with_companions(chosen, collections, self._kept_together())
        else:
            return [self.share.divide(collected) for collected in collections]
        return [_with_only(chosen, collected) for collected in collections]


def _tests_in(collections: Sequence[Collected]) -> list[str]:
    return [test for collected in collections for test in collected.tests]


def _with_companions(
    chosen: set[str], collections: Sequence[Collected], keep: Together | None
) -> set[str]:
    """Add the tests that a chosen one may need: those of its group, or of what is kept whole."""
    ties = Ties()
    for collected in collections:
        for test, group in groups_of(collected).items():
            ties.tie(test, f"\0{group}")  # The prefix keeps a group's name from equalling an id.
        if not keep:
            continue
        for test in collected.tests:
            if keep == "file":
                ties.tie(test, file_of(test))
            elif test_class := class_of(test):
                ties.tie(test, test_class)
            elif keep == "scope":  # A file's functions outside its classes stay together.
                ties.tie(test, f"{file_of(test)}::")
    leaders = {ties.leader(test) for test in chosen}
    return {test for test in _tests_in(collections) if ties.leader(test) in leaders}


def _with_only(chosen: Container[str], collected: Collected) -> Collected:
    others = [test for test in collected.tests if test not in chosen]
    tests = [test for test in collected.tests if test in chosen]
    return replace(collected, tests=tests, deselected=collected.deselected + others)


def together(dist: Together | None, keep: Together | None) -> Together | None:
    """The wider of what xdist's ``--dist`` and ``--keep`` hold on one worker."""
    if "file" in (dist, keep):
        return "file"
    return dist or keep


def part_of(share: Share, divided: Sequence[Collected]) -> Part:
    """How much of the suite the plugins see of these collections, going by the plan alone."""
    # A plugin that judges a file as a whole has all of it in a shard, but not in a lane.
    if any(collected.one_shard and collected.other_lane for collected in divided):
        return "tests"
    if share.sharding.count > 1 or share.plan.rules.lane:
        return "files"
    return "all"
