import pytest

from shardctl.durations.estimates.history import History
from shardctl.durations.store.store_file import load_durations, load_store

TESTS = """
import pytest
def test_known(): pass
def test_new(): pass
@pytest.mark.skipif(False, reason="")
def test_marked(): pass
"""


@pytest.fixture
def project_with_store(project):
    project.write("test_a.py", TESTS)
    names = [
        "test_a.py::test_known",
        "test_a.py::test_marked",
        "test_a.py::test_gone",
        "b.py::test",
    ]
    project.seed(dict.fromkeys(names, 2))
    return project


def test_the_store_shows_its_profiles_age_and_coverage(project_with_store):
    project_with_store.shardctl("import", "-", "--profile", "[red]gpu", stdin="test_new: 3s")
    rows = [
        " ".join(line.split()) for line in project_with_store.shardctl("store").out.splitlines()
    ]
    assert rows[2].startswith("[red]gpu 1 1 3.0 s")
    assert rows[2].endswith(("just now 1 of 3 (33%) 0", "ago 1 of 3 (33%) 0"))
    assert rows[3] == "cpu (default) 4 4 8.0 s unknown 2 of 3 (66%) 2"


def test_coverage_follows_pytests_arguments(project_with_store):
    shown = project_with_store.shardctl(
        "store", "show", "--format", "json", "--", "-k", "known"
    ).json
    assert shown["profiles"][0]["coverage"] == {"tests": 1, "known": 1, "unmatched": 3}


def test_a_suite_that_cannot_be_collected_costs_only_the_coverage(project_with_store):
    project_with_store.write("conftest.py", "import no_such_module")
    done = project_with_store.shardctl("store", "--format", "json")
    assert "the coverage is unknown" in done.err
    assert (done.json["profiles"][0]["tests"], done.json["profiles"][0]["coverage"]) == (4, None)


def test_prune_drops_deleted_tests_but_not_deselected_ones(project_with_store):
    project_with_store.write("pytest.ini", "[pytest]\naddopts = -m 'not skipif'\n")
    before = project_with_store.store.read_bytes()
    assert (
        "\n  test_a.py::test_gone" in project_with_store.shardctl("store", "prune", "--dry-run").out
    )
    assert project_with_store.store.read_bytes() == before
    assert project_with_store.shardctl("store", "prune").out == "dropped 2 tests from profile cpu\n"
    kept = History.of(load_durations(project_with_store.store)).seconds
    assert list(kept) == ["test_a.py::test_known", "test_a.py::test_marked"]


def test_prune_keeps_the_tests_of_a_file_that_fails_to_collect(project_with_store):
    broken = "class TestBad:\n    @pytest.mark.parametrize('x', [1])\n    def test(self): pass\n"
    project_with_store.write("test_a.py", TESTS + broken)
    assert "could not be collected" in project_with_store.shardctl("store", "prune").err
    assert "test_a.py::test_gone" in History.of(load_durations(project_with_store.store)).seconds


def test_prune_keeps_the_torch_suites_timings_but_not_a_namesakes(project):
    project.write("test_a.py", "def test_a(): pass")
    kept = ["test_a.py::test_a", "test_rnn.py::TestDecompCPU::test_rnn_decomp_module_cpu_float64"]
    project.seed(dict.fromkeys([*kept, "test_rnn.py::TestMine::test_deleted"], 1))
    project.shardctl("store", "prune")
    assert list(History.of(load_durations(project.store)).seconds) == kept


def test_rename_works_on_the_store_that_the_settings_name(project):
    project.write("pyproject.toml", '[tool.shardctl]\nstore = "ci/times.json"\n')
    path = project.write("ci/times.json", '{"old/a.py::t": 1}')
    assert '"old"' in project.shardctl("store", "rename", "ol", "new", code=2).err
    assert project.shardctl("store", "rename", "old", "new").out == "renamed 1 test\n"
    assert History.of(load_durations(path)).seconds == {"new/a.py::t": 1}


def test_join_adds_other_stores_here_or_in_a_new_file(project):
    project.seed({"a": 1})
    project.shardctl("import", "-", "--store", "other.json", "--profile", "gpu", stdin="b: 2s")
    project.shardctl("store", "join", project.store, "other.json", "--out", "both.json")
    assert list(load_store(project.store).profiles) == ["cpu"]
    project.shardctl("store", "join", "other.json")
    assert list(load_store(project.store).profiles) == ["cpu", "gpu"]
    assert load_store(project.store) == load_store(project.root / "both.json")
    project.shardctl("store", "drop", "gpu")
    assert list(load_store(project.store).profiles) == ["cpu"]


def test_the_hint_for_a_conflict_resolves_it(project):
    text = '{\n"a": 1,\n<<<<<<< HEAD\n"b": 2\n=======\n"c": 3\n>>>>>>> main\n}\n'
    project.write(".shardctl/durations.json", text)
    assert "shardctl store join" in project.shardctl("export", code=2).err
    project.shardctl("store", "join")
    assert History.of(load_durations(project.store)).seconds == {"a": 1, "b": 2, "c": 3}
