"""pytest-cov on a fleet: one report and one gate, from machines whose checkouts lie elsewhere."""

import json

import pytest

from support.redis_fleet import GATE

CODE = "def one(x):\n    if x:\n        return 1\n    return 2\n\ndef unused():\n    return 3\n"
# Each test waits for the other to begin, so they run on two machines.
TESTS = """import code_under_test
@pytest.mark.parametrize('n', [0, 1])
def test_n(n):
    (ASIDE / str(n)).touch()
    gate(str(1 - n))
    code_under_test.one(n)
"""
COVERAGE = "--", "--cov=code_under_test", "--cov-branch", "--cov-context=test", "--cov-report=json"


@pytest.fixture(autouse=True)
def suite(project):
    project.plugins.append("pytest_cov.plugin")
    project.write("code_under_test.py", CODE)
    project.write("test_a.py", GATE + TESTS)
    project.write(".coveragerc", "[json]\nshow_contexts = true\n")
    project.seed({f"test_a.py::test_n[{n}]": 60 for n in (0, 1)})


def report(project):
    (file,) = json.loads((project.root / "coverage.json").read_text())["files"].items()
    return file


def test_the_submitter_gets_the_pool_s_report_and_merge_applies_the_gate_too(project, fleet):
    project.shardctl("run", "-j2", *COVERAGE)
    report_of_pool = report(project)
    for path in (project.root / "coverage.json", project.aside / "0", project.aside / "1"):
        path.unlink()
    fleet.worker()
    fleet.worker(cwd=fleet.clone())
    project.seed({f"test_a.py::test_n[{n}]": 60 for n in (0, 1)})
    verdict = fleet.run("--run-id=r", *COVERAGE, "--cov-fail-under=95", code=1)
    assert verdict["counts"] == {"passed": 2}
    assert "Total coverage: 87.50%" in verdict["said"]
    assert report(project) == report_of_pool
    assert "below the required 95%" in fleet.call("merge", "--run-id=r", code=1).out


def test_an_earlier_run_s_coverage_does_not_help_to_pass_the_gate(project, fleet):
    for name in "01":
        fleet.open_gate(name)
    fleet.run("--join", "--run-id=one", *COVERAGE, "--cov-fail-under=85")
    fleet.run("--join", "--run-id=two", *COVERAGE, "--cov-fail-under=85", "-k", "0", code=1)


def test_a_stopped_worker_still_sends_what_it_has_covered(project, fleet):
    body = "import code_under_test\ndef test_first(): code_under_test.unused()\n"
    project.write("test_a.py", GATE + body + "def test_held(): gate()\n")
    first = fleet.worker()
    submitter = fleet.submit(*COVERAGE)
    fleet.wait_for_start("test_held")
    fleet.stop(first)
    fleet.open_gate()
    fleet.worker()
    fleet.verdict(submitter)
    assert 7 in report(project)[1]["executed_lines"]
