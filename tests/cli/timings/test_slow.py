import csv
import io
import json

import pytest

from shardctl.cli.timings.slow import command
from support.in_process import command_runner
from support.stores import save, store_with, timing_of

SAMPLES = {
    "a.py::test_x[1]": [1, 2, 3],
    "a.py::test_x[2]": [3, 3, 3],
    "b.py::test_quick_add_cpu_int8": [4, 4, 4],
    "b.py::test_grew": [0.1, 1, 1],
}


@pytest.fixture
def slow(tmp_path):
    def slow(store, *args, code=0):
        path = save(store, tmp_path / "store.json")
        result = command_runner().invoke(
            command, ["--store", str(path), *args], catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return slow


def rows(result, key="rows"):
    return json.loads(result.stdout)[key]


def test_tests_are_ranked_with_their_spread_and_share(slow):
    found = rows(slow(store_with(SAMPLES), "--top", "3", "--format", "json"))
    assert [row["seconds"] for row in found] == [4, 3, 2]
    assert (found[2]["median"], found[2]["p95"], found[2]["share"]) == (2, 2.9, 0.2)


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("file", {"a.py": 5, "b.py": 5}),
        ("op", {"other": 6, "add": 4}),
        ("dtype", {"other": 6, "int8": 4}),
        ("family", {"other": 6, "quick": 4}),
        ("fixture", {"conftest.py::db": 7}),
        ("import", {"torch": 2, "a.py": 0.5}),
    ],
)
def test_time_is_totalled_by_each_grouping(slow, by, expected):
    store = store_with(SAMPLES)
    profile = store.profiles["cpu"]
    profile.shared = {"session:conftest.py::db": timing_of([7]), "library:torch": timing_of([2])}
    profile.files = {"a.py": timing_of([0.5])}
    found = rows(slow(store, "--by", by, "--format", "json"))
    assert [(row["name"], row["seconds"]) for row in found] == list(expected.items())


def test_the_gate_fails_only_on_a_slow_down(slow):
    store = store_with({"grew": [1, 1, 3, 3], "flaky": [1, 1, 1, 1]}, {"flaky": "pkpp"})
    result = slow(store, "--fail-on-regression", "--flaky", "--format", "json", code=1)
    assert [(r["name"], r["commit"]) for r in rows(result, "regressions")] == [("grew", "commit-3")]
    assert [row["name"] for row in rows(result, "flaky")] == ["flaky"]
    assert "3.0x" in slow(store, "--regressions").stdout
    assert "none" in slow(store, "--fail-on-regression", "--within", "1").stdout


def test_a_slower_machine_passes_the_gate_with_a_note(slow):
    result = slow(store_with({f"t{n}": [1, 1, 2] for n in range(20)}), "--fail-on-regression")
    assert "2.0x slower throughout" in result.stderr


def test_names_stay_text_in_every_format(slow):
    name = '=cmd|`x`<b>"\x1b[2J\n[red]'
    store = store_with({name: [1]})
    assert slow(store).stdout.endswith('=cmd|`x`<b>"\\x1b[2J\\n[red]\n')
    assert '| `` =cmd\\|`x`<b>"\\x1b[2J\\n[red] `` |' in slow(store, "--format", "markdown").stdout
    (row,) = csv.DictReader(io.StringIO(slow(store, "--format", "csv").stdout))
    assert (row["name"], row["seconds"]) == (f"'{name}", "1.0")


def test_the_installed_command_needs_timings_and_sets_its_exit_code(project):
    assert "shardctl import" in project.shardctl("slow", code=2).err
    save(store_with(SAMPLES), project.store)
    assert "test_grew" in project.shardctl("slow", "--fail-on-regression", code=1).out


@pytest.mark.corpus
def test_pytorch_slow_tests_total_by_operator(project, data):
    sample = data / "samples" / "pytorch-slow-tests.txt"
    found = project.shardctl("slow", "--durations", sample, "--by", "op", "--format", "json").json
    totals = {row["name"]: row["seconds"] for row in found["rows"]}
    assert totals["svd"] == pytest.approx(61.149 + 87.366 + 60.076, abs=0.01)
    assert sum(totals.values()) == pytest.approx(2489.695)
