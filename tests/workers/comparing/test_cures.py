import tomllib

from shardctl.scheduler.results.events import Needs
from shardctl.scheduler.rules import matches
from shardctl.workers.comparing.causes import Cause, CauseKind
from shardctl.workers.comparing.cures import as_toml, cure_rules
from shardctl.workers.comparing.protocol import Resource
from shardctl.workers.comparing.sharing import SharedResource

TESTS = [f"{file}::test_{name}" for file in ("a.py", "b.py", "c.py") for name in "12345"]


def needs(*earlier):
    return Cause(CauseKind.NEEDS_EARLIER, earlier=earlier)


def test_groups_that_have_a_test_in_common_become_one():
    causes = {
        "b.py::test_1": needs("a.py::test_1"),
        "b.py::test_2": needs("a.py::test_1"),
        "c.py::test_2": needs("c.py::test_1"),
    }
    assert [rule.tests for rule in cure_rules(causes, [], TESTS, {})] == [
        ["a.py::test_1", "b.py::test_1", "b.py::test_2"],
        ["c.py::test_1", "c.py::test_2"],
    ]


def test_a_group_of_a_whole_file_takes_in_the_groups_of_its_tests():
    causes = {"a.py::test_5": needs(*TESTS[:4]), "b.py::test_1": needs("a.py::test_1")}
    assert [rule.tests for rule in cure_rules(causes, [], TESTS, {})] == [["a.py", "b.py::test_1"]]


def test_a_new_group_takes_in_the_group_that_one_of_its_tests_has():
    declared = {test: Needs(group="db") for test in ("a.py::test_1", "c.py::test_1")}
    (rule,) = cure_rules({"b.py::test_1": needs("a.py::test_1")}, [], TESTS, declared)
    assert rule.tests == ["a.py::test_1", "b.py::test_1", "c.py::test_1"]


def test_a_setting_that_a_test_has_is_not_offered_again():
    causes = {"a.py::test_1": Cause(CauseKind.CHANCE)}
    assert cure_rules(causes, [], TESTS, {"a.py::test_1": Needs(retries=2)}) == []


def test_a_lock_is_not_named_after_a_secret(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2-0123456789")
    users = set(TESTS[:2])
    shared = SharedResource(Resource("file", "/x/hunter2-0123456789.json"), users, users, users)
    (rule,) = cure_rules({}, [shared], TESTS, {})
    assert (rule.key, rule.value) == ("lock", "***.json")


def test_retries_are_given_only_to_the_functions_that_were_flaky():
    causes = {test: Cause(CauseKind.CHANCE) for test in TESTS[:4]}
    assert [rule.tests for rule in cure_rules(causes, [], TESTS, {})] == [TESTS[:4]]


def test_a_rule_is_valid_toml_and_selects_its_test_from_the_folder_of_the_settings():
    test = 'it\'s "odd"/tëst_[1].py::test_a[x\\y]'
    text = as_toml(cure_rules({test: Cause(CauseKind.OVERLAP)}, [], [test], {}), "backend")
    (rule,) = tomllib.loads(text)["tool"]["shardctl"]["rules"]
    assert rule["exclusive"] is True
    assert matches(rule["tests"][0], f"backend/{test}")
