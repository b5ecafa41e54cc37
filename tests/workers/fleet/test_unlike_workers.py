"""Workers that differ: one has a GPU, or skips what another runs."""

import pytest

from support import gpus
from support.redis_fleet import GATE
from support.waiting import wait_until

ABLE = {"ABLE": "1"}
SKIP = "if 'ABLE' not in os.environ:\n    pytest.skip('cannot', allow_module_level=True)\n"


@pytest.mark.parametrize("retries", [0, 1])
def test_a_failure_is_not_overruled_by_a_worker_that_skips_the_test(project, fleet, retries):
    skip = "@pytest.mark.skipif('ABLE' not in os.environ, reason='cannot')\n"
    cases = "@pytest.mark.parametrize('n', range(3))\ndef test_n(n): gate(); assert 0\n"
    project.write("test_a.py", GATE + skip + cases)
    fleet.worker(env=ABLE)
    submitter = fleet.submit("--keep=file", f"--retries={retries}")
    fleet.wait_for_start("test_n")
    fleet.worker()
    fleet.open_gate()
    assert fleet.verdict(submitter, 1)["counts"] == {"failed": 3}
    if retries:  # They go to the other worker, since the first has passed nothing.
        assert "skipped" in [result["outcome"] for result in fleet.stored("result")]


def test_an_import_error_is_not_overruled_by_a_worker_that_skips_the_file(project, fleet):
    project.write("test_a.py", GATE + SKIP + "(ASIDE / 'importing').touch(); gate(); 1 / 0\n")
    project.write("test_b.py", "def test_b(): pass")
    fleet.worker(env=ABLE)
    submitter = fleet.submit()
    wait_until((project.aside / "importing").exists)
    fleet.worker()
    fleet.open_gate()
    assert [failure["test"] for failure in fleet.verdict(submitter, 1)["failures"]] == ["test_a.py"]


def test_tests_that_one_worker_lacks_go_to_the_one_that_found_them(project, fleet):
    project.write("test_a.py", GATE + SKIP + "def test_held(): gate()\ndef test_other(): pass\n")
    project.seed({"test_a.py::test_held": 100, "test_a.py::test_other": 10})
    fleet.worker(env=ABLE)
    submitter = fleet.submit()
    fleet.wait_for_start("test_held")
    fleet.worker()
    wait_until(lambda: fleet.stored("uncollected"))
    fleet.open_gate()
    assert fleet.verdict(submitter)["counts"]["passed"] == 2


def test_a_gpu_test_goes_to_the_gpu_worker_and_samples_to_each_profile(project, fleet):
    marked = "@pytest.mark.shardctl(gpus=1)\ndef test_gpu(): gate()\n"
    project.write("test_a.py", GATE + marked + "def test_plain(): (ASIDE / 'open').touch()\n")
    project.seed({"test_a.py::test_gpu": 100, "test_a.py::test_plain": 1})
    fleet.worker(env={"CUDA_VISIBLE_DEVICES": ""})
    gpus.install(project, gpus.card(0))
    fleet.worker("--gpus=auto")
    assert fleet.run()["counts"] == {"passed": 2}
    recorded = gpus.recorded(project)
    assert list(recorded["cuda:Fake A"]) == ["test_gpu"]
    assert "test_plain" in recorded["cpu"]


NEEDS_ABLE = """
@pytest.mark.parametrize('n', range(6))
def test_n(n):
    if 'ABLE' not in os.environ:
        pytest.skip('cannot')
    assert n
@pytest.mark.skip
def test_never(): pass
"""
# The able worker collects only once the other has skipped every test.
LATE = "if 'ABLE' in os.environ: gate()\n"


def test_what_one_kind_skips_is_tried_on_the_other_and_reported_once(project, fleet):
    project.write("test_a.py", GATE + LATE + NEEDS_ABLE)
    project.write("test_b.py", GATE + SKIP + "def test_b(): pass\n")
    fleet.worker("--profile=small")
    fleet.worker("--profile=large", env=ABLE)
    submitter = fleet.submit("--", "--junitxml=report.xml")
    wait_until(lambda: len(fleet.stored("result")) == 7)
    fleet.open_gate()
    verdict = fleet.verdict(submitter, 1)
    assert verdict["counts"] == {"passed": 6, "failed": 1, "skipped": 1}
    assert "1 failed, 6 passed, 1 skipped" in verdict["said"]
    assert (project.root / "report.xml").read_text().count("<testcase") == 8


def test_skips_do_not_count_while_a_kind_that_has_left_could_have_run_them(project, fleet):
    project.write("test_a.py", GATE + NEEDS_ABLE.replace("assert n", "gate('never')"))
    able = fleet.worker("--profile=large", env=ABLE)
    submitter = fleet.submit("--wait=0s", "--lease=1s")
    fleet.wait_for_start("test_n")
    fleet.worker("--profile=small")
    fleet.stop(able)
    assert "no worker of the kind large" in fleet.verdict(submitter, 3)["problems"][0]["message"]


def test_a_job_of_another_kind_that_comes_after_the_end_tries_what_was_skipped(project, fleet):
    project.write("test_a.py", GATE + NEEDS_ABLE + "def test_plain(): pass\n")
    join = "--join", "--run-id=r"
    assert fleet.run(*join)["counts"] == {"passed": 1, "skipped": 7}
    gpus.install(project, gpus.card(0))
    project.ran()
    verdict = fleet.run(*join, env=ABLE, code=1)
    assert verdict["counts"] == {"passed": 6, "failed": 1, "skipped": 1}
    assert "test_a.py::test_plain" not in project.ran()
    fleet.call("merge", "--run-id=r", code=1)


def test_cases_that_only_one_kind_has_run_there(project, fleet):
    cases = "@pytest.mark.parametrize('on', ['cuda' if 'ABLE' in os.environ else 'cpu'])\n"
    project.write("test_a.py", GATE + LATE + cases + "def test_op(on):\n    assert on == 'cpu'\n")
    fleet.worker("--profile=small")
    fleet.worker("--profile=large", env=ABLE)
    submitter = fleet.submit()
    wait_until(lambda: fleet.stored("result"))
    fleet.open_gate()
    results = fleet.verdict(submitter, 1)["results"]
    assert results == {"test_a.py::test_op[cpu]": "passed", "test_a.py::test_op[cuda]": "failed"}


def test_a_conftest_that_is_broken_only_on_one_kind_fails_the_run(project, fleet):
    project.write("conftest.py", "import os\nif 'ABLE' in os.environ: import absent")
    project.write("test_a.py", GATE + NEEDS_ABLE)
    fleet.worker("--profile=small")
    fleet.worker("--profile=large", env=ABLE)
    assert "conftest.py" in fleet.run(code=1)["problems"][0]["message"]


def test_a_kind_that_dies_as_it_collects_is_missed_also_by_a_resumed_attempt(project, fleet):
    importing = "if 'ABLE' in os.environ: (ASIDE / 'importing').touch()\n"
    project.write("test_a.py", GATE + importing + LATE + NEEDS_ABLE)
    able = fleet.worker("--profile=large", "--lease=1s", env=ABLE)
    fleet.worker("--profile=small")
    options = "--wait=0s", "--lease=1s", "--run-id=r"
    submitter = fleet.submit(*options)
    wait_until((project.aside / "importing").exists)
    able.kill()
    assert "the kind large" in fleet.verdict(submitter, 3)["problems"][0]["message"]
    assert "the kind large" in fleet.run(*options, "--resume", code=3)["problems"][0]["message"]
