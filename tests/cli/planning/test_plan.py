import gzip
import json

import pytest

TIMINGS = {
    "tests/test ü.py::test_long": "6m7s",
    **{f"test_{n} (__main__.TestA)": 90 for n in range(9)},
}


def test_a_folder_without_tests_plans_those_that_the_file_names(project):
    project.write("my timings.json", json.dumps(TIMINGS))
    done = project.shardctl("plan", "--shards=8", "--durations=my timings.json")
    assert "planning those that my timings.json names" in done.err
    assert "one test takes 367 s: more than 4 shards gain nothing" in done.out
    assert "0.00% above the lower bound" in done.out
    assert done.out.count("  shard ") == 8
    assert not (project.root / ".shardctl").exists()


def test_a_target_sets_the_number_of_shards(project):
    project.seed(TIMINGS)
    assert len(project.shardctl("plan", "--target=10m", "--format=json").json["shards"]) == 3
    assert "one test takes 367 s" in project.shardctl("plan", "--target=1m", code=2).err


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["mark", "utf-16 and crlf", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(project, save):
    (project.root / "t.json").write_bytes(save(json.dumps(TIMINGS, indent=1, ensure_ascii=False)))
    plan = project.shardctl(
        "plan", "--shards=1", "--durations=t.json", "--no-collect", "--format=json"
    )
    assert (plan.json["makespan"], plan.json["shards"][0]["tests"]) == (1177, list(TIMINGS))


def test_without_history_the_plan_is_even_and_says_that_it_guesses(project):
    project.write(
        "test_a.py", "import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_it(n): pass"
    )
    out = project.shardctl("plan", "--shards=3").out
    assert out.count(" 4 tests") == 3
    assert "12 of 12 tests, 100% of the time" in out


def test_a_file_that_cannot_be_imported_keeps_its_place_and_weight(project):
    project.write("test_a.py", "import not_installed")
    project.seed({"test_a.py::test_it": 30})
    done = project.shardctl("plan", "--shards=2", "--format=json")
    assert "test_a.py cannot be collected" in done.err
    assert done.json["makespan"] == 30


def test_a_profile_unlike_this_machine_is_planned_by_its_history(project):
    project.write("test_a.py", "def test_it_cpu(): pass")
    project.write("t.json", json.dumps({"test_a.py::test_it_cuda": 5}))
    project.shardctl("import", "t.json", "--profile=cuda:H100")
    done = project.shardctl(
        "plan",
        "--shards=1",
        "--profile=cuda:H100",
        "--format=json",
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert "unlike cuda:H100" in done.err
    assert done.json["shards"][0]["tests"] == ["test_a.py::test_it_cuda"]


def test_a_flag_beats_a_variable_which_beats_the_file(project):
    project.seed(TIMINGS)
    project.write("pyproject.toml", "[tool.shardctl]\nshards = 2\nretries = 1\nno-collect = true")

    def shards(*options, **env):
        return len(project.shardctl("plan", "--format=json", *options, env=env).json["shards"])

    assert shards() == 2
    assert shards(SHARDCTL_SHARDS="3") == 3
    assert shards("--shards=4", SHARDCTL_SHARDS="3") == 4
    assert shards("--target=1h") == 1
    project.write("pyproject.toml", "[tool.shardctl]\nshardz = 2")
    assert "did you mean shard" in project.shardctl("plan", code=2).err
