"""What the page shows of a run that went wrong, in a real browser."""

import pytest
from playwright.sync_api import expect

from shardctl.dashboard.outputs import output_limit, shortened
from shardctl.scheduler.results import events
from support.project import Project
from support.stores import store_with

_NOISY = """
    import os, time

    def print_much():
        print("a long line of output " * 6 * 120, flush=True)

    def test_asserts():
        print_much()
        assert {"a": 1} == {"a": 2}

    def test_crashes():
        print_much()
        os.abort()

    def test_hangs():
        print_much()
        time.sleep(600)
"""
_RULE = """
    [[tool.shardctl.rules]]
    tests = ["test_a.py::test_hangs"]
    timeout = "1s"
"""


def incident(page, text):
    return page.locator(".incident", has=page.locator("summary", has_text=text))


def output_of(page, text):
    item = incident(page, text).first
    item.locator("summary").click()
    return item.locator("pre").inner_text()


def test_each_kind_of_failure_shows_its_traceback_first_and_no_escape_codes(tmp_path, show):
    project = Project(tmp_path / "project")
    project.write("pyproject.toml", _RULE)
    project.write("test_a.py", _NOISY)
    project.write("test_broken.py", "import nowhere")
    project.write("test_fatal.py", "import os\nos.abort()")
    arguments = "--color=yes", "--continue-on-collection-errors"
    project.shardctl("run", "--", *arguments, code=1)
    page = show(logs=[project.root], fragment="#timeline")
    expected = {
        "test_asserts": "E       AssertionError: assert {'a': 1} == {'a': 2}",
        "test_crashes": "in test_crashes",
        "test_hangs": "in test_hangs",
        "test_broken.py": "    import nowhere",
        "test_fatal.py": 'test_fatal.py", line 2',
    }
    for name, line in expected.items():
        assert line in output_of(page, name).partition("Captured stdout")[0], name
    assert "u001b" not in page.locator("main").inner_text()
    assert page.locator("main").inner_text().count("a long line of output") >= 3 * 6 * 120


def test_the_last_of_hundreds_of_failures_has_its_output(tmp_path, made_up_log, show):
    tests = [f"a.py::t{n}" for n in range(300)]
    log = made_up_log(tmp_path, "run").collect(tests)
    for test in tests:
        log.result(test, "failed", detail=f"the traceback of {test}")
    log.finish()
    page = show(logs=[tmp_path], fragment="#test?id=a.py::t299")
    assert output_of(page, "t299") == "the traceback of a.py::t299"


def test_where_outputs_must_be_cut_the_traceback_stays_and_the_cut_is_named():
    traceback = "frame\n" * 400 + "E   the cause\n"
    output = f"{traceback}------ Captured stdout call ------\n{'noise ' * 20_000}the last words"
    assert output_limit([len(output)] * 10) >= len(output)
    short = shortened(output, output_limit([len(output)] * 2000))
    assert (short[: len(traceback)], short[-14:]) == (traceback, "the last words")
    assert "characters left out" in short
    assert len(short) < 5000


@pytest.mark.parametrize("resumed", [False, True])
def test_a_first_attempt_keeps_its_output_and_forgiven_failures_look_unlike_real_ones(
    tmp_path, made_up_log, tab, show, resumed
):
    tests = ["a.py::flaky", "a.py::known", "a.py::real"]
    first = made_up_log(tmp_path, "run", time=1.7e9).collect(tests)
    first.result("a.py::flaky", "failed", detail="the first traceback")
    first.write(events.Problem(message="a hook failed", detail="the hook's traceback"))
    first.finish()
    second = made_up_log(tmp_path, "run", time=1.8e9, resumed=resumed).collect(tests)
    second.result("a.py::flaky")
    second.result("a.py::known", "failed", quarantined=True)
    second.result("a.py::real", "failed")
    second.finish()
    page = show(store_with({test: [1, 1] for test in tests}), "#timeline", logs=[tmp_path])
    badges = page.locator(".incident .badge")
    expect(badges).to_have_text(
        ["✕ failed", "⊘ quarantined: failed", "↻ flaky: failed", "↻ cleared: error"]
    )
    real, *forgiven = badges.evaluate_all("all => all.map(b => getComputedStyle(b).color)")
    assert real not in forgiven
    expect(page.locator(".bar.failure")).to_have_count(1)
    expect(incident(page, "a.py::flaky")).to_contain_text("try 1 of 2 · attempt 1")
    assert output_of(page, "a.py::flaky") == "the first traceback"
    assert output_of(page, "a hook failed") == "the hook's traceback"
    flaky = tab.visit("changes").locator("section", has_text="Passed on a retry")
    expect(flaky.locator("tbody tr")).to_contain_text(["1 of 3 runs"])
    expect(flaky).to_contain_text("not merged yet")


def test_a_killed_shard_is_named_with_its_hung_test_and_what_did_not_run(
    tmp_path, made_up_log, show
):
    owners = {"a.py": 1, "b.py": 2}
    for file, shard in owners.items():
        tests = [f"{file}::{name}" for name in ("quick", "hangs", "later")]
        lead = made_up_log(tmp_path, "run", shard=shard, shards=2)
        lead.write(events.Walked(files=owners, share=[file]))
        log = made_up_log(tmp_path, "run", lead=lead, shard=shard, shards=2, worker="7")
        log.write(events.Collected(file=file, tests=tests))
        log.result(tests[0], seconds=1.4)
        log.begin(tests[1])
        if shard == 1:
            log.result(tests[1], seconds=5)
            log.result(tests[2])
            lead.clock = log.clock
            log.finish()
            lead.finish()
        log.close()
        lead.close()
    page = show(logs=[tmp_path])
    page.click(".alert:has-text('shard 2/2 did not finish') a")
    expect(page.locator(".alert")).to_contain_text("Shard 2 did not finish. It was running b.py::h")
    not_run = page.locator("section[data-key='Not run'] tbody tr")
    expect(not_run).to_have_text(["? unfinishedhangsb.py2", "laterb.py2"])
    shards = page.locator("section[data-key='Shards'] tbody tr")
    expect(shards.first).to_contain_text("did not finish2")
    expect(shards.first).to_contain_text("≥ 1.4 s")
    page.click("a.bar[aria-label^='a.py::later']")
    expect(page.locator("section", has_text="In the latest runs")).to_contain_text(
        "shard 1, worker 7"
    )


def test_the_overview_shows_the_worst_suite_and_a_log_that_it_could_not_read(
    project, made_up_log, tab
):
    runs = project.root / ".shardctl" / "runs"
    for suite, outcome in ("first", "failed"), ("second", "passed"):
        log = made_up_log(runs, "run", suite=suite).collect(["a.py::t"])
        log.result("a.py::t", outcome)
        log.finish()
    (runs / "newer.jsonl").write_text('{"format": "shardctl-run", "version": 999}\n')
    project.shardctl("dashboard", "--out=report.html")
    page = tab.open((project.root / "report.html").as_uri())
    expect(page.locator(".figure .badge")).to_contain_text("failed")
    expect(page.locator(".alert")).to_contain_text(["newer shardctl", "merge gives no verdict"])
