"""A hook's own verdict, where a failed test has made the exit status 1 already."""

import pytest


@pytest.mark.parametrize("status", ["session.exitstatus or 1", "max(exitstatus, 1)"])
def test_a_gate_that_keeps_a_failed_tests_status_is_not_forgiven_with_that_test(project, status):
    project.write(
        "conftest.py",
        f"""
        leaks = []
        def pytest_runtest_logreport(report):
            if "leak" in report.nodeid: leaks.append(report)
        def pytest_sessionfinish(session, exitstatus):
            if leaks: session.exitstatus = {status}
        """,
    )
    project.write(
        "test_a.py",
        """
        import os

        def test_flaky(): assert os.path.exists("tried") or os.mkdir("tried")
        def test_leak(): pass
        """,
    )
    assert "for more than its failed tests" in project.shardctl("run", code=1).out
    project.shardctl("run", "--resume", code=1)
