"""The host's memory: each test's peak is recorded, and the workers keep within the limit."""

import itertools

import pytest

from support import gpus
from support.cgroups import MemoryLimit, NoCgroup

MB = 1_000_000
PEAKS = """
import subprocess, sys, time
def hold(megabytes):
    data = b"x" * (megabytes * 1_000_000)
    time.sleep(0.5)

def test_largest(): b"x" * 300_000_000
def test_large(): hold(150)
def test_small(): time.sleep(0.3)
def test_children():
    program = "import time; data = b'x' * 100_000_000; time.sleep(2.5)"
    for child in [subprocess.Popen([sys.executable, "-c", program]) for _ in range(2)]:
        child.wait()
"""
HEAVY = """
import os, time, pytest
from tracker import meet
@pytest.mark.parametrize("n", range(2))
def test_heavy(n):
    if "MEET" in os.environ:
        meet("heavy", 2)
    data = b"x" * 300_000_000
    time.sleep(1)
"""


def test_each_test_s_peak_is_recorded_with_its_children(project):
    project.write("test_a.py", PEAKS)
    project.shardctl("run")
    peaks = {name: timing["memory"] for name, timing in gpus.recorded(project)["cpu"].items()}
    added = {name: (peak - peaks["test_small"]) / MB for name, peak in peaks.items()}
    assert added["test_largest"] == pytest.approx(300, abs=20)
    assert added["test_large"] == pytest.approx(150, abs=20)
    assert added["test_children"] == pytest.approx(210, abs=30)


def test_a_test_that_is_killed_beside_another_runs_again_and_the_next_run_has_no_kill(project):
    gpus.track(project)
    project.write("test_a.py", HEAVY)
    project.seed({f"test_a.py::test_heavy[{n}]": 60 for n in range(2)})
    try:
        with MemoryLimit(600 * MB) as limit:
            run = "run", "-j2", "--format=json"
            first = project.shardctl(*run, env={"MEET": "1"}, preexec_fn=limit.enter).json
            kills = limit.kills()
            gpus.spans(project)
            project.shardctl(*run, preexec_fn=limit.enter)
            assert limit.kills() == kills > 0
    except NoCgroup as reason:
        pytest.skip(str(reason))
    assert "killed for memory" in str(first["suites"][0]["withdrawn"])
    assert not any(a.overlaps(b) for a, b in itertools.combinations(gpus.spans(project), 2))


def test_a_kill_that_is_not_for_memory_stands(project):
    gpus.track(project)
    body = "    meet('both', 2)\n    time.sleep(1 - n)\n    n and os.kill(os.getpid(), 9)\n"
    project.write("test_a.py", HEAVY.partition("    if")[0] + body)
    project.seed({f"test_a.py::test_heavy[{n}]": 60 for n in range(2)})
    project.shardctl("run", "-j2", code=1)
    assert len(project.ran()) == 2


def test_declared_memory_keeps_tests_apart_and_history_makes_auto_smaller(project):
    gpus.track(project)
    marked = HEAVY.replace("def test", "@pytest.mark.shardctl(memory='400MB')\ndef test")
    project.write("test_a.py", marked)
    project.seed({f"test_a.py::test_heavy[{n}]": 60 for n in range(2)})
    project.shardctl("run", "-j2", "--memory=600MB")
    one, other = gpus.spans(project)
    assert not one.overlaps(other)
    project.shardctl("run", "-jauto", "--memory=600MB")
    assert len({span.pid for span in gpus.spans(project)}) == 1
