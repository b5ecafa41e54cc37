import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.quarantine import Quarantine

TEST = "tests/io/test_a.py::TestRead::test_it[a #1]"


def test_quarantined_tests_run_and_are_reported_but_fail_nothing(project):
    project.write(
        "test_a.py",
        """
        import os
        def test_fails(): assert False
        def test_crashes(): os._exit(1)
        def test_passes(): pass
        """,
    )
    project.write("known.txt", "test_a.py::test_fails\ntest_crashes\ntest_passes\n")
    (done,) = project.run_shards(1, "--quarantine", "known.txt", "-x")
    assert "QUARANTINED test_a.py::test_fails" in done.out
    assert len(project.ran()) == 3
    (suite,) = project.shardctl("merge", "--format", "json", "--junit", "r.xml").json["suites"]
    assert suite["counts"] == {"quarantined": 2, "passed": 1}
    assert "<failure" not in (project.root / "r.xml").read_text()


def test_an_unlisted_failure_still_fails(project):
    project.write("test_a.py", "def test_it(): assert False\ndef test_it_too(): assert False")
    project.write("known.txt", "test_a.py::test_it")
    done = project.shardctl("run", "--quarantine", "known.txt", code=1)
    assert "1 failed, 1 quarantined" in done.out


def test_a_listed_file_that_cannot_be_collected_still_fails(project):
    project.write("test_a.py", "import no_such_module")
    project.write("known.txt", "test_a.py")
    project.shardctl("run", "--quarantine", "known.txt", code=1)


@pytest.mark.parametrize(
    ("line", "listed"),
    [
        (TEST, True),
        (f"  {TEST}\t# flaky [since May]", True),
        ("tests/io/test_a.py::TestRead::test_it # see [1]", True),
        ("tests/io/test_a.py::TestRead", True),
        ("./tests/io/test_a.py", True),
        ("tests\\io\\test_a.py", True),
        ("tests/io/", True),
        (f"# {TEST}", False),
        ("tests/i", False),
        ("tests/io/test_a.py::TestRead::test_i", False),
        ("tests/io/test_a.py::TestRead::test_it[a]", False),
        ("", False),
    ],
)
def test_an_entry_covers_the_tests_inside_it(tmp_path, line, listed):
    (tmp_path / "list").write_text(f"# Known failures\r\n{line}\r\n", encoding="utf-16")
    assert (TEST in Quarantine(tmp_path / "list")) == listed


def test_a_name_as_pytorch_writes_it_covers_only_that_class(tmp_path):
    (tmp_path / "list").write_text("test_it (__main__.TestRead)")
    assert "test_a.py::TestRead::test_it" in Quarantine(tmp_path / "list")
    assert "test_a.py::TestWrite::test_it" not in Quarantine(tmp_path / "list")


def test_json_is_refused_rather_than_matching_nothing(tmp_path):
    (tmp_path / "list").write_text('["test_a.py::test_it"]')
    with pytest.raises(ShardctlError, match="one test id a line"):
        Quarantine(tmp_path / "list")
