"""A year's trend, and telling a slow machine from a slow suite."""

import json
import sys

import pytest

from shardctl.cli.timings.slow import command
from shardctl.cli.verdicts.markdown import markdown
from shardctl.cli.verdicts.slowdowns import slowed_down
from shardctl.dashboard.trend import trend_section
from shardctl.durations.backends import open_store
from shardctl.durations.store.contents import StoreContents
from shardctl.durations.trend import updating
from shardctl.durations.trend.records import WEEK, Trend
from shardctl.durations.trend.weekly import unpack
from shardctl.durations.updates.changes import AddRun, Edit, Join, Rename
from shardctl.scheduler.results.runs import read_runs
from shardctl.scheduler.results.verdict import judge
from shardctl.workers.runs.machine_speed import reference_seconds
from support.in_process import command_runner
from support.measured_runs import DAY, MONDAY, add, measured_run


def history(runs):
    edit = Edit(StoreContents(), Trend())
    for run in runs:
        edit.apply(AddRun(run))
    return edit


def daily(days, slow_from=None):
    for day in days:
        grown = 3 if slow_from is not None and day >= slow_from else 1
        flaky = ["a.py::steady"] * (day % 7 == 0)
        yield measured_run(str(day), {"a.py::grew": grown, "a.py::steady": 2}, day=day, flaky=flaky)


def section(edit):
    return trend_section(edit.store, edit.trend, "cpu")


@pytest.fixture
def slow(tmp_path):
    def slow(edit, *args, code=0):
        path = tmp_path / "store.json"
        add(path, Join(edit.store, edit.trend))
        result = command_runner().invoke(
            command, ["--store", str(path), *args], catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return slow


def test_each_week_has_the_suites_time_its_wait_and_its_flaky_rate():
    part = measured_run("part", {"a.py::steady": 2}, day=3, selection="-k steady")
    whole, partial = section(history([*daily(range(14), slow_from=7), part]))["series"]
    weeks = [(w.monday, w.runs, w.seconds, w.wait, w.flaky_rate, w.commit) for w in whole.weeks]
    assert weeks == [
        (MONDAY, 7, 3, 3, 1 / 7, "commit-6"),
        (MONDAY + WEEK, 7, 5, 5, 1 / 7, "commit-13"),
    ]
    assert (partial.selection, len(partial.weeks)) == ("-k steady", 1)


def test_the_trend_keeps_a_year_and_a_wrong_clock_costs_it_only_one_day_and_week():
    edit = history(daily([*range(400), 20_000, 400]))
    assert len(edit.trend.runs) == 366
    assert len(unpack(edit.trend.weeks["cpu"]).mondays) == 53
    assert [run.id for run in edit.trend.runs[-3:]] == ["399", "400", "20000"]


def test_a_busy_day_gives_up_its_small_runs_first(monkeypatch):
    monkeypatch.setattr(updating, "MAX_SUMMARIES", 3)
    small = [measured_run(f"small-{n}", {"a.py::grew": 1}, day=1 + n / 10) for n in range(1, 5)]
    assert [run.id for run in history([*daily([0, 1]), *small, *daily([2])]).trend.runs] == [*"012"]


def test_a_slow_down_keeps_its_commits_after_the_store_has_forgotten_it_and_a_rename(slow):
    edit = history(daily(range(60), slow_from=24))
    edit.apply(Rename("a.py", "b.py"))
    found = json.loads(slow(edit, "--regressions", "--format", "json").stdout)
    (row,) = found["earlier"]
    assert (found["regressions"], row["name"], row["ratio"]) == ([], "b.py::grew", 3)
    assert (row["last_fast_commit"], row["first_slow_commit"]) == ("commit-23", "commit-24")
    assert "commit-23..commit-24" in slow(edit, "--regressions").stdout
    assert "none" in slow(edit, "--fail-on-regression").stdout


def test_without_a_noted_rise_the_commits_are_those_around_two_weeks():
    edit = history(daily(range(60), slow_from=24))
    edit.trend.rises = []
    (found,) = section(edit)["slowdowns"]
    assert (found.last_fast_commit, found.first_slow_commit) == ("commit-14", "commit-27")
    assert [seconds for _, seconds in found.weeks] == [1] * 3 + [3] * 6


def test_a_recent_slow_down_has_its_commits_too(slow):
    result = slow(history(daily(range(5), slow_from=4)), "--regressions", "--format", "json")
    (row,) = json.loads(result.stdout)["regressions"]
    assert (row["commits"], row["kind"]) == ("commit-3..commit-4", "test")


def test_joined_stores_have_the_weeks_of_both():
    edit, other = history(daily(range(14))), history(daily(range(14, 35), slow_from=14))
    edit.apply(Join(other.store, other.trend))
    (found,) = section(edit)["slowdowns"]
    assert [seconds for _, seconds in found.weeks] == [1, 1, 3, 3, 3]


def test_a_damaged_trend_is_left_alone_and_costs_the_store_no_sample(tmp_path):
    path, warnings = tmp_path / "store.json", []
    first, second = daily([0, 7])
    add(path, first)
    damaged = json.loads(path.with_suffix(".trend").read_text())
    damaged["weeks"]["cpu"] |= {"mondays": [MONDAY], "tests": "AAAA"}
    path.with_suffix(".trend").write_text(json.dumps(damaged))
    with open_store(path).editing(warnings.append) as edit:
        edit.apply(AddRun(second))
    assert len(open_store(path).read().runs) == 2
    assert ["damaged" in warning for warning in warnings] == [True]
    assert json.loads(path.with_suffix(".trend").read_text()) == damaged


def suite(*runs, seconds=0.05, **fields):
    """Each run is how many times longer its tests took, and its machine."""
    return history(
        measured_run(
            str(day),
            {f"f{n}.py::t": seconds * tests for n in range(20)},
            day=day,
            reference=machine / 1000,
            **fields,
        )
        for day, (tests, machine) in enumerate(runs)
    )


STEADY = [(1, 1), (1.1, 0.95), (0.95, 1.1)]


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        pytest.param(suite(*STEADY, (2, 1.1)), 1, id="slower code"),
        pytest.param(suite(*STEADY, (4, 2)), 1, id="slower code on a slow machine"),
        pytest.param(suite((1, 1), (1, 4), (1, 1), (1, 4), (3, 1)), 1, id="a noisy measure"),
        pytest.param(suite(*STEADY, (2, 1.7)), 0, id="a slow machine"),
        pytest.param(suite(*STEADY, (1, 0.4)), 0, id="tests that sleep, on a fast machine"),
        pytest.param(suite(*STEADY, (2, 1), (1, 1)), 0, id="a slow run that has passed"),
        pytest.param(suite((1, 0), (1, 0), (2, 1)), 0, id="earlier runs without the measure"),
        pytest.param(suite(*STEADY, (2, 0)), 0, id="the last run without the measure"),
        pytest.param(suite(*STEADY, (2, 1), seconds=0.001), 0, id="too little to matter"),
        pytest.param(suite(*STEADY, (2, 1), profile="cuda:T4"), 0, id="once on a GPU"),
        pytest.param(suite(*STEADY, (2, 1), (2, 1), profile="cuda:T4"), 1, id="twice on a GPU"),
    ],
)
def test_the_gate_tells_a_slower_suite_from_a_slower_machine(slow, edit, code):
    result = slow(edit, "--fail-on-regression", "--within", "1", code=code)
    assert ("the whole suite" in result.stdout) == bool(code)


@pytest.mark.parametrize(("reference", "is_named"), [(0.001, True), (0.002, False)])
def test_the_summary_of_a_merge_names_a_slower_suite(tmp_path, made_up_log, reference, is_named):
    tests = [f"a.py::t{n}" for n in range(20)]
    for day in range(3):
        add(tmp_path / "store", measured_run(str(day), dict.fromkeys(tests, 0.5), day=day))
    log = made_up_log(tmp_path, "run", time=MONDAY + 3 * DAY, commit="slow").collect(tests)
    for test in tests:
        log.result(test)
    log.finish(reference_seconds=reference)
    verdicts = [judge(*read_runs([log.path]))]
    summary = markdown(verdicts, slowed_down(tmp_path / "store", verdicts))
    line = "- **the whole suite**: 10.0 s \u2192 20.0 s, began in `commit-2..slow`"
    assert (line in summary) == is_named


def test_a_test_that_is_gone_is_no_slow_down_of_the_year():
    edit = history(daily(range(28), slow_from=14))
    edit.store.profiles["cpu"].tests["a.py::grew"].missed = 1
    assert section(edit)["slowdowns"] == []


def test_more_workers_on_a_machine_are_no_slow_down_of_the_code(slow):
    edit = suite(*STEADY)
    crowded = measured_run("8", {f"f{n}.py::t": 0.1 for n in range(20)}, day=8, workers=8)
    edit.apply(AddRun(crowded))
    assert "no earlier run had 8 workers" in slow(edit, "--fail-on-regression").stderr


@pytest.mark.parametrize(("reference", "code"), [(0.001, 1), (0.002, 0)])
def test_a_suite_of_few_tests_goes_by_the_measure_alone(slow, reference, code):
    slowed = measured_run("9", {"a.py::grew": 2, "a.py::steady": 4}, day=9, reference=reference)
    slow(history([*daily(range(3)), slowed]), "--fail-on-regression", code=code)


def test_a_real_run_has_a_summary_and_a_measure_of_its_machine(project):
    project.write("test_a.py", "def test_it(): pass")
    project.shardctl("run")
    store, trend = open_store(project.store).read_with_trend()
    assert store.runs[0].machine.usual > 0
    assert (trend.runs[0].tests, trend.runs[0].complete) == (1, True)


def test_the_measures_work_is_not_done_where_a_projects_hook_could_slow_it():
    seen, former = [], sys.getprofile()
    sys.setprofile(lambda frame, event, argument: seen.append(frame.f_code.co_name))
    try:
        measured = reference_seconds(run_seconds=0)
    finally:
        sys.setprofile(former)
    assert measured > 0
    assert "_work" not in seen
