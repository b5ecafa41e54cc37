"""The ranks of one worker, followed from outside as if they were one process.

Rank 0 is the worker's usual process, and speaks for all. The others are told what it is told, run
each test as it begins, and meet it before and after the test's teardown.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...durations.ids import function_of
from ...scheduler.results.events import (
    Began,
    Collected,
    Outcome,
    Problem,
    TryResult,
    Uncollected,
    is_failure,
)
from ...scheduler.results.views import by_function
from ..clock import now
from ..protocol import (
    AllRanks,
    Answer,
    Choosing,
    Collect,
    Command,
    Done,
    Failing,
    Finishing,
    Hello,
    Keep,
    Preset,
    RankStep,
    Ready,
    RunTests,
    Stop,
    WalkFirst,
)
from ..text import section, shorten
from .os_process import ask_for_stacks
from .process import Connection, Exited, Killed, Message, PytestProcess

_GRACE_SECONDS = 3.0
"""After one rank has failed, the others may need this long to fail or finish by themselves."""

_ANSWERS: dict[type, tuple[type, ...]] = {
    Choosing: (Preset, WalkFirst),
    Hello: (Collect,),
    Ready: (Keep,),
}


@dataclass
class _Rank:
    """One beyond the first."""

    process: PytestProcess
    question: type | None = None
    """What it has asked while collecting. It gets the answer that rank 0 gets."""
    cases: dict[str, list[str]] | None = None
    """Its tests by function, once it has collected."""


@dataclass
class _Test:
    name: str
    began: float
    steps: dict[tuple[int, bool], RankStep] = field(default_factory=dict)
    """By rank, and by whether the teardown is over."""
    waiting: set[tuple[int, bool]] = field(default_factory=set)
    failed_at: float | None = None


class RankGroup(PytestProcess):
    def __init__(self, first: Connection, others: Sequence[Connection], timeout: float | None):
        super().__init__(first, timeout)
        self._others = {n: _Rank(PytestProcess(c, timeout)) for n, c in enumerate(others, 1)}
        for rank in self._others.values():
            rank.process.timeout_of = lambda test: None  # Rank 0 waits for it, and times out.
        self._kill_at: float | None = None
        self._given: list[Command] = []
        self._cases: dict[str, list[str]] = {}
        self._excused: dict[int, set[str]] = defaultdict(set)
        """By rank, the tests that a marker skips or expects to fail."""
        self._following: dict[str, str | None] = {}
        self._test: _Test | None = None
        self._held: list[Message] = []
        """What rank 0 has said, and the pool is to hear once the others are as far."""
        self._has_first_ended = False

    @property
    def needs_polling(self) -> bool:
        """Nothing wakes the supervisor for the further ranks' messages."""
        return True

    @property
    def pids(self) -> list[int]:
        return [
            *super().pids,
            *(pid for rank in self._others.values() for pid in rank.process.pids),
        ]

    def send(self, command: Command) -> None:
        if isinstance(command, Stop) and self.running is not None:
            # Rank 0 alone would leave the others in the middle of a collective.
            self.interrupt()
            self._kill_at = now() + _GRACE_SECONDS
            return
        if isinstance(command, RunTests):
            tests = [test for task in command.tasks for test in task]
            self._following = dict(zip(tests, [*tests[1:], command.following], strict=True))
        self._given = [each for each in self._given if type(each) is not type(command)] + [command]
        super().send(command)

    def interrupt(self) -> None:
        super().interrupt()
        for rank in self._others.values():
            rank.process.interrupt()

    def kill(self) -> None:
        super().kill()
        self._end_others()

    def poll(self) -> list[Message]:
        if self._kill_at is not None and now() > self._kill_at:
            self.kill()
        messages: list[Message] = []
        for message in super().poll():
            messages += self._from_first(message)
        for number, rank in self._others.items():
            for message in rank.process.poll():
                messages += self._from_other(number, rank, message)
            self._answer(rank)
        test = self._test
        if test and test.failed_at and now() - test.failed_at > _GRACE_SECONDS:
            messages += self._break_off("had not finished when another rank failed")
        self._let_ranks_go_on()
        messages += self._release_held()
        self.exited = self._has_first_ended and not self._held
        return messages

    def _from_first(self, message: Message) -> list[Message]:
        if isinstance(message, RankStep):
            self._note_step(0, message)
            return []
        if isinstance(message, Began):
            return [message, *self._begin(message.test)]
        if isinstance(message, Collected):
            self._excused[0].update(message.excused)
        if isinstance(message, Ready):
            self._cases = by_function(message.order)
        if isinstance(message, Killed) and isinstance(message.victim, TryResult):
            self._add_other_ranks(message.victim)
        if isinstance(message, Exited):
            if message.died or not self._are_others_idle():
                self._end_others()
            self._has_first_ended, self._test = True, None
        if isinstance(message, Finishing | Done | Exited):
            for rank in self._others.values():
                rank.process.send(Stop())
        if self._held or isinstance(message, Ready | Finishing | Exited):
            self._held.append(message)
            return []
        return [message]

    def _from_other(self, number: int, rank: _Rank, message: Message) -> list[Message]:
        if isinstance(message, Choosing | Hello | Ready):
            rank.question = type(message)
        if isinstance(message, Ready):
            rank.cases = by_function(message.order)
        elif isinstance(message, Collected):
            self._excused[number].update(message.excused)
        elif isinstance(message, RankStep):
            self._note_step(number, message)
        elif isinstance(message, Failing):
            rank.process.send(Answer())
        elif isinstance(message, Problem | Uncollected):
            if isinstance(message, Problem) or is_failure(message):
                message.message = f"on rank {number}, {message.message}"
                return [message]
        elif isinstance(message, Killed):
            return self._on_death(number, message.victim)
        elif isinstance(message, Exited):
            return self._on_exit(number, message)
        return []

    def _are_others_idle(self) -> bool:
        """Whether they can end in good order, without rank 0."""
        has_started = all(r.cases is not None and not r.question for r in self._others.values())
        test = self._test
        return has_started and (test is None or all((n, True) in test.steps for n in self._others))

    def _answer(self, rank: _Rank) -> None:
        for command in self._given:
            if rank.question is not None and isinstance(command, _ANSWERS[rank.question]):
                rank.question = None
                rank.process.send(command)

    def _release_held(self) -> list[Message]:
        """A lone worker's plugins finish with `Finishing`, and need the other ranks' coverage."""
        others = self._others.values()
        all_ended = all(rank.process.exited for rank in others)
        all_collected = all(rank.cases is not None for rank in others)
        released: list[Message] = []
        while self._held:
            first = self._held[0]
            if not all_ended and isinstance(first, Finishing | Exited):
                break
            if isinstance(first, Ready) and not (all_collected or self._has_first_ended):
                break
            if not (isinstance(first, Ready | Finishing) and self._has_first_ended):
                released.append(first)
                released += self._unpaired_tests() if isinstance(first, Ready) else []
            del self._held[0]
        return released

    def _unpaired_tests(self) -> list[Problem]:
        """Only rank 0 begins tests, so those that it lacks would never run."""
        return [
            Problem(message=f"rank {number} has cases of {function} that rank 0 lacks")
            for number, rank in self._others.items()
            for function, cases in (rank.cases or {}).items()
            if len(cases) > len(self._cases.get(function, ()))
        ]

    def _begin(self, name: str) -> list[Message]:
        if name not in self._following:  # A plugin tries it again, on this rank alone.
            return []
        self._test = _Test(name, now())
        following = self._following.pop(name)
        (last,) = (each for each in self._given if isinstance(each, RunTests))
        for number, rank in self._others.items():
            self._answer(rank)
            own = self._same_case(rank, name)
            if own is None:
                self._note_step(number, RankStep(False, "failed", "it has no such test"))
                return self._break_off("was ended, since another rank lacks the test")
            refusals = {own: last.refusals[name]} if name in last.refusals else {}
            own_following = following and self._same_case(rank, following)
            rank.process.send(RunTests([[own]], own_following, refusals=refusals))
        return []

    def _same_case(self, rank: _Rank, test: str) -> str | None:
        """An id may hold the rank or a random value, and cases then pair up by their position."""
        function = function_of(test)
        ours, theirs = self._cases.get(function, []), (rank.cases or {}).get(function, [])
        if test in theirs:
            return test
        return theirs[ours.index(test)] if test in ours and len(ours) == len(theirs) else None

    def _note_step(self, number: int, step: RankStep) -> None:
        test = self._test
        if test is None:
            self._tell(number, AllRanks())
            return
        # A plugin that tries a test again comes here again, and must not undo the first failure.
        test.steps.setdefault((number, step.is_torn_down), step)
        test.waiting.add((number, step.is_torn_down))
        # A rank that is ended cannot fail any more, which must not turn the test green.
        is_settled = step.outcome == "xfailed" and self._is_excused_everywhere(test.name)
        if (step.outcome == "failed" or is_settled) and test.failed_at is None:
            test.failed_at = now()

    def _is_excused_everywhere(self, test: str) -> bool:
        names = {0: test, **{n: self._same_case(rank, test) for n, rank in self._others.items()}}
        return all(name in self._excused[number] for number, name in names.items())

    def _let_ranks_go_on(self) -> None:
        test = self._test
        if test is None:
            return
        for number, is_torn_down in sorted(test.waiting):
            steps = {n: test.steps.get((n, is_torn_down)) for n in (0, *self._others)}
            arrived = {n: step for n, step in steps.items() if step is not None}
            if len(arrived) < len(steps):
                continue
            test.waiting.remove((number, is_torn_down))
            test.failed_at = None
            together = _combined(arrived)
            self._tell(number, together if number == 0 else AllRanks(is_last=together.is_last))

    def _tell(self, number: int, together: AllRanks) -> None:
        if number == 0:
            super().send(together)
        else:
            self._others[number].process.send(together)

    def _on_death(self, number: int, victim: TryResult | Uncollected) -> list[Message]:
        self.was_killed_from_outside = self._others[number].process.was_killed_from_outside
        if isinstance(victim, Uncollected):
            return [Killed(victim), *self._end_all(None)]
        if self.running is None or self._test is None:  # It was only finishing the last test.
            problem = Problem(message=f"on rank {number}, {victim.message}", detail=victim.detail)
            return self._end_all(problem)
        self._test.steps = {
            (number, False): RankStep(False, "failed", victim.message, victim.detail),
            **{key: step for key, step in self._test.steps.items() if key[0] != number},
        }
        return self._break_off("was ended, since another rank had died", victim.outcome)

    def _on_exit(self, number: int, end: Exited) -> list[Message]:
        problem = end.problem
        if problem is not None:
            problem.message = f"on rank {number}, {problem.message}"
        rank = self._others[number]
        is_needed = rank.cases is None or (self._test and (number, True) not in self._test.steps)
        if self._has_first_ended or self._ended_on_purpose or not (end.died or is_needed):
            return [problem] if problem else []
        cause = problem or Problem(message=f"rank {number} ended before rank 0")
        cause.detail = cause.detail or rank.process.connection.output
        if self.running is not None:
            self._note_step(number, RankStep(False, "failed", cause.message, cause.detail))
            return self._break_off("was ended, since another rank had ended")
        return self._end_all(cause)

    def _break_off(self, fate: str, outcome: Outcome | None = None) -> list[Message]:
        """End every rank, and give the running test the result that rank 0 cannot."""
        test = self._test
        if test is None or self._has_first_ended:
            return []
        failures = [(n, step) for (n, _), step in test.steps.items() if step.outcome == "failed"]
        parts = [
            section(f"Rank {number}", step.detail or step.message) for number, step in failures
        ]
        parts += self._stuck_ranks(test, fate)
        victim = TryResult(test=test.name, outcome=outcome or "failed", time=test.began)
        victim.seconds = round(now() - test.began, 6)
        if failures:
            victim.message = f"on rank {failures[0][0]}, {failures[0][1].message}"
        else:
            victim.outcome = "xfailed"
        victim.detail = shorten("\n".join([victim.message, *parts]))
        return [Killed(victim), *self._end_all(None)]

    def _add_other_ranks(self, victim: TryResult) -> None:
        """Rank 0 has crashed or timed out, perhaps only while it waited for another."""
        if self._test is None:
            return
        steps = self._test.steps.items()
        parts = [section(f"Rank {n}", step.detail) for (n, _), step in steps if step.detail]
        parts += self._stuck_ranks(self._test, "was still running")
        victim.detail = shorten("\n".join([section("Rank 0", victim.detail), *parts]))

    def _stuck_ranks(self, test: _Test, fate: str) -> list[str]:
        """End those that are still in the test. Returns each one's stack and output."""
        waiting = {number for number, _ in test.waiting}
        processes = {0: self, **{number: rank.process for number, rank in self._others.items()}}
        stuck = {n: each for n, each in processes.items() if n not in waiting and not each.exited}
        ask_for_stacks([each.pids[0] for each in stuck.values()])
        return [section(f"Rank {number} {fate}", each.abandon()) for number, each in stuck.items()]

    def _end_all(self, problem: Problem | None) -> list[Message]:
        if self._has_first_ended:
            return [problem] if problem else []
        self.abandon()
        self._end_others()
        self._has_first_ended, self._test, self._held = True, None, []
        return [Exited(None, died=True, problem=problem)]

    def _end_others(self) -> None:
        for rank in self._others.values():
            rank.process.abandon()


def _combined(steps: dict[int, RankStep]) -> AllRanks:
    """One rank's failure is the test's. So is one rank's expected failure, unless another fails."""
    outcomes = {step.outcome for step in steps.values()}
    if "failed" not in outcomes and "xfailed" in outcomes:
        reason = next(step.message for step in steps.values() if step.outcome == "xfailed")
        return AllRanks("xfailed", reason, is_last=True)
    failures = {n: step for n, step in steps.items() if n and step.outcome != "passed"}
    failures = {n: step for n, step in failures.items() if step.outcome != "xfailed"}
    together = AllRanks(is_last="failed" in outcomes)
    if failures:
        number, first = next(iter(failures.items()))
        together.outcome, together.message = "failed", f"on rank {number}, {first.message}"
        together.detail = "\n".join(section(f"Rank {n}", s.detail) for n, s in failures.items())
    return together
