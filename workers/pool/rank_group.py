"""The ranks of one worker, followed from outside as if they were one process.

Rank 0 is the worker's usual process, and speaks for all. The further ranks get the answers that it
gets while they collect, and then run each test as rank 0 begins it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...scheduler.results.events import (
    Began,
    Collected,
    Outcome,
    Problem,
    TryResult,
    Uncollected,
    is_failure,
)
from ..clock import now
from ..protocol import (
    AllRanks,
    Answer,
    CollectionDone,
    Command,
    Failing,
    FilePreset,
    Finishing,
    ImportFiles,
    OwnTests,
    RankStep,
    RunTests,
    SessionDone,
    Stop,
    WalkDone,
    WalkFirst,
    WalkStarting,
)
from ..text import section, shorten
from .os_process import ask_for_stacks
from .process import Connection, Exited, Killed, Message, PytestProcess
from .rank_cases import RankCases
from .rank_progress import RankProgress

_GRACE_SECONDS = 3.0
"""After one rank has failed, the others may need this long to fail or finish by themselves."""

_ANSWERS: dict[type, tuple[type, ...]] = {
    WalkStarting: (FilePreset, WalkFirst),
    WalkDone: (ImportFiles,),
    CollectionDone: (OwnTests,),
}
"""For each question that a process asks while it collects, the commands that answer it."""


class _FurtherProcess(PytestProcess):
    """The process of a rank beyond 0."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        super().__init__(connection, timeout)
        self.use_timeouts(lambda test: None)  # Rank 0 waits for it, and times out.
        self.question: type | None = None
        """What it has asked while collecting, and has had no answer to."""

    def note_question(self, question: WalkStarting | WalkDone | CollectionDone) -> None:
        self.question = type(question)

    def answer_from(self, commands: Mapping[type, Command]) -> None:
        """Answer its question as rank 0's was answered, if that has happened yet."""
        if self.question is None:
            return
        for command in commands.values():
            if isinstance(command, _ANSWERS[self.question]):
                self.question = None
                self.send(command)
                return


class RankGroup(PytestProcess):
    """What it inherits concerns rank 0."""

    def __init__(self, first: Connection, others: Sequence[Connection], timeout: float | None):
        super().__init__(first, timeout)
        self._others = {
            rank: _FurtherProcess(connection, timeout) for rank, connection in enumerate(others, 1)
        }
        self._cases = RankCases(list(self._others))
        self._commands: dict[type, Command] = {}
        """The latest command of each type that rank 0 has been given."""
        self._next_test: dict[str, str | None] = {}
        """For each test of the batch that has not begun, the test that follows it."""
        self._progress: RankProgress | None = None
        """Of the latest test that has begun."""
        self._held: list[Message] = []
        """What rank 0 has said, and the pool is to hear once the others are as far."""
        self._has_first_ended = False
        self._kill_at: float | None = None

    @property
    def needs_polling(self) -> bool:
        """Nothing wakes the supervisor for the further ranks' messages."""
        return True

    @property
    def pids(self) -> list[int]:
        pids = list(super().pids)
        for process in self._others.values():
            pids += process.pids
        return pids

    def send(self, command: Command) -> None:
        if isinstance(command, Stop) and self.running is not None:
            # If rank 0 alone stopped, it would leave the others in the middle of a collective.
            self.interrupt()
            self._kill_at = now() + _GRACE_SECONDS
            return
        if isinstance(command, RunTests):
            tests = command.tests
            self._next_test = dict(zip(tests, [*tests[1:], command.following], strict=True))
        self._commands[type(command)] = command
        super().send(command)

    def interrupt(self) -> None:
        super().interrupt()
        for process in self._others.values():
            process.interrupt()

    def kill(self) -> None:
        super().kill()
        self._end_others()

    def poll(self) -> list[Message]:
        if self._kill_at is not None and now() > self._kill_at:
            self.kill()
        messages: list[Message] = []
        for message in super().poll():
            messages += self._from_first(message)
        for rank, process in self._others.items():
            for message in process.poll():
                messages += self._from_other(rank, message)
            process.answer_from(self._commands)
        if self._progress is not None and self._progress.has_been_decided_for(_GRACE_SECONDS):
            messages += self._break_off("had not finished when another rank failed")
        if self._progress is not None:
            for rank, answer in self._progress.release_waiting():
                self._let_go_on(rank, answer)
        messages += self._release_held()
        self.exited = self._has_first_ended and not self._held
        return messages

    # Each of these returns the messages that the pool is to hear now.

    def _from_first(self, message: Message) -> list[Message]:
        if isinstance(message, RankStep):
            self._note_step(0, message)
            return []
        if isinstance(message, Began):
            return [message, *self._begin_on_others(message.test)]
        if isinstance(message, Collected):
            self._cases.add_excused(0, message.excused)
        if isinstance(message, CollectionDone):
            self._cases.add_tests(0, message.order)
        if isinstance(message, Killed) and isinstance(message.victim, TryResult):
            self._add_other_ranks(message.victim)
        if isinstance(message, Exited):
            if message.died or not self._are_others_idle():
                self._end_others()
            self._has_first_ended = True
            self._progress = None
        if isinstance(message, Finishing | SessionDone | Exited):
            for process in self._others.values():
                process.send(Stop())
        # Once one message is held, all later ones are too, so that they keep their order.
        if self._held or isinstance(message, CollectionDone | Finishing | Exited):
            self._held.append(message)
            return []
        return [message]

    def _from_other(self, rank: int, message: Message) -> list[Message]:
        process = self._others[rank]
        if isinstance(message, WalkStarting | WalkDone | CollectionDone):
            process.note_question(message)
        if isinstance(message, CollectionDone):
            self._cases.add_tests(rank, message.order)
        elif isinstance(message, Collected):
            self._cases.add_excused(rank, message.excused)
        elif isinstance(message, RankStep):
            self._note_step(rank, message)
        elif isinstance(message, Failing):
            process.send(Answer())  # The engine decides on rank 0's report alone.
        elif isinstance(message, Problem | Uncollected):
            if isinstance(message, Problem) or is_failure(message):
                message.message = f"on rank {rank}, {message.message}"
                return [message]
        elif isinstance(message, Killed):
            return self._on_death(rank, message.victim)
        elif isinstance(message, Exited):
            return self._on_exit(rank, message)
        return []

    def _release_held(self) -> list[Message]:
        released: list[Message] = []
        while self._held and not self._must_hold(self._held[0]):
            message = self._held.pop(0)
            if self._has_first_ended and isinstance(message, CollectionDone | Finishing):
                continue  # These ask for an answer, which rank 0 can no longer take.
            released.append(message)
            if isinstance(message, CollectionDone):
                released += self._cases.unpaired()
        return released

    def _begin_on_others(self, test: str) -> list[Message]:
        if test not in self._next_test:  # A plugin tries it again, on rank 0 alone.
            return []
        self._progress = RankProgress(test, [0, *self._others])
        next_test = self._next_test.pop(test)
        batch = self._commands[RunTests]
        assert isinstance(batch, RunTests)
        for rank, process in self._others.items():
            process.answer_from(self._commands)
            own_test = self._cases.same_case(rank, test)
            if own_test is None:
                self._note_step(rank, RankStep(False, "failed", "it has no such test"))
                return self._break_off("was ended, since another rank lacks the test")
            refusals = {own_test: batch.refusals[test]} if test in batch.refusals else {}
            own_next_test = self._cases.same_case(rank, next_test) if next_test else None
            process.send(RunTests([[own_test]], own_next_test, refusals=refusals))
        return []

    def _on_death(self, rank: int, victim: TryResult | Uncollected) -> list[Message]:
        """A further rank has died in a test or an import."""
        self.was_killed_from_outside = self._others[rank].was_killed_from_outside
        if isinstance(victim, Uncollected):
            return [Killed(victim), *self._end_all(None)]
        if self.running is None or self._progress is None:  # Rank 0 has reported the test already.
            problem = Problem(message=f"on rank {rank}, {victim.message}", detail=victim.detail)
            return self._end_all(problem)
        self._progress.add_death(rank, victim)
        return self._break_off("was ended, since another rank had died", victim.outcome)

    def _on_exit(self, rank: int, end: Exited) -> list[Message]:
        """A further rank's process is gone."""
        problem = end.problem
        if problem is not None:
            problem.message = f"on rank {rank}, {problem.message}"
        is_premature = end.died or not self._is_between_tests(rank)
        if self._has_first_ended or self._ended_on_purpose or not is_premature:
            return [problem] if problem else []
        cause = problem or Problem(message=f"rank {rank} ended before rank 0")
        cause.detail = cause.detail or self._others[rank].connection.output
        if self.running is not None:
            self._note_step(rank, RankStep(False, "failed", cause.message, cause.detail))
            return self._break_off("was ended, since another rank had ended")
        return self._end_all(cause)

    def _break_off(self, fate: str, outcome: Outcome = "failed") -> list[Message]:
        """End every rank, and give the running test the result that rank 0 cannot.

        `fate` completes the heading "Rank N ..." for each rank that was still in the test.
        """
        progress = self._progress
        if progress is None or self._has_first_ended:
            return []
        stuck_sections = self._end_stuck_ranks(progress, fate)
        victim = progress.broken_off_result(outcome, stuck_sections)
        return [Killed(victim), *self._end_all(None)]

    def _end_all(self, problem: Problem | None) -> list[Message]:
        if self._has_first_ended:
            return [problem] if problem else []
        self.abandon()
        self._end_others()
        self._has_first_ended = True
        self._progress = None
        self._held = []
        return [Exited(None, died=True, problem=problem)]

    # Their helpers.

    def _must_hold(self, message: Message) -> bool:
        """Whether a message of rank 0 has to wait for the further ranks."""
        if isinstance(message, Finishing | Exited):
            # A lone worker's plugins finish with `Finishing`, and need the other ranks' coverage.
            return not all(process.exited for process in self._others.values())
        if isinstance(message, CollectionDone) and not self._has_first_ended:
            return not all(self._cases.has_collected(rank) for rank in self._others)
        return False

    def _is_between_tests(self, rank: int) -> bool:
        if not self._cases.has_collected(rank):
            return False
        return self._progress is None or self._progress.has_torn_down(rank)

    def _are_others_idle(self) -> bool:
        """Whether the further ranks can end in good order, without rank 0."""
        return all(
            self._is_between_tests(rank) and process.question is None
            for rank, process in self._others.items()
        )

    def _note_step(self, rank: int, step: RankStep) -> None:
        progress = self._progress
        if progress is None:
            self._let_go_on(rank, AllRanks())
            return
        decides_result = step.outcome == "failed"
        if step.outcome == "xfailed":
            # A rank that is ended cannot fail any more, which must not turn the test green.
            decides_result = self._cases.is_excused_everywhere(progress.test)
        progress.add_step(rank, step, decides_result=decides_result)

    def _let_go_on(self, rank: int, answer: AllRanks) -> None:
        if rank == 0:
            super().send(answer)
        else:
            self._others[rank].send(answer)

    def _add_other_ranks(self, victim: TryResult) -> None:
        """Add all ranks' output to rank 0's crash or timeout: it may only have waited for them."""
        if self._progress is None:
            return
        sections = [section("Rank 0", victim.detail), *self._progress.detail_sections()]
        sections += self._end_stuck_ranks(self._progress, "was still running")
        victim.detail = shorten("\n".join(sections))

    def _end_stuck_ranks(self, progress: RankProgress, fate: str) -> list[str]:
        """End the ranks that are still in the test. Returns each one's stack and output."""
        processes: dict[int, PytestProcess] = {0: self, **self._others}
        stuck = {
            rank: process
            for rank, process in processes.items()
            if rank not in progress.waiting_ranks and not process.exited
        }
        ask_for_stacks([process.pids[0] for process in stuck.values()])
        sections = []
        for rank, process in stuck.items():
            stack_and_output = process.abandon()
            sections.append(section(f"Rank {rank} {fate}", stack_and_output))
        return sections

    def _end_others(self) -> None:
        for process in self._others.values():
            process.abandon()
