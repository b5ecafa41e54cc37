import json

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.contents import FAILED, FLAKY, SKIPPED


def log(*reports):
    lines = [{"pytest_version": "9", "$report_type": "SessionStart"}]
    for test, when, outcome, seconds, *kind in reports:
        fields = {"nodeid": test, "when": when, "outcome": outcome, "duration": seconds}
        lines.append({**fields, "$report_type": kind[0] if kind else "TestReport"})
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_the_phases_of_interleaved_tests_add_up(read):
    reading = read(
        log(
            ("a", "setup", "passed", 1),
            ("b", "setup", "skipped", 0.5),
            ("a", "call", "passed", 2),
            ("a", "teardown", "passed", 4),
        )
    )
    assert (reading.seconds, reading.outcome("b")) == ({"a": 7, "b": 0.5}, SKIPPED)


def test_a_rerun_counts_with_its_last_attempt(read):
    setup = ("a", "setup", "passed", 1)
    reading = read(log(setup, ("a", "call", "rerun", 9), setup, ("a", "call", "passed", 2)))
    assert (reading.seconds, reading.outcome("a")) == ({"a": 3}, FLAKY)


def test_a_subtest_adds_its_failure_but_not_its_time(read):
    subtest = ("a", "call", "failed", 2, "SubTestReport")
    reading = read(log(("a", "setup", "passed", 0), subtest, ("a", "call", "passed", 3)))
    assert (reading.seconds, reading.outcome("a")) == ({"a": 3}, FAILED)


def test_a_killed_runs_log_gives_its_finished_tests(read, warned):
    text = log(("a", "call", "passed", 1), ("b", "setup", "passed", 0), ("b", "call", "passed", 2))
    assert read(text[:-20]).seconds == {"a": 1}
    assert "line 4 is cut off" in warned[0]
    assert 'no time: "b"' in warned[1]


def test_a_cut_within_a_character_leaves_the_earlier_names_as_they_are(read):
    whole = log(("té", "call", "passed", 1)).replace("\\u00e9", "é").encode()
    assert read(whole + '{"nodeid": "é'.encode()[:-1]).seconds == {"té": 1}


def test_damage_in_the_middle_is_refused(read):
    with pytest.raises(ShardctlError, match="line 2: is not a pytest report"):
        read(log() + "oops\n" + log())
