import pytest

FAST = ["test_a.py::test_new", "test_a.py::test_quick", "test_b.py::test_quick"]
SLOW = ["test_a.py::test_long"]
TIMES = {"test_a.py::test_long": 90, "test_a.py::test_quick": 1, "test_b.py::test_quick": 30}


@pytest.fixture(autouse=True)
def suite(project):
    project.write(
        "test_a.py", "def test_long(): pass\ndef test_quick(): pass\ndef test_new(): pass"
    )
    project.write("test_b.py", "def test_quick(): pass")
    project.seed(TIMES)


def test_the_lanes_are_disjoint_and_cover_the_suite_with_unseen_tests_fast(project):
    project.run_shards(2, "--lane", "fast")
    assert project.ran() == FAST
    done = project.shardctl("merge", "--no-update")
    assert "3 passed, 1 left to the slow lane" in done.out
    done = project.shardctl("merge", "--no-update", "--both-lanes", code=3)
    assert "the slow lane is missing" in done.out
    project.run_shards(1, "--lane", "slow")
    assert project.ran() == SLOW
    merged = project.shardctl("merge", "--both-lanes", "--format", "json").json
    assert [each["lane"] for each in merged["suites"]] == ["fast", "slow"]


@pytest.mark.parametrize(
    ("fast", "slow", "said"),
    [
        ("10s", "60s", "1 test in neither, 0 in both"),
        ("60s", "10s", "0 tests in neither, 1 in both"),
    ],
)
def test_lanes_that_do_not_fit_are_incomplete(project, fast, slow, said):
    project.run_shards(1, "--lane", "fast", "--slow-threshold", fast)
    project.run_shards(1, "--lane", "slow", "--slow-threshold", slow)
    assert said in project.shardctl("merge", code=3).out


def test_the_lane_is_fixed_in_the_plan_whatever_the_store_says_later(project):
    done = project.shardctl("plan", "--shards", "1", "--lane", "slow", "--out", "plan.json")
    assert "Other lane    3 tests" in done.out
    project.seed({**TIMES, "test_a.py::test_long": 1, "test_b.py::test_quick": 99})
    project.run_shards(1, "--plan", "plan.json")
    assert project.ran() == SLOW
    (done,) = project.run_shards(1, "--plan", "plan.json", "--lane", "fast", code=2)
    assert "fixed in the plan" in done.err


def test_a_lane_can_be_run_again_on_fewer_shards(project):
    project.run_shards(2, "--lane", "slow")
    project.run_shards(1, "--lane", "slow")
    assert "1 passed" in project.shardctl("merge").out


def test_an_empty_lane_passes(project):
    project.run_shards(1, "--lane", "slow", "--slow-threshold", "1h")
    project.shardctl("merge", "--no-update")
    project.shardctl("run", "--lane", "fast", "--", "-k", "test_long")
    assert project.ran() == []


def test_a_fast_lane_of_a_selection_without_tests_is_incomplete(project):
    done = project.shardctl("run", "--lane", "fast", "--", "-k", "typo", code=3)
    assert "selected no test" in done.out
