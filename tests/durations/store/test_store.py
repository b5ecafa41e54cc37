import json
import os
import subprocess
import sys

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.contents import (
    FAILED,
    MAX_RUNS,
    MAX_SAMPLES,
    SKIPPED,
    StoreContents,
    Timing,
)
from shardctl.durations.store.dumping import dump_store
from shardctl.durations.store.store_file import editing, load_store
from shardctl.durations.units import parse_bytes, parse_seconds
from shardctl.durations.updates.upkeep import (
    MAX_MISSED,
    FoundTests,
    count_misses,
    remember_selection,
)


def timing_of(*seconds):
    timing = Timing()
    for run, value in enumerate(seconds):
        timing.add(value, run)
    return timing


def test_an_estimate_ignores_one_outlier_and_follows_a_lasting_change():
    assert timing_of(1, 1, 1, 50).estimate() == 1
    assert timing_of(1, 1, 50, 1).estimate() == 1
    assert timing_of(*[1] * 8, 50, 50).estimate() == 50


@pytest.mark.parametrize("outcome", [FAILED, SKIPPED])
def test_history_is_bounded_but_a_streak_cannot_push_out_the_passes(outcome):
    timing = timing_of(30, 30, 30)
    for run in range(50):
        timing.add(0.01, 10 + run, outcome)
    assert (len(timing.seconds), timing.estimate()) == (MAX_SAMPLES, 30)


def test_a_run_that_is_merged_late_counts_as_old():
    store = StoreContents()
    timing = store.profile("cpu").tests["t"] = Timing()
    timing.add(2, store.add_run("new", 2000, {}).serial)
    timing.add(9, store.add_run("old", 1000, {}).serial)
    assert [run.id for run in store.runs] == ["old", "new"]
    assert (timing.runs, timing.estimate()) == ([1, 2], 2)


def test_the_list_of_runs_is_bounded():
    store = StoreContents()
    for n in range(MAX_RUNS + 5):
        store.add_run(str(n), n, {})
    assert (len(store.runs), store.horizon) == (MAX_RUNS, 4)


def test_only_tests_that_a_run_would_have_found_age_out():
    store = StoreContents()
    profile = store.profile("cpu")
    names = ["t/a.py::kept", "t/a.py::deselected", "t/a.py::gone", "t/gone.py::x", "other/b.py::x"]
    profile.tests = {name: timing_of(1) for name in [*names, "t/nightly.py::x"]}
    nightly = {"t/nightly.py": FoundTests({"t/nightly.py::x"})}
    remember_selection(store, "cpu", "nightly", [], nightly, (), store.add_run("", 0, {}).serial)
    for _ in range(MAX_MISSED):
        assert len(profile.tests) == 6
        count_misses(profile, {"t/a.py": FoundTests({names[0]}, {names[1]})}, ["t"])
    assert list(profile.tests) == [names[0], names[1], names[4], "t/nightly.py::x"]


def test_the_store_is_sorted_with_one_test_a_line(tmp_path):
    path = tmp_path / "store.json"
    with editing(path) as store:
        store.profile("cpu").tests = {"b": timing_of(1, 2), "ä a": timing_of(3), "a": timing_of(4)}
    lines = [line for line in path.read_text().splitlines() if '"seconds"' in line]
    assert [next(iter(json.loads("{" + line.rstrip(",") + "}"))) for line in lines] == [
        "a",
        "b",
        "ä a",
    ]
    assert load_store(path) == store


def test_a_failed_write_leaves_the_old_store(tmp_path, monkeypatch):
    path = tmp_path / "store.json"
    path.write_bytes(before := dump_store(StoreContents()))

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ShardctlError, match="No space left"), editing(path) as store:
        store.default_profile = "changed"
    assert path.read_bytes() == before
    assert not list(tmp_path.glob("*.tmp"))


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    script = """if True:
        import sys, pathlib
        from shardctl.durations.store.store_file import editing
        for n in range(10):
            with editing(pathlib.Path(sys.argv[1])) as store:
                store.whole[f"{sys.argv[2]}-{n}"] = ""
    """
    path = tmp_path / "store.json"
    writers = [subprocess.Popen([sys.executable, "-c", script, path, str(n)]) for n in range(6)]
    assert [writer.wait() for writer in writers] == [0] * 6
    assert len(load_store(path).whole) == 60


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (60.07, 60.07), ("60s", 60), ("1m30s", 90), (" 1h 2 min ", 3720), ("250ms", 0.25),
        ("1:30", 90), ("1e2", 100), (-1, None), ("-1s", None), (float("nan"), None), ("inf", None),
        (True, None), ("fast", None), ("1m30", None), ("", None), (1.8e9, None), ([1], None),
    ],
)  # fmt: skip
def test_durations_read_as_people_write_them(value, seconds):
    assert parse_seconds(value) == seconds


def test_sizes_read_as_people_write_them():
    values = ["20GB", "512 MiB", 1024, "lots", -1]
    assert list(map(parse_bytes, values)) == [20 * 10**9, 512 << 20, 1024, None, None]
