import tomllib

from shardctl.scheduler.rules import matches
from shardctl.workers.comparing.causes import Cause, CauseKind
from shardctl.workers.comparing.cures import as_toml, cure_rules

TESTS = [f"{file}::test_{name}" for file in ("a.py", "b.py", "c.py") for name in "12345"]


def needs(*earlier):
    return Cause(CauseKind.NEEDS_EARLIER, earlier=earlier)


def test_groups_that_have_a_test_in_common_become_one():
    causes = {
        "b.py::test_1": needs("a.py::test_1"),
        "b.py::test_2": needs("a.py::test_1"),
        "c.py::test_2": needs("c.py::test_1"),
    }
    assert [rule.tests for rule in cure_rules(causes, [], TESTS)] == [
        ["a.py::test_1", "b.py::test_1", "b.py::test_2"],
        ["c.py::test_1", "c.py::test_2"],
    ]


def test_a_group_of_a_whole_file_takes_in_the_groups_of_its_tests():
    causes = {"a.py::test_5": needs(*TESTS[:4]), "b.py::test_1": needs("a.py::test_1")}
    assert [rule.tests for rule in cure_rules(causes, [], TESTS)] == [["a.py", "b.py::test_1"]]


def test_retries_are_given_only_to_the_functions_that_were_flaky():
    causes = {test: Cause(CauseKind.CHANCE) for test in TESTS[:4]}
    assert [rule.tests for rule in cure_rules(causes, [], TESTS)] == [TESTS[:4]]


def test_a_rule_is_valid_toml_and_selects_its_test_from_the_folder_of_the_settings():
    test = 'it\'s "odd"/tëst_[1].py::test_a[x\\y]'
    text = as_toml(cure_rules({test: Cause(CauseKind.OVERLAP)}, [], [test]), "backend")
    (rule,) = tomllib.loads(text)["tool"]["shardctl"]["rules"]
    assert rule["exclusive"] is True
    assert matches(rule["tests"][0], f"backend/{test}")
