import json
import os
import pty
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.project import BIN, Project

BROKEN = """
    import os
    def test_good(): pass
    def test_bad(): assert os.environ.get("MENDED")
"""
MENDED = {"MENDED": "1"}
TOKEN_OPTION = """
    def pytest_addoption(parser): parser.addoption("--api-token")
"""


def edit_first_lines(logs, **fields):
    for path in logs.rglob("*.jsonl"):
        first, *others = path.read_text().splitlines(keepends=True)
        path.write_text("".join([json.dumps(json.loads(first) | fields) + "\n", *others]))


def at_terminal(project, *args, answers):
    """Returns all that was shown. Each answer is typed once its question has appeared."""
    ours, theirs = pty.openpty()
    env = {**project.env, "PYTEST_PLUGINS": ",".join(project.plugins)}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    command = [BIN / "shardctl", *args]
    process = subprocess.Popen(
        command, cwd=project.root, env=env, start_new_session=True, **streams
    )
    os.close(theirs)
    shown, waiting = "", list(answers.items())
    try:
        while True:
            shown += os.read(ours, 1 << 16).decode()
            # Every prompt ends in a space. getpass discards what is typed before it has shown that.
            if waiting and waiting[0][0] in shown and shown.endswith(" "):
                os.write(ours, f"{waiting.pop(0)[1]}\n".encode())
    except OSError:  # All who had the terminal have ended.
        return shown
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_only_failures_run_again_and_the_run_stays_red(project):
    project.write(
        "test_a.py", BROKEN + "    def test_crash(): os.environ.get('MENDED') or os.abort()"
    )
    project.write("test_b.py", "import os; os.environ['MENDED']\ndef test_it(): pass")
    project.write("test_c.py", "open('imported', 'w')\ndef test_it(): pass")
    project.shardctl("run", "--", "--maxfail=5", "--junitxml=report.xml", code=1)
    project.ran()
    (project.root / "imported").unlink()
    kept = [*project.logs(), project.store, project.root / "report.xml"]
    before = [path.read_bytes() for path in kept]

    done = project.shardctl("rerun", "--format=json", env=MENDED)

    assert project.ran() == ["test_a.py::test_bad", "test_a.py::test_crash", "test_b.py::test_it"]
    assert done.json["suites"][0]["counts"] == {"passed": 3}
    assert "left out, since they were for that run alone: --maxfail=5 --junitxml" in done.err
    assert not (project.root / "imported").exists()
    assert [path.read_bytes() for path in kept] == before
    assert project.logs() == kept[:-2]
    project.shardctl("merge", code=1)


def test_the_command_in_the_summary_reruns_downloaded_logs_as_they_were_started(project, tmp_path):
    source = BROKEN + "    def test_seed(): assert os.environ['PYTHONHASHSEED'] != '77'"
    ci = Project(tmp_path / "ci")
    for each in (ci, project):
        each.write("tests/test_a.py", source)
        each.write("tests/test_b.py", BROKEN)
    arguments = "--", ci.root / "tests/test_a.py", "--ignore", "test_b.py"
    options = {"cwd": ci.root / "tests", "env": {"PYTHONHASHSEED": "77"}, "code": 1}
    ci.shardctl("run", "--run-id=it's 7", *arguments, **options)
    shutil.move(ci.root / ".shardctl/runs", project.root / "my logs")
    shutil.rmtree(ci.root)
    project.write("tests/test_b.py", "")

    summary = project.shardctl("merge", "my logs", "--no-update", code=1).out
    command = summary.splitlines()[-2].partition(": ")[2]
    done = project.call(*shlex.split(command), env=MENDED, code=1)

    assert project.ran() == ["tests/test_a.py::test_bad", "tests/test_a.py::test_seed"]
    assert "1 failed, 1 passed" in done.out
    assert "the files of this checkout differ" in done.err
    markdown = project.shardctl("merge", "my logs", "--no-update", "--format=markdown", code=1)
    assert f"```text\n{command}\n```" in markdown.out


def test_a_missing_shard_has_its_tests_run_also_if_it_is_the_first(project):
    for name in "abc":
        project.write(f"test_{name}.py", "def test_1(): pass\ndef test_2(): pass")
    project.seed({f"test_{name}.py::test_{n}": 1 for name in "abc" for n in (1, 2)})
    shares = {}
    for index in (1, 2):
        project.shardctl("run", f"--shard={index}/2", "--run-id=7", f"--logs=../{index}")
        shares[index] = project.ran()

    for present, missing in (1, 2), (2, 1):
        project.shardctl("rerun", f"../{present}")
        assert project.ran() == shares[missing]
    assert "nothing to rerun" in project.shardctl("rerun", "../1", "../2").err


def test_a_test_reruns_with_its_group_its_variables_and_under_a_new_id(project):
    project.write("pyproject.toml", '[[tool.shardctl.rules]]\ntests = "test_c.py"\nenv = {X = "1"}')
    grouped = "import os, pytest, uuid\n@pytest.mark.shardctl(group='g')\n"
    project.write("test_a.py", grouped + "def test_make(): os.environ['MADE'] = '1'")
    project.write(
        "test_b.py",
        grouped + "def test_use(): assert os.environ['MADE'] and os.environ['MENDED']\n"
        "@pytest.mark.parametrize('n', [str(uuid.uuid4())])\n"
        "def test_new(n): assert os.environ['MENDED']\n"
        "def test_good(): pass",
    )
    project.write("test_c.py", BROKEN + "    assert os.environ['X']")
    project.shardctl("run", code=1)
    project.ran()

    project.shardctl("rerun", "-j2", env=MENDED)

    assert [test.partition("[")[0] for test in project.ran()] == [
        "test_a.py::test_make",
        "test_b.py::test_new",
        "test_b.py::test_use",
        "test_c.py::test_bad",
    ]


def test_a_failure_that_is_gone_or_skipped_is_not_green(project):
    project.write("test_a.py", "def test_1(): 1/0\ndef test_2(): 1/0\ndef test_3(): 1/0")
    project.shardctl("run", code=1)
    project.write("test_a.py", "import pytest\ndef test_1(): pass\ndef test_2(): pytest.skip()")

    (suite,) = project.shardctl("rerun", "--format=json", code=3).json["suites"]

    assert suite["not_run"] == ["test_a.py::test_3"]
    assert suite["problems"][-1]["detail"] == "test_a.py::test_2"


def test_a_failure_outside_any_test_reruns_all(project):
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    project.write("test_a.py", "def test_1(): pass\ndef test_2(): pass")
    project.shardctl("run", code=1)
    tests = project.ran()

    project.shardctl("rerun", code=1)

    assert project.ran() == tests


def test_a_snapshot_plugin_that_finds_nothing_is_no_failure_outside_the_tests(project):
    project.plugins.append(pytest.importorskip("syrupy").__name__)
    project.write("test_a.py", BROKEN)

    (suite,) = project.shardctl("run", "--format=json", code=1).json["suites"]

    assert suite["problems"] == []


def test_a_coverage_gate_does_not_fail_a_few_tests(project):
    project.plugins.append(pytest.importorskip("pytest_cov.plugin").__name__)
    project.write("pytest.ini", "[pytest]\naddopts = --cov=. --cov-fail-under=100")
    project.write("test_a.py", BROKEN + "    def test_long():\n        assert True")
    project.shardctl("run", code=1)

    assert "1 passed" in project.shardctl("rerun", env=MENDED).out


def test_arguments_that_load_code_are_used_only_when_allowed(project):
    project.write("test_a.py", BROKEN)
    project.shardctl("run", code=1)
    (project.aside / "intruder.py").write_text("open('intruded', 'w')")
    edit_first_lines(project.root / ".shardctl", arguments=["-k", "\x1b[2J or bad", "-pintruder"])

    for command in ("rerun",), ("bisect", "test_bad"):
        refusal = project.shardctl(*command, stdin="y\n", code=2).err
        assert "may load code or write files: -pintruder\nhint: " in refusal
        assert "\x1b" not in refusal
    assert "nothing was run" in at_terminal(project, "rerun", answers={"Use them?": ""})
    project.shardctl("rerun", "--logged-arguments=ignore", code=1)
    assert not (project.root / "intruded").exists()
    project.shardctl("rerun", "--logged-arguments=trust", code=None)
    assert (project.root / "intruded").exists()


def test_at_a_terminal_it_asks_for_a_secret_unseen_and_opens_the_debugger(project):
    project.write("conftest.py", TOKEN_OPTION)
    project.write("pyproject.toml", "[tool.shardctl]\njobs = 2")
    project.write("test_a.py", "def test_it(pytestconfig): 1/0")
    project.shardctl("run", "-j1", "--", "--api-token=first-s3cret", code=1)

    assert "again after --" in project.shardctl("rerun", "--logged-arguments=trust", code=2).err
    answers = {
        "Use them?": "y",
        "The secret in": "other-s3cret",
        "(Pdb)": "pytestconfig.option.api_token.upper()",
        "OTHER-S3CRET": "continue",
    }
    shown = at_terminal(project, "rerun", "--", "--pdb", answers=answers)

    assert "FAILED: 1 failed" in shown
    assert "other-s3cret" not in shown


def test_logs_of_the_first_release_are_rerun(project):
    logs = Path(__file__).parents[2] / "compat/0.1.0"
    (suite,) = json.loads((logs / "verdict.json").read_text())["suites"]
    failed = sorted(failure["test"] for failure in suite["failures"])
    names = [test.partition("::")[2] for test in failed]
    project.write("tests/test_net.py", "".join(f"def {n}(): pass\n" for n in [*names, "test_x"]))

    project.shardctl("rerun", logs / "run")

    assert project.ran() == failed


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"folder": "../.."}, "which this project does not have"),
        ({"hash_seed": "1 -p x"}, "has the hash seed"),
        ({"arguments": ["a\0"]}, "NUL character"),
    ],
)
def test_a_log_that_makes_no_sense_is_refused(project, fields, complaint):
    logs = shutil.copytree(Path(__file__).parents[2] / "compat/0.1.0/run", project.aside / "logs")
    edit_first_lines(logs, **fields)

    assert complaint in project.shardctl("rerun", logs, code=2).err


def test_a_run_inside_pytest_is_repeated_from_where_it_started(project):
    project.write("sub/conftest.py", "import os; os.chdir('..')")
    project.write("sub/test_a.py", "def test_a(): assert 0")
    project.pytest("--shardctl", ".", cwd=project.root / "sub", code=1)
    assert json.loads(project.logs()[0].read_text().splitlines()[0])["folder"] == "sub"
    project.ran()
    project.shardctl("rerun", code=1)
    assert project.ran() == ["sub/test_a.py::test_a"]


@pytest.mark.parametrize("given", ["test-results/shard", "."])
def test_nothing_that_came_with_the_logs_is_loaded(project, given):
    project.write("pytest.ini", "[pytest]\npythonpath = test-results/lib")
    # Returning False overrules --ignore.
    project.write("conftest.py", "def pytest_ignore_collect(): return False")
    project.write("test_a.py", "try: import optional\nexcept ImportError: pass\n1/0")
    project.commit()
    project.shardctl("run", "--logs=test-results/shard", code=1)
    project.write("test_a.py", "try: import optional\nexcept ImportError: pass\ndef test_a(): 1/0")
    for name in "conftest.py", "test_m.py", "shard/conftest.py", "lib/optional.py":
        project.write(f"test-results/{name}", "open('intruded', 'w')")

    project.shardctl("rerun", given, "--collect=all", "-j2" if given == "." else "-j1", code=1)

    assert project.ran() == ["test_a.py::test_a"]
    assert not (project.root / "intruded").exists()
    project.write("test-results/__init__.py", "")
    assert "is a Python package" in project.shardctl("rerun", given, code=2).err


def test_a_suite_or_lane_that_merge_misses_keeps_a_rerun_from_being_green(project):
    project.write("test_a.py", BROKEN)
    for suite in "ab":
        project.shardctl("run", "--shard=1/1", "--run-id=1", f"--suite={suite}", env=MENDED)
    project.shardctl("merge")
    assert "nothing to rerun" in project.shardctl("rerun").err
    project.shardctl("run", "--shard=1/1", "--run-id=2", "--suite=a", "--lane=fast", code=1)

    assert 'the suite "b" is missing' in project.shardctl("rerun", env=MENDED, code=3).out
    project.shardctl("run", "--shard=1/1", "--run-id=3", "--suite=a", "--lane=fast", env=MENDED)
    assert 'the suite "b" is missing' in project.shardctl("rerun", code=3).err
    project.shardctl("rerun", "--expect-suite=a")
    project.write("pyproject.toml", "[tool.shardctl.merge]\nboth-lanes = true")
    assert "the slow lane is missing" in project.shardctl("rerun", "--suite=a", code=3).err


def test_the_flags_of_the_run_apply_again_unless_others_are_typed(project):
    project.write(
        "test_a.py",
        """
        import os, time
        class TestPair:
            def test_spoil(self): os.environ["SPOILED"] = "1"
            def test_spoiled(self): assert "SPOILED" not in os.environ
        def test_slow(): time.sleep(float(os.environ.get("SECONDS_TO_SLEEP", 600)))
        """,
    )
    project.shardctl("run", "--keep=class", "--timeout=0.5s", code=1)

    (suite,) = project.shardctl("rerun", "--format=json", code=1).json["suites"]
    assert suite["counts"] == {"passed": 1, "failed": 1, "timeout": 1}
    done = project.shardctl("rerun", "--timeout=0", env={"SECONDS_TO_SLEEP": "1"}, code=1)
    assert "FAILED: 1 failed, 2 passed" in done.out


def test_the_quarantine_of_the_run_forgives_only_what_it_would_have_then(project):
    project.write("test_a.py", BROKEN + "    def test_known(): 1/0")
    project.write("known.txt", "test_known")
    project.pytest("--shardctl", "-x", env={"SHARDCTL_QUARANTINE": "known.txt"}, code=1)

    assert "1 passed, 1 quarantined" in project.shardctl("rerun", env=MENDED).out
    project.write("known.txt", "test_known\ntest_bad")
    assert "1 failed, 1 quarantined" in project.shardctl("rerun", code=1).out


def test_each_failure_has_the_seed_again_that_its_process_drew(project):
    project.plugins.append(pytest.importorskip("pytest_randomly").__name__)
    project.write(
        "test_a.py",
        """
        import os, random
        def note_and_crash(name):
            with open(name, "a") as draws: print(random.random(), file=draws)
            os.abort()
        def test_1(): note_and_crash("first")
        def test_2(): note_and_crash("second")
        """,
    )
    project.shardctl("run", code=1)

    project.shardctl("rerun", code=1)

    for name in "first", "second":
        in_run, in_rerun = (project.root / name).read_text().split()
        assert in_rerun == in_run


def test_own_arguments_that_leave_out_unlisted_tests_are_not_green(project):
    project.write("test_a.py", "import absent")
    project.shardctl("run", "--", "-k", "not other", code=1)
    project.write("test_a.py", BROKEN + "    def test_other(): 1/0")

    done = project.shardctl("rerun", "--", "--deselect=test_a.py::test_bad", code=3)
    assert "NOT RUN test_a.py::test_bad" in done.out
    project.shardctl("rerun", "--", "test_a.py::test_good", code=3)
    project.shardctl("rerun", "--", "-v", env=MENDED)


def test_a_conftest_that_is_still_broken_is_the_only_complaint(project):
    project.write("conftest.py", "import absent")
    project.write("test_a.py", BROKEN)
    project.shardctl("run", code=1)

    (suite,) = project.shardctl("rerun", "--format=json", code=1).json["suites"]

    assert suite["not_run"] == []
    assert [each["message"] for each in suite["problems"]] == [
        "a conftest.py could not be imported"
    ]
