"""Verdicts as ``--format json`` prints them. Users' programs rely on these field names."""

from __future__ import annotations

from ...scheduler.results.verdict import Verdict, worst_exit_code


def verdicts_json(verdicts: list[Verdict]) -> dict[str, object]:
    code = worst_exit_code(verdicts)
    return {
        "verdict": code.name.lower(),
        "exit_code": int(code),
        "run_id": verdicts[0].run.started.run,
        "suites": [_suite_json(verdict) for verdict in verdicts],
    }


def _suite_json(verdict: Verdict) -> dict[str, object]:
    started = verdict.run.started
    return {
        "suite": started.suite,
        "lane": started.lane,
        "verdict": verdict.code.name.lower(),
        "commit": started.commit,
        "plan": started.plan,
        "counts": dict(verdict.counts()),
        "failures": _failures_json(verdict),
        "flaky": list(verdict.flaky),
        "quarantined": [result.test for result in verdict.quarantined],
        "withdrawn": [
            {"test": failure.test, "message": failure.message, "reason": reason}
            for failure, reason in verdict.withdrawn
        ],
        "cleared": verdict.cleared,
        "coverage": verdict.coverage.percent if verdict.coverage else None,
        "not_run": verdict.not_run,
        "files_not_run": list(verdict.files_not_run),
        "missing_shards": verdict.missing_shards,
        "other_lane": verdict.left_to_other_lane,
        "problems": [
            {"message": problem.message, "detail": problem.detail} for problem in verdict.problems
        ],
        "shards": verdict.shards,
        "results": {test: result.outcome for test, result in verdict.results.items()},
        "compile_seconds": {
            test: result.compile_seconds
            for test, result in verdict.results.items()
            if result.compile_seconds
        },
    }


def _failures_json(verdict: Verdict) -> list[dict[str, str]]:
    """Return the failed tests, and then whatever could not be collected."""
    failures = []
    for result in verdict.failures:
        failures.append({"test": result.test, "outcome": result.outcome, "message": result.message})
    for error in verdict.errors:
        failures.append({"test": error.name, "outcome": error.outcome, "message": error.message})
    return failures
