"""Leading each of a pool's processes through collection, until it can be given tests.

A process asks three times. At `WalkStarting` it learns whether to walk the folders first, at
`WalkDone` which files to import, and at `CollectionDone` which of the collected tests to keep. The
first process also supplies the walk from which the shard's share of the suite is worked out.
"""

from __future__ import annotations

from collections.abc import Callable

from ...durations.estimates.history import History
from ...scheduler.engine.local_queue import LocalQueue
from ...scheduler.results.events import Collected, Environment
from ...scheduler.risks import Risks
from ..protocol import CollectionDone, FilePreset, ImportFiles, WalkDone, WalkFirst
from .job import Job
from .pooled_process import PooledProcess
from .process_log import RunLog
from .shard_selection import ShardSelection


class CollectionPhase:
    """One pool has one, for all its processes."""

    def __init__(
        self, job: Job, queue: LocalQueue | None, log: RunLog, say: Callable[[str], None]
    ) -> None:
        self._job = job
        self._queue = queue
        self._log = log
        self._say = say
        self._history: History | None = None
        self._risks: Risks | None = None
        self._selection: ShardSelection | None = None
        self._unimportable: set[str] = set()
        """The files that kill their importer."""

    @property
    def selection(self) -> ShardSelection:
        """It exists once some process has said `WalkDone`."""
        assert self._selection is not None
        return self._selection

    def history(self) -> History:
        if self._history is None:
            self._history = self._job.load_history(self._warn)
        return self._history

    def prepare(self) -> None:
        """Read the timings and weigh the risks now, so that no process has to wait for them."""
        history = self.history()
        if self._risks is None and self._job.weigh_risks is not None:
            self._risks = self._job.weigh_risks(history, self._say)

    def note_unimportable(self, file: str) -> None:
        self._unimportable.add(file)

    def answer_walk_starting(self, pooled: PooledProcess) -> FilePreset | WalkFirst:
        left_out = sorted(self._unimportable)
        pooled.leave_out(left_out)
        if not self._job.sharding.imports_every_file(self.history()):
            return WalkFirst(pooled.environment)
        files = list(self._job.replay_files) or None
        if self._selection is not None and pooled.wanted_files is not None:
            files = self._selection.files(pooled.wanted_files)
        return FilePreset(files, left_out, pooled.environment)

    def answer_walk_done(self, pooled: PooledProcess, hello: WalkDone) -> ImportFiles:
        pooled.note_walk_done(hello)
        if self._job.check_walk is not None:
            self._job.check_walk(hello.walk)
        if self._selection is None:
            self._selection = ShardSelection(self._job, hello, self.history())
            self._begin_run_if_settled()
        files = self._selection.files(pooled.wanted_files)
        return ImportFiles(pooled.assign_files(files))

    def note_ready(
        self, ready: CollectionDone, collections: list[Collected]
    ) -> dict[Environment, list[str]]:
        """Returns the files that still need a special process to collect them, by what it needs."""
        selection = self.selection
        if not selection.share.settled:
            selection.settle(collections)
            self._begin_run_if_settled()
        # The rest is the same for every process, so it is taken from the first alone.
        if selection.special_files is not None:
            return {}
        for warning in ready.warnings:
            self._warn(warning)
        if self._risks is not None and ready.ordered and not ready.tiers:
            self._say("failures first: a plugin or hook has ordered the tests, and that holds")
        return selection.note_special_files(ready.special_files, collections)

    def _begin_run_if_settled(self) -> None:
        """Once the shard's share is known, open the log and give the queue its estimates."""
        share = self.selection.share
        if not share.settled:
            return
        workers = self._job.machine.workers
        self._log.open(share, workers=workers, **share.forecast(workers))
        if self._queue is not None:
            self._queue.use(self.selection.catalog(self._risks))
        if share.sharding.count > 1 or share.plan.rules.lane or share.reason_for_all:
            self._say(share.describe())

    def _warn(self, text: str) -> None:
        self._say(f"warning: {text}")
