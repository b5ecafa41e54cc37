"""Answering one question with probes: which suspects have an effect, and which command shows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...durations.units import show_count
from .commands import Command
from .experiments import Experiments
from .probes import Observation
from .search import Search
from .suspects import Suspect

# An answer must show in 3 runs of its command, and not in 5 without it. A test that fails at random
# gets through these and the search less than once in 1,000 times, at any rate of failure.
_TRIES_OF_COMMAND = 3
_TRIES_WITHOUT = 2


@dataclass
class SuspectQuery:
    """Which of the suspects have the effect?"""

    suspects: list[Suspect]
    is_effect: Callable[[Observation], bool]
    is_reordered: bool
    given: Sequence[Suspect] = ()
    """Those of the `suspects` that every probe has, since the test cannot pass without them."""
    answers: dict[tuple[Suspect, ...], bool] = field(default_factory=dict)

    def with_given(self, choice: list[Suspect]) -> list[Suspect]:
        """In the order of the `suspects`. A mere import may be none of them, and goes first."""
        if not self.given:
            return choice
        places = {suspect: place for place, suspect in enumerate(self.suspects)}
        together = dict.fromkeys([*self.given, *choice])
        return sorted(together, key=lambda suspect: places.get(suspect, -1))


class Inquiry:
    def __init__(self, experiments: Experiments, step: Callable[[str], None]) -> None:
        """`step` hears of the progress."""
        self._experiments, self._step = experiments, step

    def search(self, question: SuspectQuery, width: int) -> list[Suspect] | None:
        def experiment(choices: list[list[Suspect]]) -> list[bool]:
            new = [choice for choice in choices if tuple(choice) not in question.answers]
            observations = self._experiments.after(list(map(question.with_given, new)))
            for choice, seen in zip(new, observations, strict=True):
                question.answers[tuple(choice)] = question.is_effect(seen)
            return [question.answers[tuple(choice)] for choice in choices]

        def progress(found: int, left: int) -> None:
            so_far = f"{found} found, " if found else ""
            self._step(f"{so_far}{show_count(left, 'suspect')} left")

        open_suspects = [each for each in question.suspects if each not in question.given]
        return Search(experiment, width, progress).culprits(open_suspects)

    def confirm(
        self, question: SuspectQuery, culprits: list[Suspect]
    ) -> tuple[list[Suspect], Command | None] | None:
        """One probe at a time: each culprit is needed, and together they are enough."""
        self._step("confirming the answer, one probe at a time")
        while (weaker := self.weaker_with_effect(question, culprits)) is not None:
            if not weaker:
                return None
            culprits = weaker
        command = self.command(question, culprits, tries=_TRIES_OF_COMMAND)
        tries = range(_TRIES_OF_COMMAND if command is None else 0)
        if not all(self._has_effect(question, culprits) for _ in tries):
            return None
        # Once more afterwards, since a culprit may have left its effect on the disk.
        for _ in range(_TRIES_WITHOUT):
            if self.weaker_with_effect(question, culprits) is not None:
                return None
        return question.with_given(culprits), command

    def weaker_with_effect(
        self, question: SuspectQuery, culprits: list[Suspect]
    ) -> list[Suspect] | None:
        weakenings = self._experiments.files.weakenings(culprits)
        return next((each for each in weakenings if self._has_effect(question, each)), None)

    def _has_effect(self, question: SuspectQuery, suspects: list[Suspect]) -> bool:
        return question.is_effect(self._experiments.after([question.with_given(suspects)])[0])

    def command(
        self, question: SuspectQuery, culprits: list[Suspect], tries: int
    ) -> Command | None:
        experiments, culprits = self._experiments, question.with_given(culprits)
        candidates = experiments.commands.candidates(
            culprits, experiments.target, is_reordered=question.is_reordered
        )
        for command in candidates:
            runs = (experiments.by_command(command, culprits) for _ in range(tries))
            if all(map(question.is_effect, runs)):
                return command
        return None
