"""The page says what ``merge`` and ``plan`` say, whatever has run the suite.

AGREEMENT=500 scripts/test tests/dashboard/test_agreement.py    # a longer search
"""

import contextlib
import gc
import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardctl.cli.main import cli
from shardctl.durations.ids import file_of
from shardctl.scheduler.results import events
from support.browser import data_of
from support.executors import EXECUTORS
from support.in_process import command_runner
from support.project import Project

EXAMPLES = int(os.environ.get("AGREEMENT", 15))
FILES = ["a.py", "b.py", "c.py"]
TESTS = [f"{file}::test_{name}" for file in FILES for name in ("x", "y[1]", "y[2]", "z")]
FIXTURE = "session:::database"

_OUTCOMES_OF_TRIES = [["passed"]] * 8 + [
    ["skipped"], ["xfailed"], ["failed"], ["failed", "passed"], ["crashed", "timeout"],
    ["quarantined"], ["withdrawn", "passed"],
]  # fmt: skip
_SHARD_FAULTS = [None] * 4 + ["killed", "interrupted", "lost", "problem", "broken", "run again"]
_CLOCKS = st.sampled_from([0, 0, -7200, 45, 86400])


def assert_same_verdict(page, merged):
    (run,) = (run for run in page["runs"] if run["isLatest"])
    (suite,) = merged["suites"]

    def names(status):
        return sorted({i["name"] for i in run["incidents"] if i["status"] == status} - {""})

    assert (run["id"], run["verdict"]) == (merged["run_id"], merged["verdict"])
    assert run["counts"] == suite["counts"]
    assert names("stands") == sorted(failure["test"] for failure in suite["failures"])
    assert names("quarantined") == sorted(suite["quarantined"])
    assert names("flaky") == sorted(run["flaky"]) == sorted(suite["flaky"])
    assert names("withdrawn") == sorted({each["test"] for each in suite["withdrawn"]})
    assert sum(i["status"] == "cleared" for i in run["incidents"]) == len(suite["cleared"])
    problems = [i for i in run["incidents"] if not i["name"] and i["status"] != "cleared"]
    assert sorted((i["message"], i["output"]) for i in problems) == sorted(
        (problem["message"], problem["detail"]) for problem in suite["problems"]
    )
    assert [test for test, _ in run["notRun"]] == suite["not_run"]
    assert [file for file, _ in run["filesNotRun"]] == suite["files_not_run"]
    assert run["missingShards"] == suite["missing_shards"]
    for ours, theirs in zip(run["shards"], suite["shards"], strict=True):
        assert theirs.items() <= ours.items()
    return run


def assert_same_plan(point, plan):
    same = ("makespan", "lower_bound", "limit")
    assert [point[name] for name in same] == [plan[name] for name in same]
    machine = sum(shard["seconds"] for shard in plan["shards"])
    assert point["machine_seconds"] == pytest.approx(machine)


def shardctl(*words):
    """In this process, which a hundred starts of Python would outweigh."""
    result = command_runner().invoke(
        cli, list(words), standalone_mode=False, catch_exceptions=False
    )
    gc.enable()
    return result.stdout


@dataclass
class MadeUpRun:
    """One run's logs, as an executor would leave them."""

    draw: object
    new_log: object
    executor: str
    name: str
    time: float
    tests: list[str]
    selected: list[str]
    has_no_faults: bool

    def write(self):
        self.shards = self.draw(st.integers(2, 3)) if self.executor == "shards" else 1
        self.workers = self.draw(st.integers(1 if self.executor == "shards" else 2, 3))
        self.owners = {file: at % self.shards + 1 for at, file in enumerate(FILES)}
        for shard in range(1, self.shards + 1):
            fault = None if self.has_no_faults else self.draw(st.sampled_from(_SHARD_FAULTS))
            if fault == "run again":
                first = self.draw(st.sampled_from([None, "killed", "problem", "broken"]))
                self._attempt(shard, first, 1)
                self._attempt(shard, None, 2)
            elif fault != "lost" or shard == 1:
                self._attempt(shard, fault, 1)

    def _attempt(self, shard, fault, number):
        is_narrow = self.selected != self.tests
        fields = {
            "shard": shard,
            "shards": self.shards,
            "workers": self.workers,
            "ci_attempt": number,
            "selection": "-k some" if is_narrow else ".",
            "arguments": ["-k", "some"] if is_narrow else [],
        }
        start = self.time + (self.draw(_CLOCKS) if self.executor == "shards" else 0)
        lead = self.new_log(self.name, time=start, **fields)
        share = [file for file in FILES if self.owners[file] == shard]
        lead.write(events.Walked(files=self.owners, share=share, roots=[""]))
        logs = [self._worker(lead, number, fields) for number in range(self.workers)]
        own = [test for test in self.selected if file_of(test) in share]
        for log in logs:
            self._collect(log, own, FILES if shard == 1 else share)
        is_cut = fault in ("killed", "interrupted")
        done = self.draw(st.integers(0, len(own))) if is_cut else len(own)
        for at, test in enumerate(own[:done]):
            self._run(logs[at % len(logs)], test)
        for test in own[done : done + 1]:
            logs[0].begin(test)
        if fault == "problem":
            lead.write(events.Problem(message="a hook set the exit status", detail="why"))
        if fault == "broken":
            logs[0].write(events.Uncollected(name="d.py", outcome="error", detail="why"))
        lead.clock += max(log.clock - log.started.time for log in logs)
        for log in (*logs, lead):
            if fault == "killed":
                log.close()
            else:
                log.finish(interrupted=fault == "interrupted")

    def _worker(self, lead, number, fields):
        is_fleet = self.executor == "fleet"
        start = lead.started.time + (self.draw(_CLOCKS) if is_fleet else 0)
        own = {"worker": str(number), "kind": "cpu" if is_fleet else "", "startup": 0.5}
        return self.new_log(self.name, lead=lead, time=start, **fields, **own)

    def _collect(self, log, own, files):
        for file in files:
            held = [test for test in self.tests if file_of(test) == file]
            collected = events.Collected(
                file=file,
                time=log.clock,
                seconds=0.3 * FILES.index(file),
                tests=[test for test in held if test in own],
                elsewhere=[test for test in held if test in self.selected and test not in own],
                deselected=[test for test in held if test not in self.selected],
            )
            log.write(collected)
        log.write(events.Shared(key=FIXTURE, time=log.clock, seconds=0.7))

    def _run(self, log, test):
        seconds = self.draw(st.sampled_from([0.001, 0.4, 1, 2.5, 9]))
        uses = [FIXTURE] if "y" in test.partition("::")[2] else []
        for retry, ending in enumerate(self.draw(st.sampled_from(_OUTCOMES_OF_TRIES))):
            outcome = "failed" if ending in ("quarantined", "withdrawn") else ending
            log.begin(test)
            log.result(
                test, outcome, seconds, retry=retry, uses=uses, quarantined=ending == "quarantined"
            )
            if ending == "withdrawn":
                log.write(events.Voided(tests=[test], reason="the worker broke"))


@contextlib.contextmanager
def empty_project():
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        with contextlib.chdir(project.root), mock.patch.dict(os.environ, project.env, clear=True):
            yield project.root


@pytest.mark.parametrize("executor", ["pool", "shards", "fleet"])
@pytest.mark.timeout(max(300, EXAMPLES * 3))
@settings(
    max_examples=EXAMPLES,
    deadline=None,
    database=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_the_page_agrees_with_merge_and_plan_after_any_history(made_up_log, executor, data):
    with empty_project() as root:

        def new_log(run, **fields):
            return made_up_log(root / ".shardctl" / "runs", run, **fields)

        prefix = data.draw(st.sampled_from(["local-", "nightly-"]))
        was_complete = False
        for number in range(data.draw(st.integers(2, 4))):
            is_narrow = was_complete and data.draw(st.booleans())
            if not is_narrow:
                gone = data.draw(st.sets(st.sampled_from(TESTS), max_size=3))
                tests = [test for test in TESTS if test not in gone]
            selected = tests[:2] if is_narrow else tests
            name, time = f"{prefix}{number}", 1.7e9 + number * 1e6
            made = MadeUpRun(data.draw, new_log, executor, name, time, tests, selected, not number)
            made.write()
            page = data_of(shardctl("dashboard", "--out=-"))
            merged = json.loads(shardctl("merge", "--format=json"))
            run = assert_same_verdict(page, merged)
            if all(shard["state"] != "killed" for shard in run["shards"]):
                longest = max(shard["seconds"] for shard in run["shards"])
                assert run["breakdown"]["wall"] < longest + 2  # No clock has stretched it.
            if not is_narrow:
                usual = made
                was_complete = not run["problems"]
        planning = data_of(shardctl("dashboard", "--out=-"))["planning"]
        assert planning["now"]["shards"] == usual.shards * usual.workers
        for point in planning["curve"]:
            plan = shardctl("plan", "--no-collect", f"--shards={point['shards']}", "--format=json")
            assert_same_plan(point, json.loads(plan))


@pytest.mark.parametrize("executor", ["static shards", "fleet"])
def test_the_page_agrees_with_merge_and_plan_after_a_real_run(project, executor):
    project.write("test_a.py", "def test_ok(): pass\ndef test_bad(): assert 0\n")
    project.write("test_b.py", "import pytest\n@pytest.mark.skip\ndef test_off(): pass\n")
    merged = EXECUTORS[executor](project, [], []).json
    page = data_of(project.shardctl("dashboard", "--out=-").out)
    assert assert_same_verdict(page, merged)["verdict"] == "failed"
    now = page["planning"]["now"]
    plan = project.shardctl("plan", f"--shards={now['shards']}", "--format=json")
    assert_same_plan(now, plan.json)


def test_the_page_holds_the_latest_run_against_the_checkout_as_merge_does(project):
    project.write("test_a.py", "def test_ok(): pass\n")
    project.pytest("--shardctl")
    project.write("test_a.py", "def test_ok(): assert 0\n")
    page = data_of(project.shardctl("dashboard", "--out=-").out)
    merged = project.shardctl("merge", "--format=json", code=3).json
    assert assert_same_verdict(page, merged)["verdict"] == "incomplete"


@pytest.fixture
def log_run(made_up_log):
    """Logs a whole run of one test, in an empty project."""
    with empty_project() as root:

        def log_run(name, outcome="passed", **fields):
            log = made_up_log(root / ".shardctl" / "runs", name, **fields).collect(["a.py::t"])
            log.result("a.py::t", outcome)
            log.finish()

        yield log_run


@pytest.mark.parametrize("named_by", ["CI", "option", "setting"])
def test_the_overview_is_of_the_named_run_and_of_no_other(log_run, tab, named_by):
    words = ["--run-id=77"] if named_by == "option" else []
    if named_by == "CI":
        os.environ.update(GITHUB_ACTIONS="true", GITHUB_RUN_ID="77")
    elif named_by == "setting":
        Path("pyproject.toml").write_text('[tool.shardctl.merge]\nrun-id = "77"\n')

    def last_run(file):
        shardctl("dashboard", f"--out={file}", *words)
        page = tab.open(Path(file).resolve().as_uri())
        return page.locator(".figure", has_text="Last run").inner_text()

    log_run("76")
    assert re.search(r"incomplete.*\n77\n", last_run("without.html"), re.S)
    assert "no readable log of the run" in tab.visit("timeline").inner_text()
    log_run("77", "failed")
    log_run("78")
    assert re.search(r"failed.*\n77\n", last_run("with.html"), re.S)
    merged = json.loads(shardctl("merge", "--format=json", *words))
    assert_same_verdict(data_of(Path("with.html").read_text()), merged)


def test_an_earlier_run_that_lacks_a_suite_stays_incomplete(log_run):
    for name, suites in {"r1": "ab", "r2": "a", "r3": "ab"}.items():
        for suite in suites:
            log_run(name, suite=suite)
        shardctl("merge")
    page = data_of(shardctl("dashboard", "--out=-"))
    verdicts = {run["id"]: run["verdict"] for run in page["runs"]}
    merged = json.loads(shardctl("merge", "--run-id=r2", "--format=json"))
    assert verdicts.pop("r2 a") == merged["verdict"] == "incomplete"
    assert set(verdicts.values()) == {"passed"}


def test_the_reasons_for_an_incomplete_run_come_before_its_failures(log_run):
    log_run("run", "failed", shards=2)
    (run,) = data_of(shardctl("dashboard", "--out=-"))["runs"]
    assert [incident["status"] for incident in run["incidents"]] == ["incomplete", "stands"]


def test_a_test_is_flaky_only_if_it_fails_and_passes_in_the_same_suite(log_run):
    def flaky_after_merge():
        shardctl("merge")
        slow = json.loads(shardctl("slow", "--flaky", "--format=json"))
        return [row["name"] for row in slow["flaky"]]

    log_run("r1", "failed", suite="old", commit="c0ffee")
    log_run("r1", suite="new", commit="c0ffee")
    assert flaky_after_merge() == []
    log_run("r2", suite="old", commit="c0ffee")
    assert flaky_after_merge() == ["a.py::t"]
