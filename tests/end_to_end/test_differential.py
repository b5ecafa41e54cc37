"""Generated suites, run by plain pytest and by shardctl: the outcomes and the colour must agree.

DIFFERENTIAL_SUITES=500 scripts/test tests/test_differential.py    # a longer search
"""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from support import executors
from support.generated import suites
from support.project import Project

PARTS = 4
SUITES = int(os.environ.get("DIFFERENTIAL_SUITES", 16))
SEED = int(os.environ.get("DIFFERENTIAL_SEED", 0))

pytestmark = pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 has no subtests")

# The oracle's own account of each test, from pytest's reports and none of shardctl's code.
ORACLE = """
import json, os
seen = {}

def pytest_runtest_logreport(report):
    expected = "x" * hasattr(report, "wasxfail")
    if report.failed:
        kind = "failed" if report.when == "call" else "error"
    elif hasattr(report, "context") or (report.passed and report.when != "call"):
        return
    else:
        kind = "xfailed" if report.skipped and expected else expected + report.outcome
    seen.setdefault(report.nodeid, []).append(kind)

def pytest_unconfigure():
    order = ["failed", "error", "skipped", "xfailed", "xpassed", "passed"]
    first_skip = lambda kinds: next((k for k in kinds if k in order[2:4]), None)
    pick = lambda kinds: next((k for k in order[:2] if k in kinds), first_skip(kinds) or kinds[0])
    with open(os.environ["WITNESS"] + "-oracle", "w") as stream:
        json.dump({test: pick(kinds) for test, kinds in seen.items()}, stream)
"""


def run_plain(project):
    """Each test's outcome in pytest's order, and whether the run is green."""
    (project.aside / "oracle.py").write_text(ORACLE)
    # shardctl runs the other files' tests where one cannot be imported. The run is red either way.
    done = project.pytest("-p", "oracle", "--continue-on-collection-errors", code=None)
    project.witnessed()
    return json.loads((project.aside / "ran-oracle").read_text()), done.code == 0


def compare(project, suite, name, plain, plain_is_green):
    shutil.rmtree(project.root / ".shardctl", ignore_errors=True)
    if suite.has_history:
        project.seed(suite.history(plain))
    # A shard that has a history imports only its own files, unless it is told otherwise.
    needs_all = name == "static shards" and suite.has_history and suite.has_effect_across_files
    done = executors.EXECUTORS[name](project, ["--collect=all"] * needs_all, [])
    (verdict,) = done.json["suites"]
    ours = verdict["results"]
    assert ours.keys() == plain.keys(), done.text
    moved = {test for test in plain if ours[test] != plain[test]}
    # As under xdist, each process tears a wide fixture down, and its last test meets the error.
    rightly_differs = name != "one worker" and suite.has_shared_teardown_error
    if rightly_differs:
        assert all({ours[test], plain[test]} & {"error", "xfailed"} for test in moved), done.text
    else:
        assert not moved, done.text
    # That test may be another than the one whose xfail mark hid the error from plain pytest.
    if not (rightly_differs and plain_is_green and "xfailed" in plain.values()):
        assert (done.code == 0) == plain_is_green, done.text
    check_order(project, list(plain), exact=name == "one worker" or suite.order_hook is not None)


def check_order(project, order, *, exact):
    processes = defaultdict(list)
    for pid, test in project.witnessed():
        processes[pid].append(order.index(test))
    assert not exact or all(places == sorted(places) for places in processes.values())


@pytest.mark.timeout(0)
@pytest.mark.parametrize("part", range(PARTS))
def test_generated_suites_get_plain_pytests_verdict(part):
    @seed(SEED * PARTS + part)
    @settings(
        max_examples=SUITES // PARTS,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Each try takes seconds, so shrinking would take hours.
        suppress_health_check=list(HealthCheck),
    )
    @given(suites)
    def check(suite):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder, "project"))
            suite.write(project)
            plain, is_green = run_plain(project)
            for name in ("one worker", "pool", "static shards"):
                compare(project, suite, name, plain, is_green)

    check()
