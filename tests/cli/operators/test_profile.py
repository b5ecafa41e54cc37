import importlib.util

import pytest

from shardctl.workers.profiling.spans import ProfileSpan, summarise
from support.operator_files import NSYS_CSV, NSYS_TEXT

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

MODEL = """
    import os, time, torch

    def test_heavy():
        square = torch.ones(600, 600)
        for _ in range(20):
            torch.matmul(square, square)
        time.sleep(0.2)
        square[0].relu()

    def test_crash():
        os._exit(3)

    def test_light():
        pass
"""


@needs_torch
def test_a_planted_matmul_tops_the_slowest_tests_profile_and_leaves_no_timing(project):
    project.write("test_m.py", MODEL)
    seconds = {"test_heavy": 9, "test_crash": 8, "test_light": 1}
    project.seed({f"test_m.py::{name}": each for name, each in seconds.items()})
    before = project.store.read_bytes()
    args = ("--slowest", 2, "--format", "json", "--", "-W", "error")
    done = project.shardctl("profile", *args, env={"OMP_NUM_THREADS": "1"}, code=1)

    top, (profile,) = done.json["kernels"][0], done.json["profiles"]
    assert (top["test"], top["name"], top["calls"]) == ("test_m.py::test_heavy", "aten::matmul", 20)
    assert 0.2e9 <= profile["outside_ns"] == profile["wall_ns"] - profile["total_ns"]
    assert "test_m.py::test_crash crashed" in done.err
    assert project.ran() == ["test_m.py::test_crash", "test_m.py::test_heavy"]
    assert (project.store.read_bytes(), project.logs()) == (before, [])


@needs_torch
@pytest.mark.parametrize(
    ("name", "message"),
    [("test_t", "fits 2 tests"), ("test_b.py::test_x", "not collected: ModuleNotFoundError")],
)
def test_a_name_that_gives_no_single_test_is_refused(project, name, message):
    project.write("test_a.py", "def test_two(): pass\ndef test_three(): pass")
    project.write("test_b.py", "import nowhere")
    assert message in project.shardctl("profile", name, code=2).err
    assert project.ran() == []


@needs_torch
def test_the_slowest_test_is_one_of_the_suite_that_runs(project):
    project.write("test_a.py", "def test_a(): pass")
    bundled = "test_trace.py::TestTraceCPU::test_replay_gone"
    project.seed({bundled: 9, "test_a.py::test_a": 1})
    assert "profiling test_a.py::test_a" in project.shardctl("profile", "--slowest=1").err
    project.seed({bundled: 1, "test_a.py::test_a": 9})
    refused = project.shardctl("profile", "--slowest=1", "--kernels", code=2)
    assert f"profiling {bundled}" in refused.err


def test_only_running_a_test_needs_torch(project):
    (project.aside / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    assert "pip install '.[torch]'" in project.shardctl("profile", "test_a", code=2).err
    shown = project.shardctl("profile", "--from", "-", stdin=NSYS_TEXT).out.splitlines()
    assert shown[2].split() == ["75.0", "9,000", "3", "3,000", "2,000", "4,000", "gemm<a,", "b>"]
    assert not project.store.parent.exists()


def test_an_attached_summary_is_compared_with_the_one_before(project):
    project.seed({"test_a.py::test_x": 1})
    project.shardctl("profile", "test_a.py::test_x", "--from", "-", stdin=NSYS_TEXT)
    slower = NSYS_CSV.replace("9000", "9500")
    found = project.shardctl("profile", "test_x", "--from", "-", "--format", "json", stdin=slower)
    assert found.json["test"] == "test_a.py::test_x"
    assert [(c["name"], c["change_ns"]) for c in found.json["changes"]] == [("gemm<a, b>", 500)]


def test_a_name_that_nsight_cut_short_is_no_change(project):
    project.shardctl("profile", "t", "--from", "-", stdin=NSYS_TEXT.replace("a, b>", "a\u2026"))
    again = project.shardctl("profile", "t", "--from", "-", "--format", "json", stdin=NSYS_CSV)
    assert again.json["changes"] == []


def totals(profile):
    return {kernel.name: kernel.total_ns for kernel in profile.kernels}, profile.outside_ns


def test_an_operator_counts_with_those_it_calls_but_not_with_python():
    spans = [
        ProfileSpan("aten::matmul", 0, 50),
        ProfileSpan("aten::mm", 5, 45),
        ProfileSpan("aten::gelu", 50, 90),
        ProfileSpan("PythonDispatchMode", 52, 88),
        ProfileSpan("aten::erf", 60, 70),
    ]
    expected = {"aten::matmul": 50, "aten::erf": 10, "aten::gelu": 4}
    assert totals(summarise(spans, 100)) == (expected, 36)


def test_kernels_that_overlap_count_once_against_the_wall_time():
    on_gpu = [("gemm", 10, 40), ("fill", 30, 50), ("Memcpy HtoD", 60, 70)]
    spans = [ProfileSpan("aten::mm", 0, 5), *(ProfileSpan(*each, on_gpu=True) for each in on_gpu)]
    assert totals(summarise(spans, 100)) == ({"gemm": 30, "fill": 20}, 60)
