"""From pytest's walk of the folders to the files that a process imports and the tests it keeps."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ...durations.history import History
from ...scheduler.engine.catalog import Bundling, Catalog, Together
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.planning.share import Share
from ...scheduler.results.events import PLAIN, Collected, Environment
from ...scheduler.risks import Risks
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
        if self._job.replay is not None and self._job.replay_files:
            share.files = [file for file in self._job.replay_files if file in share.files]

    def catalog(self, risks: Risks | None) -> Catalog:
        keep = together(self._dist, self.share.sharding.keep or self._planned_keep())
        bundling = Bundling(keep, self._job.isolate, self._job.done)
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
        divided = [self._divide(collected) for collected in collections]
        own = {test for collected in divided for test in collected.tests}
        order = ready.order if self._job.replay is None else self._job.replay
        order = [test for test in order if test in own]
        tiers = [ready.tiers[test] for test in order] if ready.tiers else []
        return ProcessView(worker, divided, order, ordered=ready.ordered, tiers=tiers, log=log)

    def part(self, view: ProcessView) -> Part:
        job = self._job
        if job.resumes or job.replay is not None or job.machine.in_fleet:
            return "tests"
        if self.special_files or any(each.environment != PLAIN for each in view.needs.values()):
            return "tests"
        return part_of(self.share, view.collections)

    def _planned_keep(self) -> Together | None:
        plan = self.share.sharding.plan
        return plan.rules.keep if plan else None

    def _divide(self, collected: Collected) -> Collected:
        if self._job.replay is None:
            return self.share.divide(collected)
        wanted = set(self._job.replay)
        others = [test for test in collected.tests if test not in wanted]
        tests = [test for test in collected.tests if test in wanted]
        return replace(collected, tests=tests, deselected=collected.deselected + others)


def together(dist: Together | None, keep: Together | None) -> Together | None:
    """The wider of what xdist's ``--dist`` and ``--keep`` hold on one worker."""
    return "file" if "file" in (dist, keep) else dist or keep


def part_of(share: Share, divided: Sequence[Collected]) -> Part:
    """A plugin that judges a file as a whole has all of it in a shard, but not in a lane."""
    if any(collected.one_shard and collected.other_lane for collected in divided):
        return "tests"
    return "files" if share.sharding.count > 1 or share.plan.rules.lane else "all"
