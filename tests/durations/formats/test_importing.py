import time
from pathlib import Path

import pytest

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_tests
from shardctl.durations.formats import InputFile, Reading
from shardctl.durations.formats.importing import TimingsImporter
from shardctl.durations.store.contents import FAILED, MAX_RUNS, SKIPPED, StoreContents
from shardctl.durations.store.store_file import as_store


@pytest.fixture
def importer():
    return TimingsImporter(StoreContents(), None, 1000.0)


def add(importer, seconds, root=Path("nowhere"), **fields):
    source = InputFile(Path("in.json"), repr(seconds).encode(), pytest.fail, root=root)
    return importer.add(source, Reading("test", seconds, **fields))


def test_successive_files_are_successive_samples(importer):
    for seconds in (1, 50, 2):
        add(importer, {"t.py::test_a": seconds})
    assert importer.store.profile("cpu").tests["t.py::test_a"].seconds == [1, 50, 2]


def test_a_file_counts_once_for_each_profile(importer):
    reports = [add(importer, {"a": 1}), add(importer, {"a": 1})]
    reports.append(add(TimingsImporter(importer.store, "gpu", 2000.0), {"a": 1}))
    assert [(each.added, each.repeated) for each in reports] == [(1, False), (0, True), (1, False)]
    assert importer.store.default_profile == "cpu"


def test_a_report_for_each_class_does_not_flush_the_stores_runs(importer):
    for _ in range(2):
        for number in range(MAX_RUNS + 1):
            add(importer, {f"Class{number}::t": 1})
    assert len(importer.store.runs) == 1
    assert importer.store.profile("cpu").tests["Class0::t"].seconds == [1]


@pytest.mark.parametrize("outcome", [FAILED, SKIPPED])
def test_a_failure_or_skip_does_not_replace_the_usual_time(importer, outcome):
    add(importer, {"a": 30})
    add(importer, {"a": 0}, outcomes={"a": outcome})
    assert History.of(importer.store).seconds == {"a": 30}


@pytest.mark.parametrize("order", [1, -1])
def test_class_totals_take_the_place_of_their_files_total(importer, order):
    for totals in [{"a.py": 9, "b.py": 4}, {"a.py::TestA": 6}][::order]:
        add(importer, totals)
    history = History.of(importer.store)
    assert history.seconds == {"a.py::TestA": 6, "b.py": 4}
    tests = ["test/a.py::TestA::test_1", "test/a.py::TestA::test_2", "test/b.py::test_3"]
    assert list(suite_of_tests(history, tests).seconds.values()) == [3, 3, 4]


def test_the_report_counts_matches_under_other_names(importer, tmp_path):
    (tmp_path / "t.py").touch()
    add(importer, {"tests/t.py::test_a": 1, "tests/t.py::C::test_b": 1})
    names = ["t.py::test_a", "test_b (__main__.C)", "gone.py::test_c"]
    report = add(importer, dict.fromkeys(names, 2), root=tmp_path)
    assert (report.entries, report.seconds, report.known, report.in_checkout) == (3, 6, 2, 1)


def test_many_files_cost_little_more_than_one_in_a_large_store():
    def seconds_for(files):
        store = as_store({f"t/test_{n // 20}.py::test_{n}": 1 for n in range(20_000)}, Path("x"))
        start = time.process_time()
        importer = TimingsImporter(store, None, 1000.0)
        for n in range(files):
            assert add(importer, {f"test_{n}.py::test_{20 * n}": 2, f"new_{n}": 1}).known == 1
        return time.process_time() - start

    assert seconds_for(200) < 20 * seconds_for(1)
