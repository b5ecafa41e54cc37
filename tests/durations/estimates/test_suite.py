import pytest

from shardctl.durations.estimates.guesses import DEFAULT_SECONDS
from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_files, suite_of_tests
from shardctl.durations.ids import class_of, function_of, name_and_class, without_group
from shardctl.durations.store.contents import StoreContents, Timing

KNOWN = {
    "a.py::TestA::test_cases[1]": 8.0,
    "a.py::TestA::test_other": 2.0,
    "a.py::test_alone": 2.0,
    "b.py::TestOpsCPU::test_svd_cpu_float32": 30.0,
    "b.py::TestOpsCPU::test_add_cpu_float32": 1.0,
}


@pytest.mark.parametrize(
    ("test", "seconds"),
    [
        ("a.py::TestA::test_cases[2]", 8),
        ("b.py::TestOpsCPU::test_svd_cpu_complex128", 30),
        ("b.py::TestOpsCUDA::test_svd_cuda_float64", 30),
        ("a.py::TestA::test_new", 5),
        ("a.py::test_new", 2),
        ("new.py::test_new", 4.2),
    ],
)
def test_an_unseen_test_takes_after_its_nearest_relatives(test, seconds):
    suite = suite_of_tests(History(KNOWN), [*KNOWN, test])
    assert (suite.seconds[test], suite.guessed) == (pytest.approx(seconds), {test})


def test_another_profile_is_scaled_to_this_one():
    store = StoreContents()
    store.profile("cpu").tests = {"a": Timing([10], [1], "p"), "b": Timing([40], [1], "p")}
    store.profile("cuda:H100").tests = {"a": Timing([1], [2], "p")}
    suite = suite_of_tests(History.of(store, "cuda:H100"), ["a", "b"])
    assert (suite.seconds, suite.guessed) == ({"a": 1, "b": 4}, {"b"})


def test_a_list_of_slow_tests_does_not_make_all_others_slow():
    tests = [f"a.py::TestA::test_{n}" for n in range(100)]
    suite = suite_of_tests(History({"test_0 (__main__.TestA)": 90}), tests)
    assert (suite.seconds[tests[0]], suite.seconds[tests[1]]) == (90, DEFAULT_SECONDS)


def test_a_hint_serves_only_until_there_is_history():
    hints = {"a.py::test_alone": 70.0, "a.py::test_new": 70.0}
    assert list(suite_of_tests(History(KNOWN), list(hints), hints=hints).seconds.values()) == [
        2,
        70,
    ]


def test_totals_are_shared_among_the_tests_that_they_leave_open():
    history = History({"a.py": 100, "a.py::TestA": 60, "a.py::test_known": 10})
    tests = ["a.py::TestA::test_1", "a.py::TestA::test_2", "a.py::test_known", "a.py::test_rest"]
    assert list(suite_of_tests(history, tests).seconds.values()) == [30, 30, 10, 30]


def test_a_walk_plans_known_files_by_their_tests_and_guesses_at_new_ones():
    suite = suite_of_files(History(KNOWN), ["tests/a.py", "tests/new.py"])
    assert sum(suite.seconds.values()) == 12
    assert suite.files == {"tests/new.py": 12}


def test_parameters_and_paths_may_hold_anything():
    test = "dir/[id]/a@2.py::TestA::test_it[x::y@z[0]]"
    assert function_of(test) == "dir/[id]/a@2.py::TestA::test_it"
    assert class_of(test) == "dir/[id]/a@2.py::TestA"
    assert name_and_class(test) == ("test_it[x::y@z[0]]", "TestA")
    assert without_group(test) == without_group(f"{test}@db") == test
