"""What a pool knows about the process that one worker has at the moment."""

from __future__ import annotations

from functools import partial

from ...scheduler.engine import messages as engine
from ...scheduler.engine.policy import Shortage
from ...scheduler.engine.process_view import ProcessView
from ...scheduler.engine.tasks import NO_NEEDS
from ...scheduler.results.events import (
    Collected,
    Environment,
    Finished,
    Problem,
    TryResult,
    Uncollected,
)
from ..clock import now
from ..protocol import Stop, WalkDone
from .memory_watch import MemoryWatch
from .process import Exited, PytestProcess
from .process_log import ProcessLog

_LATE_START_SECONDS = 10.0
"""A process that is still starting when nothing is left for it gets this long to finish that."""


class PooledProcess:
    """A process with its log, its memory samples and what it has collected.

    It *joins* the run once it has collected its tests, and can be given work from then on.
    """

    def __init__(
        self,
        worker: str,
        process: PytestProcess,
        log: ProcessLog,
        memory_watch: MemoryWatch,
        wanted_files: list[str] | None,
        environment: Environment,
    ) -> None:
        self.worker = worker
        self.process = process
        self.log = log
        self.wanted_files = wanted_files
        """The files that the engine wants it to import. None for the shard's usual ones."""
        self.environment = environment
        self.memory = memory_watch.watch(process.pids)
        self.victim: TryResult | Uncollected | None = None
        """The test or the file that it has died in."""
        self._memory_watch = memory_watch
        self._files: list[str] = []
        self._left_out: list[str] | None = None
        """The files that it skips, since they kill their importer. None until it has asked."""
        self._collections: list[Collected] = []
        self._has_joined = False
        self._kill_at: float | None = None

    # Collecting.

    def leave_out(self, files: list[str]) -> None:
        self._left_out = files

    def note_walk_done(self, hello: WalkDone) -> None:
        """Log how long the process took to start, and its random seeds."""
        if self.process.connection.has_usual_start:
            startup = now() - self.process.since - hello.import_seconds
            self.log.add_fields(startup=round(max(startup, 0.0), 4))
        self.log.add_fields(seeds=hello.walk.seeds)

    def assign_files(self, files: list[str]) -> list[str]:
        """Returns those of the files that the process is to import."""
        self._files = files
        self._left_out = [file for file in self._left_out or () if file in files]
        return [file for file in files if file not in self._left_out]

    def add_collection(self, collected: Collected) -> None:
        self._collections.append(collected)

    def collections(self) -> list[Collected]:
        """What the process has collected, with an empty entry for each file that it left out."""
        # A process that has left a file out has not seen the whole suite, so it checks no other.
        left_out = [Collected(file=file, apart=True) for file in self._left_out or ()]
        return self._collections + left_out

    def join(self, view: ProcessView, default_timeout: float | None, *, is_stopping: bool) -> None:
        self._has_joined = True
        self._collections = []  # The view has them now.
        if not is_stopping:
            self._kill_at = None
        self.log.add_fields(files=self._files)
        self.process.use_timeouts(partial(_timeout_of, view, default_timeout))

    # Running tests.

    def add_peak_memory(self, result: TryResult) -> None:
        end = result.time + result.seconds + result.shared_seconds
        result.memory = max(result.memory, self.memory.peak(result.time, end))

    def host_shortage(self) -> Shortage | None:
        """Whether the kernel may have killed the failing test's process, or one of its children."""
        test_began = self.process.began
        had_child = self.memory.last_child >= test_began
        may_be_victim = self.process.was_killed_from_outside or had_child
        if may_be_victim and self._memory_watch.has_killed_since(test_began):
            return Shortage.HOST
        return None

    # Ending.

    def dismiss(self) -> None:
        """Tell the process that no further test will come."""
        self.process.send(Stop())
        if not self._has_joined:
            self._kill_at = now() + _LATE_START_SECONDS

    def interrupt(self, grace_seconds: float) -> None:
        self.process.interrupt()
        self._kill_at = now() + grace_seconds

    def kill_if_overdue(self) -> None:
        if self._kill_at is not None and now() > self._kill_at:
            self.process.kill()

    def note_death_in(self, victim: TryResult | Uncollected) -> None:
        self.victim = victim

    def ended_event(self, end: Exited) -> engine.Ended:
        """The engine's event for the exit. It halts the run if a new process would end alike."""
        done = end.done
        unstarted = self.process.unstarted
        problem = end.problem
        halted = self._died_in_unavoidable_import()
        if done is not None:
            # It ended in good order with tests left over.
            gave_up = not done.needs_new_process and bool(unstarted)
            halted = halted or gave_up or done.halted
            if done.refusal:
                halted = True
                problem = Problem(message=f"pytest did not run: {done.refusal}")
        return engine.Ended(self.worker, unstarted, problem, end.died, halted)

    def close_log(self, *, died: bool) -> None:
        if not died:
            self.log.write(Finished(time=now()))
        self.log.close()

    def _died_in_unavoidable_import(self) -> bool:
        """pytest imports a file that was to be left out if an argument names its tests."""
        if not isinstance(self.victim, Uncollected):
            return False
        return self._left_out is None or self.victim.name in self._left_out


def _timeout_of(view: ProcessView, default: float | None, test: str) -> float | None:
    own = view.needs.get(test, NO_NEEDS).timeout
    return default if own is None else own
