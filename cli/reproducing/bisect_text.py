"""What ``shardctl bisect`` has found, for people and for programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import click

from ...scheduler.results.verdict import ExitCode
from ...workers.reproducing.bisecting import Explanation, Finding
from ...workers.reproducing.commands import PytestCommand
from ...workers.reproducing.probe_protocol import TargetEnded
from ...workers.reproducing.probes import ProbeConditions
from ...workers.reproducing.search import MOST_CULPRITS
from ..output.terminal import print_json, printable

_MOST_LEFTOVERS = 10

_EXIT_CODES = {
    Finding.POLLUTED: ExitCode.PASSED,
    Finding.NEEDS_OTHERS: ExitCode.PASSED,
    Finding.FAILS_ALONE: ExitCode.FAILED,
    Finding.FLAKY: ExitCode.FAILED,
    Finding.LASTING: ExitCode.INCOMPLETE,
    Finding.TOO_MANY: ExitCode.INCOMPLETE,
    Finding.NOT_REPRODUCED: ExitCode.INCOMPLETE,
}

_SENTENCES = {
    Finding.POLLUTED: "fails after:",
    Finding.NEEDS_OTHERS: "fails alone, and needs this to have come first:",
    Finding.FAILS_ALONE: "fails alone, and also after each order of earlier tests that was tried.",
    Finding.FLAKY: "is flaky by itself: alone, it has both passed and failed.",
    Finding.LASTING: (
        "no longer ends alone as it did at first. A test, perhaps this one, has left something "
        "behind outside its process, such as a file or a row in a database."
    ),
    Finding.TOO_MANY: (
        f"depends on more than {MOST_CULPRITS} earlier tests together, as with a leak or a limit. "
        "`shardctl run --replay` repeats them all."
    ),
    Finding.NOT_REPRODUCED: (
        "cannot be made to fail reliably here, neither alone nor in the log's order. The cause may "
        "be timing, another worker, or the run's machine and variables."
    ),
}


@dataclass(frozen=True)
class BisectReport:
    """The result of a search, with the commands that show it."""

    test: str
    explanation: Explanation
    conditions: ProbeConditions
    probes: int
    leftovers: Sequence[str]
    """Files that tests may have left in the project."""

    @property
    def lacks_command(self) -> bool:
        """Whether culprits were found, but no plain pytest command shows their effect."""
        explanation = self.explanation
        if explanation.finding == Finding.NEEDS_OTHERS:
            return explanation.passing_command is None
        return explanation.finding == Finding.POLLUTED and explanation.command is None

    @property
    def exit_code(self) -> ExitCode:
        if self.lacks_command:
            return ExitCode.INCOMPLETE
        return _EXIT_CODES[self.explanation.finding]

    @property
    def failing_command(self) -> str | None:
        command = self.explanation.command
        failure = self.explanation.failure
        if command is not None and failure is not None and failure.outcome == "timeout":
            command = command.with_time_limit(self.test, self.conditions.timeout_of(self.test))
        return self._text_of(command)

    @property
    def passing_command(self) -> str | None:
        return self._text_of(self.explanation.passing_command)

    @property
    def culprit_tests(self) -> list[str]:
        return [culprit.name for culprit in self.explanation.culprits if not culprit.is_import]

    @property
    def culprit_imports(self) -> list[str]:
        return [culprit.name for culprit in self.explanation.culprits if culprit.is_import]

    def _text_of(self, command: PytestCommand | None) -> str | None:
        if command is None:
            return None
        return command.text(self.conditions.folder, self.conditions.variables)


def show_report(report: BisectReport, output: str) -> None:
    if output == "json":
        print_json(_as_json(report))
    else:
        click.echo(printable("\n".join(_as_lines(report))))


def _as_json(report: BisectReport) -> dict[str, object]:
    explanation = report.explanation
    return {
        "test": report.test,
        "finding": explanation.finding,
        "exit_code": int(report.exit_code),
        "tests": report.culprit_tests,
        "imports": report.culprit_imports,
        "message": explanation.failure.message if explanation.failure else None,
        "command": report.failing_command,
        "passing_command": report.passing_command,
        "probes": report.probes,
        "tries_alone": explanation.tries_alone,
        "failures_alone": explanation.failures_alone,
        "leftovers": report.leftovers,
    }


def _as_lines(report: BisectReport) -> list[str]:
    explanation = report.explanation
    lines = [f"{report.test} {_SENTENCES[explanation.finding]}"]
    lines += [f"    the import of {file}" for file in report.culprit_imports]
    lines += [f"    {test}" for test in report.culprit_tests]
    if explanation.failure is not None:
        lines.append(f"The failure: {_described(explanation.failure)}")
    if explanation.failure_alone is not None:
        lines.append(f"Alone it fails too: {_described(explanation.failure_alone)}")
    if not explanation.culprits:
        failures, tries = explanation.failures_alone, explanation.tries_alone
        lines.append(f"Alone it has failed {failures} of {tries} tries.")
    lines += _about_leftovers(report)
    if report.passing_command:
        lines += ["It passes with:", f"    {report.passing_command}"]
    if report.failing_command:
        lines += ["To see it fail:", f"    {report.failing_command}"]
    if report.lacks_command:
        lines.append("No plain pytest command was found that shows it.")
    return lines


def _described(failure: TargetEnded) -> str:
    return failure.message or failure.outcome


def _about_leftovers(report: BisectReport) -> list[str]:
    if report.leftovers:
        lines = ["These files were written while tests ran. It may end otherwise without them:"]
        lines += [f"    {file}" for file in report.leftovers[:_MOST_LEFTOVERS]]
        hidden = len(report.leftovers) - _MOST_LEFTOVERS
        if hidden > 0:
            lines.append(f"    ... {hidden:,} more, all in --format json")
        return lines
    if report.explanation.finding == Finding.FAILS_ALONE:
        return ["If it passes in a fresh checkout, the run has left a file or the like behind."]
    return []
