"""What ``shardctl bisect`` has found, for people and for programs."""

from __future__ import annotations

import click

from ..scheduler.results.verdict import ExitCode
from ..workers.reproducing.bisecting import Explanation, Finding
from ..workers.reproducing.commands import Command
from ..workers.reproducing.logged_test import LoggedTest
from ..workers.reproducing.probes import Conditions
from ..workers.reproducing.search import MOST_CULPRITS
from .terminal import print_json, printable

EXIT_CODES = {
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
    Finding.FAILS_ALONE: "fails alone, and no earlier test makes it pass.",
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


def show_explanation(
    explanation: Explanation,
    logged: LoggedTest,
    conditions: Conditions,
    *,
    probes: int,
    output: str,
) -> None:
    def text_of(command: Command | None) -> str | None:
        return command.text(conditions.folder, conditions.variables) if command else None

    test, finding, failure = logged.result.test, explanation.finding, explanation.failure
    tests = [each.name for each in explanation.culprits if not each.is_import]
    imports = [each.name for each in explanation.culprits if each.is_import]
    failing, passing = text_of(explanation.command), text_of(explanation.passing_command)
    if output == "json":
        print_json(
            {
                "test": test,
                "finding": finding,
                "exit_code": int(EXIT_CODES[finding]),
                "tests": tests,
                "imports": imports,
                "message": failure.message if failure else None,
                "command": failing,
                "passing_command": passing,
                "probes": probes,
            }
        )
        return
    lines = [f"{test} {_SENTENCES[finding]}"]
    lines += [f"    the import of {file}" for file in imports]
    lines += [f"    {each}" for each in tests]
    if failure is not None:
        lines.append(f"The failure: {failure.message or failure.outcome}")
    if passing is not None:
        lines += ["It passes with:", f"    {passing}"]
    if failing is not None:
        lines += ["To see it fail:", f"    {failing}"]
    elif finding == Finding.POLLUTED:
        lines.append("No plain pytest command was found that shows it.")
    click.echo(printable("\n".join(lines)))
