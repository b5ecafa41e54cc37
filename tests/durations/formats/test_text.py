import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.contents import FAILED


def test_lines_of_name_and_duration_are_read(read, warned):
    text = "Slow ones\n# nightly\ntest_a: 60s\n- t.py::b[x: 1,2]: 1m30s  # gpu\n'c (m.C)': 0,5\n"
    assert read(text).seconds == {"test_a": 60, "t.py::b[x: 1,2]": 90, "c (m.C)": 0.5}
    assert '"Slow ones"' in warned[0]


def test_a_line_with_a_bad_duration_is_named(read):
    with pytest.raises(ShardctlError, match='line 2: "test_b" has the duration "fast"'):
        read("test_a: 60s\ntest_b: fast\n")


@pytest.mark.parametrize(
    "text", ["name: build\non: push\ntimeout: 30\n", "Dear all,\nthe tests are slow.\n", "42"]
)
def test_other_text_is_not_taken_for_timings(read, text):
    with pytest.raises(ShardctlError, match="holds no timings"):
        read(text)


@pytest.mark.parametrize("frame", ["| {} |", "Our list\n```json\n{}\n```\nThanks", "slow = {}"])
def test_json_is_found_in_the_text_that_was_copied_with_it(read, frame):
    assert read(frame.format('{"test_a (__main__.A)": 61}')).seconds == {"test_a (__main__.A)": 61}


def test_pytests_own_durations_table_is_read_in_colour(project, read):
    project.write(
        "test_a.py",
        """
        import time, pytest
        @pytest.fixture
        def slow(): time.sleep(0.05)
        @pytest.mark.parametrize("text", ["a b"])
        def test_slow(slow, text): time.sleep(0.05)
        def test_bad(): assert 1 - 1
        """,
    )
    reading = read(project.pytest("--durations=0", "-vv", "--color=yes", code=1).out)
    assert reading.seconds.keys() == {"test_a.py::test_slow[a b]", "test_a.py::test_bad"}
    assert reading.seconds["test_a.py::test_slow[a b]"] >= 0.1
    assert reading.outcome("test_a.py::test_bad") == FAILED


def test_a_ci_logs_timestamps_are_passed_over(read):
    stamp = "2026-01-02T03:04:05.6789Z"
    text = f"{stamp} 2.50s call     t.py::a\n{stamp} 0.25s teardown t.py::a\n{stamp} 1 passed"
    assert read(text).seconds == {"t.py::a": 2.75}


@pytest.mark.parametrize("line", ["test,seconds\n{},1.5\n", "{}: 1.5s\n"], ids=["table", "list"])
def test_a_terminals_colours_are_no_part_of_a_name(read, line):
    assert read(line.format("\x1b[32mt.py::test_a\x1b[0m")).seconds == {"t.py::test_a": 1.5}
