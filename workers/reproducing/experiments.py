"""Running one test after some suspects, or after none."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.ids import file_of
from ..text import with_last_lines
from .commands import CommandBuilder, PytestCommand
from .probe_protocol import ProbeRequest
from .probes import Observation, Probe, Prober
from .suspects import ProbeFiles, Suspect, tests_among

_MOST_OUTPUT_LINES = 30


class Experiments:
    """Turns a choice of suspects into a probe that runs them and then the target test."""

    def __init__(self, prober: Prober, arguments: Sequence[str], folder: Path, target: str) -> None:
        """Start pytest once, to learn which files the run's `arguments` mean here."""
        self.target = target
        self._prober = prober
        self._arguments = arguments
        first = prober.run(Probe(arguments, ProbeRequest(order=[], files=[])))
        if first.layout is None:
            raise error_with_output("pytest could not start", first)
        if file_of(target) not in first.layout.files:
            raise error_with_output(f"pytest does not find {quote(file_of(target))} here", first)
        self.files = ProbeFiles(first.layout, target)
        self.commands = CommandBuilder(arguments, first.layout, self.files, folder)
        self._flags = first.layout.flags

    def after_one(self, suspects: Sequence[Suspect]) -> Observation:
        """Run the target after the suspects, in a single probe."""
        return self.after([suspects])[0]

    def after(self, choices: Sequence[Sequence[Suspect]]) -> list[Observation]:
        """Run the target after each choice of suspects, in probes side by side."""
        observations = self._prober.run_side_by_side([self._probe(choice) for choice in choices])
        return [
            self._retry_without_stoppers(choice, observation)
            for choice, observation in zip(choices, observations, strict=True)
        ]

    def by_command(self, command: PytestCommand, suspects: Sequence[Suspect]) -> Observation:
        """Run a command, letting pytest choose and order the tests as it would for the user."""
        request = ProbeRequest(
            target=self.target,
            names=self._paths_of(self.files.imported(suspects)),
            current_folder="first" if command.as_module else "absent",
        )
        return self._prober.run(Probe(command.arguments, request))

    def list_tests(self, files: list[str]) -> list[str]:
        """The tests that the run's arguments select in these files."""
        probe = Probe([*self._arguments, *self._flags], ProbeRequest(order=[], files=files))
        observation = self._prober.run(probe)
        if observation.listed is not None:
            return observation.listed.tests
        if observation.stopped_in not in files:
            raise error_with_output("pytest could not collect the tests", observation)
        # Importing one file has ended the session. List the others.
        return self.list_tests([file for file in files if file != observation.stopped_in])

    def _retry_without_stoppers(
        self, suspects: Sequence[Suspect], observation: Observation
    ) -> Observation:
        """Repeat a probe without each suspect that has ended its session before the target.

        A suspect may crash or hang because a test that it needs was left out. That must not hide
        the effect of the others.
        """
        suspects = list(suspects)
        while observation.stopped_in is not None:
            name = observation.stopped_in
            others = [suspect for suspect in suspects if not suspect.involves(name)]
            if len(others) == len(suspects):
                break
            suspects = others
            observation = self._prober.run(self._probe(suspects))
        return observation

    def _probe(self, suspects: Sequence[Suspect]) -> Probe:
        files = self.files.imported(suspects)
        tests = tests_among(suspects)
        request = ProbeRequest(
            target=self.target,
            order=[*tests, self.target],
            files=files,
            names=self._paths_of(files),
        )
        return Probe(self.commands.naming_files(files), request)

    def _paths_of(self, files: Sequence[str]) -> dict[str, bytes]:
        return {file: self.files.paths[file] for file in files}


def error_with_output(message: str, observation: Observation) -> ShardctlError:
    """An error for a probe that did not get to its test, with the end of pytest's output."""
    return ShardctlError(
        with_last_lines(message, observation.output, _MOST_OUTPUT_LINES),
        hint="check out the run's commit, and see that plain pytest works with its arguments",
    )
