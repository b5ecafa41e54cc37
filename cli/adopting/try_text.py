"""What ``shardctl try`` has found, for people and for programs."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

import click

from ...durations.secrets import Secrets
from ...durations.units import show_count, show_seconds
from ...scheduler.results.events import FAILURES
from ...scheduler.rules import folder_of_rules
from ...workers.comparing.causes import Cause, CauseKind
from ...workers.comparing.comparison import SuiteComparison
from ...workers.comparing.cures import as_toml, cure_key
from ...workers.comparing.results import Difference, SeenOutcome, SessionResult
from ...workers.comparing.sharing import SharedResource
from ..output.terminal import print_json, printable

_MOST_NAMED = 3
"""Of the other tests in a cause. The rule that cures it covers them all."""
_MOST_RISKS = 5
_LONGEST_MESSAGE = 120
_LEAST_GAIN = 1.1
"""Two runs of one suite on one machine often differ by a tenth."""

_CAUSES = {
    CauseKind.CHANCE: "chance: the test does not always end the same way, even alone",
    CauseKind.LEFT_BEHIND: (
        "the first run: plain pytest no longer gives its first outcome, so a test may leave "
        "something behind on disk or in a database"
    ),
    CauseKind.WORKER: (
        "being in a worker: it ends that way even as a worker's only test, as it would if it "
        "read xdist's variables, the thread limits or TMPDIR"
    ),
    CauseKind.RULE: "a rule or marker gives it variables or ranks, which plain pytest does not",
    CauseKind.COLLECTION: "only one of the two runs has collected and run it",
    CauseKind.OVERLAP: (
        "tests that run at the same time: it may share something through a child process or "
        "compiled code, or have a time limit that a busy machine misses"
    ),
    CauseKind.NOT_EXAMINED: "not examined, since the time for that had run out",
}
_CURES_BY_KEY = {
    "lock": "a lock, so that these tests never overlap",
    "group": "a group, so that these tests stay on one worker, in their order",
    "isolate": "a process of its own for this test",
    "retries": "fix the test; until then, retries forgive a failure that a further try mends",
    "exclusive": "let this test run while no other does",
}
_CURES_WITHOUT_RULE = {
    CauseKind.LEFT_BEHIND: "no setting helps; make the tests clean up, for example with tmp_path",
    CauseKind.WORKER: "shards with one worker each (`run --shard I/N`), which are plain pytest",
    CauseKind.RULE: "none is needed if the rule is what you want",
    CauseKind.COLLECTION: "see both outputs; shards with one worker each collect as plain pytest",
    CauseKind.NOT_EXAMINED: "cure the others, and try again",
}


def show_text(comparison: SuiteComparison, root: Path, outputs: Path | None) -> None:
    """`outputs` is the folder that has what both runs printed."""
    _show_times(comparison)
    for difference in comparison.differences:
        _show_difference(difference, comparison.causes[difference.test], root)
    for sentence in comparison.other_differences:
        _echo(f"\nThe runs differ outside the tests: {sentence}")
    _show_risks(comparison.at_risk, root)
    if comparison.cures:
        _show_cures(comparison, root)
    click.echo()
    if outputs is not None and (comparison.plain.has_failed_tests or not comparison.agrees):
        _echo(f"What the two runs printed is in {_near(str(outputs), Path.cwd())}.")
    _show_conclusion(comparison)


def show_json(comparison: SuiteComparison, root: Path) -> None:
    differences = []
    for difference in comparison.differences:
        cause = comparison.causes[difference.test]
        differences.append(
            {
                "test": difference.test,
                "plain": difference.plain,
                "workers": difference.workers,
                "cause": cause.kind,
                "explanation": _explanation(difference.test, cause, root),
                "cure": cure_key(cause),
            }
        )
    risks = [
        {"resource": _resource_name(shared, root), "tests": sorted(shared.tests)}
        for shared in comparison.at_risk
    ]
    predictions = [
        {"shards": forecast.shards, "seconds": round(forecast.makespan, 3)}
        for forecast in comparison.forecasts
    ]
    print_json(
        {
            "agree": comparison.agrees,
            "plain": _session_json(comparison.plain),
            "workers": {"count": comparison.worker_count, **_session_json(comparison.workers)},
            "speed_up": round(comparison.speed_up, 3),
            "predictions": predictions,
            "differences": differences,
            "other_differences": comparison.other_differences,
            "at_risk": risks,
            "rules": _cures_as_toml(comparison, root),
        }
    )


def _session_json(result: SessionResult) -> dict[str, object]:
    return {
        "seconds": round(result.seconds, 3),
        "exit_code": result.exit_code,
        "counts": result.counts(),
    }


def _show_times(comparison: SuiteComparison) -> None:
    plain = comparison.plain
    workers = comparison.workers
    workers_name = show_count(comparison.worker_count, "worker")
    _echo_row("plain pytest", plain.seconds, "", _counts(plain))
    _echo_row(workers_name, workers.seconds, f"{comparison.speed_up:.1f}x", _counts(workers))
    for forecast in comparison.forecasts:
        speed_up = f"{plain.seconds / forecast.makespan:.1f}x"
        remark = "predicted, with one worker on each machine"
        if forecast is not comparison.forecasts[0]:
            remark = "predicted"
        _echo_row(show_count(forecast.shards, "shard"), forecast.makespan, speed_up, remark)


def _echo_row(name: str, seconds: float, speed_up: str, remark: str) -> None:
    _echo(f"{name:<13}{show_seconds(seconds):>9}{speed_up:>7}  {remark}")


def _counts(result: SessionResult) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in result.counts().most_common())


def _show_difference(difference: Difference, cause: Cause, root: Path) -> None:
    click.echo(f"\n{click.style(printable(difference.test), bold=True)}")
    _echo(f"  plain pytest  {_outcome(difference.plain)}")
    _echo(f"  workers       {_outcome(difference.workers)}")
    _echo(f"  likely cause  {_explanation(difference.test, cause, root)}")
    key = cure_key(cause)
    cure = _CURES_BY_KEY[key] if key else _CURES_WITHOUT_RULE[cause.kind]
    if difference.hides_failure and cause.kind == CauseKind.NEEDS_EARLIER:
        cure = "fix the earlier test; until then, a group keeps the workers from hiding the failure"
    _echo(f"  cure          {cure}")


def _outcome(seen: SeenOutcome) -> str:
    if seen.outcome == "absent":
        return "not run"
    if not seen.message:
        return seen.outcome
    return f"{seen.outcome}: {seen.message[:_LONGEST_MESSAGE]}"


def _explanation(test: str, cause: Cause, root: Path) -> str:
    if cause.shared is not None:
        others = _some_of(cause.shared.tests - {test})
        return f"a shared {_resource_name(cause.shared, root)}, also used by {others}"
    if cause.kind == CauseKind.NEEDS_EARLIER:
        return f"order: it ends as under plain pytest only after {_some_of(cause.earlier)}"
    if cause.kind == CauseKind.SPOILED_BY_EARLIER:
        return f"order: it ends that way after {_some_of(cause.earlier)}"
    if cause.busy_port:
        return "a shared port, opened by a child process or by compiled code"
    return _CAUSES[cause.kind]


def _show_risks(at_risk: list[SharedResource], root: Path) -> None:
    if not at_risk:
        return
    _echo("\nThese have changed no outcome this time, but could in another run:")
    for shared in at_risk[:_MOST_RISKS]:
        verb = "opened" if shared.resource.kind == "port" else "written"
        line = f"  {_resource_name(shared, root)}, {verb} by {_some_of(shared.writers)}"
        if readers := shared.tests - shared.writers:
            line += f"; used by {_some_of(readers)}"
        _echo(line)
    if len(at_risk) > _MOST_RISKS:
        _echo(f"  and {len(at_risk) - _MOST_RISKS:,} more, which --format json lists")


def _show_cures(comparison: SuiteComparison, root: Path) -> None:
    place = _near(str(_rules_folder(root) / "pyproject.toml"), Path.cwd())
    if folder_of_rules(root) is not None:
        place += ", before the rules that it has"
    if comparison.agrees:
        _echo(f"\nTo rule that out, add this to {place}:\n")
    else:
        _echo(f"\nAdd this to {place}, and try again:\n")
    _echo(_cures_as_toml(comparison, root))


def _show_conclusion(comparison: SuiteComparison) -> None:
    if not comparison.agrees:
        summary = "the runs end differently outside the tests"
        if comparison.differences:
            summary = f"{show_count(len(comparison.differences), 'test')} ended differently"
        click.secho(f"DIFFERENT: {summary}.", fg="red", bold=True)
        return
    counts = comparison.plain.counts()
    outcomes = show_count(counts.total(), "outcome")
    click.secho(f"SAME: {outcomes} compared, and none differs.", fg="green", bold=True)
    if comparison.plain.exit_code != 0:
        failures = sum(counts[outcome] for outcome in FAILURES)
        _echo(f"The suite is red either way, with {show_count(failures, 'failed test')}.")
    if comparison.at_risk:
        _echo("Some tests share a file or a port, as listed above. Look at those first.")
    if comparison.busy_workers < 2:
        _echo("One worker ran every test, so no two tests have run at the same time.")
    if comparison.speed_up < _LEAST_GAIN:
        _echo("Several workers gain little or nothing for this suite on this machine.")
        _echo("Next: `shardctl init` for CI.")
    else:
        workers = comparison.worker_count
        _echo(f"Next: `shardctl run -j {workers}` here, and `shardctl init` for CI.")


def _resource_name(shared: SharedResource, root: Path) -> str:
    name = shared.resource.name
    if shared.resource.kind == "file":
        name = _near(name, root)
    return f"{shared.resource.kind} {Secrets.of_process().in_text(name)}"


def _some_of(tests: Collection[str]) -> str:
    named = ", ".join(sorted(tests)[:_MOST_NAMED])
    if len(tests) > _MOST_NAMED:
        return f"{named} and {len(tests) - _MOST_NAMED:,} more"
    return named


def _cures_as_toml(comparison: SuiteComparison, root: Path) -> str:
    prefix = os.path.relpath(root, _rules_folder(root))
    return as_toml(comparison.cures, "" if prefix == "." else prefix)


def _rules_folder(root: Path) -> Path:
    """Only the nearest ``pyproject.toml`` with rules counts, so new ones must join those."""
    return folder_of_rules(root) or root


def _near(path: str, folder: Path) -> str:
    """A path within the folder is shown from there."""
    return path.removeprefix(f"{folder}/")


def _echo(text: str) -> None:
    click.echo(printable(text))
