"""CI jobs that share a run with no coordinator."""

from shardctl.durations.store.store_file import load_store
from support.redis_fleet import GATE

FLAKY = GATE + "def test_steady(): pass\ndef test_flaky(): assert (ASIDE / 'open').exists()\n"


def github_attempt(number):
    return {"GITHUB_RUN_ID": "77", "GITHUB_RUN_ATTEMPT": str(number)}


def test_jobs_that_start_together_or_late_make_one_run(project, fleet):
    cases = "@pytest.mark.parametrize('n', range(9))\ndef test_n(n): gate()\n"
    project.write("test_a.py", GATE + cases)
    jobs = [fleet.submit("--join", env=github_attempt(1)) for _ in range(2)]
    fleet.wait_for_start("test_n", 2)
    jobs.append(fleet.submit("--join", env=github_attempt(1)))
    fleet.wait_for_start("test_n", 3)
    fleet.open_gate()
    verdicts = [fleet.verdict(job) for job in jobs]
    assert [verdict["counts"] for verdict in verdicts] == [{"passed": 9}] * 3
    assert sum("submitted" in verdict["said"] for verdict in verdicts) == 1
    assert len(project.ran()) == 9
    elsewhere = project.root.with_name("empty")
    elsewhere.mkdir()
    fleet.call("merge", "--junit=report.xml", env=github_attempt(1), cwd=elsewhere)
    assert (elsewhere / "report.xml").read_text().count("<testcase") == 9
    assert len(load_store(elsewhere / ".shardctl/durations.json").profiles["cpu"].tests) == 9


def test_a_job_retried_after_the_end_reruns_only_with_a_higher_attempt(project, fleet):
    project.write("test_a.py", FLAKY)
    fleet.run("--join", env=github_attempt(1), code=1)
    assert len(project.ran()) == 2
    fleet.open_gate()
    assert fleet.run("--join", env=github_attempt(1), code=1)["counts"] == {
        "passed": 1,
        "failed": 1,
    }
    assert project.ran() == []
    verdict = fleet.run("--join", env=github_attempt(2))
    assert (verdict["counts"], verdict["flaky"]) == ({"passed": 2}, ["test_a.py::test_flaky"])
    assert project.ran() == ["test_a.py::test_flaky"]
    assert fleet.run("--join", env=github_attempt(3))["counts"] == {"passed": 2}
    assert project.ran() == []
    fleet.call("merge", env=github_attempt(3))


def test_a_job_with_other_tests_or_code_does_not_get_the_run_s_verdict(project, fleet):
    project.write("test_a.py", FLAKY)
    join = "run", "--join", "--run-id=r", "--"
    fleet.call(*join, "-k", "steady")
    assert "selected tests differ" in fleet.call(*join, code=2).err
    on_gpus = "run", "--gpus=auto", "--run-id=r", "--", "-k", "steady"
    assert "without --gpus" in fleet.call(*on_gpus, code=2).err
    project.write("test_a.py", FLAKY + "# edited\n")
    assert "checkout differs" in fleet.call(*join, "-k", "steady", code=2).err


def test_merge_is_not_green_for_a_run_that_all_jobs_have_left_or_none_began(project, fleet):
    project.write("test_a.py", GATE + "def test_held(): gate()\n")
    assert "has no run" in fleet.call("merge", "--run-id=r", code=3).err
    job = fleet.submit("--join", "--run-id=r", "--lease=1s")
    fleet.wait_for_start("test_held")
    job.kill()
    assert "NOT RUN test_a.py::test_held" in fleet.call("merge", "--run-id=r", code=3).out
    fleet.open_gate()
    assert fleet.run("--join", "--run-id=r", "--lease=2s")["counts"] == {"passed": 1}


def test_jobs_that_share_a_folder_get_worker_ids_of_their_own(project, fleet):
    body = "def test_n(n):\n    open(os.environ['PYTEST_XDIST_WORKER'], 'w').close(); gate()\n"
    project.write("test_a.py", GATE + "@pytest.mark.parametrize('n', range(9))\n" + body)
    jobs = [fleet.submit("--join", "--run-id=r") for _ in range(2)]
    fleet.wait_for_start("test_n", 2)
    fleet.open_gate()
    assert [fleet.verdict(job)["counts"] for job in jobs] == [{"passed": 9}] * 2
    assert sorted(path.name for path in project.root.glob("gw*")) == ["gw0", "gw1"]


def test_a_retried_gitlab_job_reruns_what_failed(project, fleet):
    project.write("test_a.py", FLAKY)
    gitlab = {"GITLAB_CI": "true", "CI_PIPELINE_ID": "7", "CI_JOB_RETRY_COUNT": "0"}
    fleet.run("--join", env=gitlab, code=1)
    fleet.open_gate()
    verdict = fleet.run("--join", env=gitlab | {"CI_JOB_RETRY_COUNT": "1"})
    assert verdict["flaky"] == ["test_a.py::test_flaky"]
