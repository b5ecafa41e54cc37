"""``--format markdown``, and what GitHub gets: the job summary, annotations and the log."""

import html
import re

import msgspec
import pytest
from markdown_it import MarkdownIt

from shardctl.cli.verdicts.markdown import MAX_BYTES, markdown
from shardctl.scheduler.results.runs import read_runs
from shardctl.scheduler.results.verdict import judge
from support.project import Project

NAME = "<b>x</b> `|` [a](b) *c* 50%,d ##[error]"
TEST = f"test_a.py::test_odd[{NAME}]"
SUITE = "</code><b>`s`"


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    """A project below the repository's root, and the output of its failed run on GitHub."""
    project = Project(tmp_path_factory.mktemp("repository") / "app")
    project.write(
        "test_a.py",
        f"""
        import pytest
        @pytest.mark.parametrize("name", [{NAME!r}])
        def test_odd(name):
            print("::error::injected\\n  ::set-output name=a::b\\n```\\n</details><b>x</b>")
            assert not name
        """,
    )
    project.env.update(
        GITHUB_ACTIONS="true", GITHUB_RUN_ID="7", GITHUB_WORKSPACE=str(project.root.parent)
    )
    (done,) = project.run_shards(1, "--suite", SUITE, code=1)
    return project, done


def commands(log):
    """The lines that GitHub's runner would obey."""
    found, token = [], None
    for line in log.splitlines():
        if token:
            token = None if line == f"::{token}::" else token
        elif line.startswith("::stop-commands::"):
            token = line.rpartition("::")[2]
        elif line.lstrip().startswith("::") or "##[" in line:
            found.append(line)
    assert token is None, "commands stay switched off"
    return found


def rendered(text):
    return MarkdownIt("commonmark").enable("table").render(text)


def verdict_of(project):
    (run,) = read_runs(project.logs())
    return judge(run)


def test_a_tests_output_gives_no_command_to_the_runner(failed_run):
    _, done = failed_run
    assert "::error::injected" in done.out
    assert commands(done.out) == commands(done.err) == []


def test_merge_annotates_the_failing_line_and_adds_to_the_summary(failed_run):
    project, _ = failed_run
    summary = project.write("summary.md", "Earlier text")
    done = project.shardctl("merge", env={"GITHUB_STEP_SUMMARY": str(summary)}, code=1)
    (annotation,) = commands(done.text)
    properties, message = annotation.removeprefix("::error ").split("::", 1)
    file, line, title = properties.split(",")
    assert (file, line) == ("file=app/test_a.py", "line=6")
    assert title.startswith("title=test_a.py%3A%3Atest_odd[<b>x</b> `|` [a](b) *c* 50%25%2Cd")
    assert message.startswith("failed: ")
    assert re.match(
        "Earlier text\n## . shardctl: FAILED\n.*\n\\| 1 \\| 1 \\|", summary.read_text(), re.S
    )


def test_json_stays_alone_on_stdout_and_an_unwritable_summary_costs_no_verdict(failed_run):
    project, _ = failed_run
    env = {"GITHUB_STEP_SUMMARY": str(project.root)}
    done = project.shardctl("merge", "--format", "json", env=env, code=1)
    assert done.json["suites"][0]["results"] == {TEST: "failed"}
    assert commands(done.out) == []
    assert "job summary cannot be written" in done.err


def test_names_and_output_stay_text_in_markdown(failed_run, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    verdict = verdict_of(failed_run[0])
    verdict.not_run = [f"`{TEST}\n# heading"]
    page = rendered(markdown([verdict]))
    tags = set(re.findall(r"<(\w+)", page))
    assert not tags & {"a", "b", "em", "h1"}
    assert page.count("</details>") == 1
    assert html.unescape(page).count(TEST) == 2
    assert SUITE in html.unescape(page)


def test_thousands_of_long_failures_fit_the_limit_and_are_counted(failed_run):
    verdict = verdict_of(failed_run[0])
    result = msgspec.structs.replace(verdict.results[TEST], detail="\u2588" * 50_000)
    verdict.results = {str(n): result for n in range(3000)}
    text = markdown([verdict])
    assert len(text.encode()) <= MAX_BYTES
    assert "Failures (3,000)" in text
    assert "more are not shown" in text
    assert text.count("<details>") == text.count("</details>") > 0


def test_run_prints_only_markdown_and_names_a_test_that_slowed_down(project):
    project.write("test_a.py", "import time\ndef test_it(): time.sleep(0.3)")
    project.seed({"test_a.py::test_it": 0.01})
    done = project.shardctl("run", "--format", "markdown")
    assert done.out.startswith("## \u2705 shardctl: PASSED")
    assert "#### Slowed down (1)\n\n- `test_a.py::test_it`: " in done.out


def test_annotations_beyond_githubs_ten_are_counted(project):
    project.write(
        "test_a.py", "import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_it(n): 1/0"
    )
    project.run_shards(1, code=1)
    annotations = commands(project.shardctl("merge", env={"GITHUB_ACTIONS": "true"}, code=1).err)
    assert len(annotations) == 10
    assert annotations[-1].endswith("3 more; see the job summary")
