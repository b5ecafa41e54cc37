import importlib.util

import pytest

TORCH_TESTS = """
from torch.testing._internal.common_utils import TestCase

class TestOps(TestCase):
    def test_slow(self): pass
    def test_fast(self): pass
    def test_bare(self): pass

class TestOther(TestCase):
    def test_slow(self): pass
"""


def test_flat_prints_the_estimates_and_nothing_else(project):
    for seconds in (2, 90, 3):
        project.shardctl("import", "-", stdin=f"t.py::test_a: {seconds}s")
    assert project.shardctl("export", "--format", "flat").json == {"t.py::test_a": 3}


def test_another_tools_file_is_converted_without_a_store(project):
    project.write("times.txt", "test_é: 2m\ntest_b: 1s\n")
    options = ("--format", "csv", "--threshold", "1m", "--out", "out.csv")
    project.shardctl("export", "--durations", "times.txt", *options)
    assert (project.root / "out.csv").read_text("utf-8") == '\ufefftest,seconds\n"test_é",120.0\n'


def test_a_missing_store_or_profile_is_an_error_not_an_empty_list(project):
    assert "no store yet" in project.shardctl("export", code=2).err
    project.shardctl("import", "-", stdin="test_a: 1s")
    assert 'it has "cpu"' in project.shardctl("export", "--profile", "gpu", code=2).err
    assert "the store itself" in project.shardctl("export", "--out", project.store, code=2).err


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_torchs_own_test_case_skips_the_exported_slow_tests(project):
    project.write("test_ops.py", TORCH_TESTS)
    ops = "test_ops.py::TestOps"
    project.seed({f"{ops}::test_slow": 61, f"{ops}::test_fast": 59, "test_bare": 70})
    project.shardctl("export", "--format", "pytorch-slow", "--out", "slow.json")

    env = {"SLOW_TESTS_FILE": "slow.json", "PYTORCH_TEST_WITH_SLOW": "0"}
    lines = project.pytest("-rps", env=env).out.splitlines()

    assert {line.split()[1] for line in lines if line.startswith("PASSED")} == {
        f"{ops}::test_fast",
        "test_ops.py::TestOther::test_slow",
    }
    assert any(line.startswith("SKIPPED") and "test is slow" in line for line in lines)
    assert "2 passed, 2 skipped" in lines[-1]
