"""Running one test after some suspects, or after none."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.ids import file_of
from .commands import Command, Commands
from .probe_protocol import ProbeRequest
from .probes import Observation, Probe, Prober
from .suspects import Files, Suspect

_MOST_OUTPUT_LINES = 30


class Experiments:
    def __init__(self, prober: Prober, arguments: Sequence[str], folder: Path, target: str) -> None:
        """It starts pytest once, to learn which files the run's `arguments` mean here."""
        self.target, self._prober, self._arguments = target, prober, arguments
        walk = prober.run(Probe(arguments, ProbeRequest(order=[], files=[])))
        if walk.layout is None:
            raise not_started("pytest could not start", walk)
        if file_of(target) not in walk.layout.files:
            raise not_started(f"pytest does not find {quote(file_of(target))} here", walk)
        self.files = Files(walk.layout, target)
        self.commands = Commands(arguments, walk.layout, self.files, folder)
        self._flags = walk.layout.flags

    @property
    def count(self) -> int:
        return self._prober.count

    def alone(self) -> Observation:
        return self.after([[]])[0]

    def after(self, choices: Sequence[Sequence[Suspect]]) -> list[Observation]:
        """One probe for each choice, side by side."""
        observations = self._prober.run_side_by_side([self._probe(each) for each in choices])
        return [self._to_the_end(*pair) for pair in zip(choices, observations, strict=True)]

    def by_command(self, command: Command, suspects: Sequence[Suspect]) -> Observation:
        """pytest chooses and orders the tests as it would for the user, and the probe watches."""
        request = ProbeRequest(
            target=self.target,
            names=self._names(self.files.imported(suspects)),
            current_folder="first" if command.as_module else "absent",
        )
        return self._prober.run(Probe(command.arguments, request))

    def list_tests(self, files: list[str]) -> list[str]:
        """What the run's arguments select in these files."""
        probe = Probe([*self._arguments, *self._flags], ProbeRequest(order=[], files=files))
        seen = self._prober.run(probe)
        if seen.listed is not None:
            return seen.listed.tests
        if seen.stopped_in not in files:
            raise not_started("pytest could not collect the tests", seen)
        return self.list_tests([file for file in files if file != seen.stopped_in])

    def _to_the_end(self, suspects: Sequence[Suspect], seen: Observation) -> Observation:
        """A suspect that crashes or hangs for want of another must not hide the rest."""
        suspects = list(suspects)
        while seen.stopped_in is not None:
            name = seen.stopped_in
            others = [each for each in suspects if not each.is_or_holds(name)]
            if len(others) == len(suspects):
                break
            suspects = others
            seen = self._prober.run(self._probe(suspects))
        return seen

    def _probe(self, suspects: Sequence[Suspect]) -> Probe:
        files = self.files.imported(suspects)
        tests = [suspect.name for suspect in suspects if not suspect.is_import]
        request = ProbeRequest(
            target=self.target, order=[*tests, self.target], files=files, names=self._names(files)
        )
        return Probe(self.commands.naming_files(files), request)

    def _names(self, files: Sequence[str]) -> dict[str, bytes]:
        return {file: self.files.paths[file] for file in files}


def not_started(message: str, seen: Observation) -> ShardctlError:
    last_lines = seen.output.strip().splitlines()[-_MOST_OUTPUT_LINES:]
    return ShardctlError(
        "\n".join([message, *last_lines]).replace("pytest.main()", "pytest"),
        hint="check out the run's commit, and see that plain pytest works with its arguments",
    )
