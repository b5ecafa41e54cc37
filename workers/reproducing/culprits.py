"""Finding the suspects that have an effect on a test, and a command that shows the effect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...durations.units import show_count
from .commands import PytestCommand
from .experiments import Experiments
from .probes import Observation
from .search import Search
from .suspects import Suspect

# An answer must show in 3 runs of its command, and not in 5 without it. A test that fails at random
# gets through these and the search less than once in 1,000 times, at any rate of failure.
_TRIES_OF_COMMAND = 3
_TRIES_WITHOUT = 2


@dataclass(frozen=True)
class SuspectQuery:
    """The question of one search: which of the suspects have the effect?"""

    suspects: list[Suspect]
    is_effect: Callable[[Observation], bool]
    is_reordered: bool
    """Whether a plugin or a hook changes the order of the tests."""
    given: Sequence[Suspect] = ()
    """Those of the `suspects` that every probe has, since the test cannot pass without them."""

    def with_given(self, choice: list[Suspect]) -> list[Suspect]:
        """Add the `given` suspects to a choice, keeping the order of the `suspects`."""
        if not self.given:
            return choice
        positions = {suspect: position for position, suspect in enumerate(self.suspects)}
        together = dict.fromkeys([*self.given, *choice])
        # An import that has replaced one of its file's tests has no position, and goes first.
        return sorted(together, key=lambda suspect: positions.get(suspect, -1))


@dataclass(frozen=True)
class Confirmed:
    """Culprits whose effect has held up in further probes."""

    culprits: list[Suspect]
    command: PytestCommand | None
    """A plain pytest command that shows the effect, if one was found."""


class CulpritFinder:
    """Answers a `SuspectQuery` by running probes."""

    def __init__(self, experiments: Experiments, show_step: Callable[[str], None]) -> None:
        self._experiments = experiments
        self._show_step = show_step

    def search(self, query: SuspectQuery, width: int) -> list[Suspect] | None:
        """Search with `width` probes side by side. None if the effect takes too many culprits."""
        effects: dict[tuple[Suspect, ...], bool] = {}

        def have_effect(choices: list[list[Suspect]]) -> list[bool]:
            untried = [choice for choice in choices if tuple(choice) not in effects]
            observations = self._experiments.after([query.with_given(choice) for choice in untried])
            for choice, observation in zip(untried, observations, strict=True):
                effects[tuple(choice)] = query.is_effect(observation)
            return [effects[tuple(choice)] for choice in choices]

        def show_progress(found: int, left: int) -> None:
            so_far = f"{found} found, " if found else ""
            self._show_step(f"{so_far}{show_count(left, 'suspect')} left")

        open_suspects = [suspect for suspect in query.suspects if suspect not in query.given]
        return Search(have_effect, width, show_progress).culprits(open_suspects)

    def confirm(self, query: SuspectQuery, culprits: list[Suspect]) -> Confirmed | None:
        """Drop each culprit that is not needed, and check that the rest are enough."""
        self._show_step("confirming the answer, one probe at a time")
        while (smaller := self.smaller_with_effect(query, culprits)) is not None:
            if not smaller:  # The effect shows without any culprit.
                return None
            culprits = smaller
        command = self.command(query, culprits, tries=_TRIES_OF_COMMAND)
        if command is None:
            # No plain command shows the effect, so probes must show it as often instead.
            for _ in range(_TRIES_OF_COMMAND):
                if not self._has_effect(query, culprits):
                    return None
        # Check again that each is needed, since a culprit may have left its effect on the disk.
        for _ in range(_TRIES_WITHOUT):
            if self.smaller_with_effect(query, culprits) is not None:
                return None
        return Confirmed(query.with_given(culprits), command)

    def smaller_with_effect(
        self, query: SuspectQuery, culprits: list[Suspect]
    ) -> list[Suspect] | None:
        """The culprits less one, if that still has the effect. None if every one is needed."""
        for smaller in self._experiments.files.without_each(culprits):
            if self._has_effect(query, smaller):
                return smaller
        return None

    def command(
        self, query: SuspectQuery, culprits: list[Suspect], tries: int
    ) -> PytestCommand | None:
        """The plainest pytest command that shows the effect in each of `tries` runs."""
        experiments = self._experiments
        suspects = query.with_given(culprits)
        candidates = experiments.commands.candidates(
            suspects, experiments.target, is_reordered=query.is_reordered
        )
        for command in candidates:
            # A generator, so that the first run without the effect is the command's last.
            observations = (experiments.by_command(command, suspects) for _ in range(tries))
            if all(map(query.is_effect, observations)):
                return command
        return None

    def _has_effect(self, query: SuspectQuery, suspects: list[Suspect]) -> bool:
        observation = self._experiments.after_one(query.with_given(suspects))
        return query.is_effect(observation)
