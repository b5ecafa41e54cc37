"""What pytest's exit code adds to the results of its tests."""

from __future__ import annotations

from ..scheduler.results.events import Problem
from .system import describe_exit

OK, TESTS_FAILED, INTERRUPTED, USAGE_ERROR, NO_TESTS = 0, 1, 2, 4, 5

_CAUSES = {
    TESTS_FAILED: "although no test failed; a plugin may have a check of its own, as coverage has",
    3: "after an internal error",
    USAGE_ERROR: "after a usage error",
    6: "because of too many warnings",
}


def unexplained_exit(code: int, *, failures: bool, output: str = "") -> Problem | None:
    """A problem if plain pytest would be red for a reason that no result shows."""
    if code in (OK, NO_TESTS) or (code == TESTS_FAILED and failures):
        return None
    if code == INTERRUPTED:
        return Problem(message="pytest was stopped early", detail=output, failure=False)
    cause = _CAUSES.get(code, "outside any test")
    return Problem(message=f"pytest {describe_exit(code)} {cause}", detail=output)
