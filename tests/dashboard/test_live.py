"""Following runs with ``--serve``, in a real browser."""

import functools
import os

import pytest
from playwright.sync_api import expect

from shardctl.dashboard.checkout_stamp import CheckoutStamp
from shardctl.dashboard.liveness import Liveness
from shardctl.scheduler.results.runs import read_runs

_WAITS = """
    import os, time

    def test_waits():
        while not os.path.exists("go"):
            time.sleep(0.05)
"""
_STATE = """() => {
  const output = document.querySelector("details[open] pre");
  const lanes = document.getElementById("lanes");
  const bar = lanes.querySelector("[aria-label^='a.py::t10\\\\a ']").getBoundingClientRect();
  return {
    output: output.textContent.slice(0, 20), scroll: output.scrollTop,
    selected: String(getSelection()), focused: document.activeElement === output,
    bar: [Math.round(bar.left), Math.round(bar.width)], address: location.hash,
  };
}"""


@pytest.fixture
def new_log(project, made_up_log):
    return functools.partial(made_up_log, project.root / ".shardctl" / "runs")


def verdict(page):
    return page.locator(".figure .badge")


def test_the_page_follows_a_run_to_its_end_and_sees_when_the_next_is_killed(server, tab, project):
    project.write("test_a.py", _WAITS)
    page = tab.open(f"{server.url}#timeline")
    expect(page.locator("main")).to_contain_text("There is no run log")
    with project.start("shardctl", "run") as run:
        try:
            expect(page.locator(".bar.running")).to_have_count(1)
        finally:
            go = project.write("go", "")
            run.communicate()
    expect(verdict(page)).to_contain_text("passed")
    go.unlink()
    with project.start("shardctl", "run") as run:
        try:
            page.get_by_text("There is a newer run").click()
            expect(page.locator(".bar.running")).to_have_count(1)
        finally:
            run.kill()
    expect(verdict(page)).to_contain_text("incomplete")
    expect(page.locator(".alert")).to_contain_text("It was running test_a.py::test_waits")
    expect(tab.visit("tests")).to_contain_text("test_waits")
    assert all(url.startswith(server.url) for url in tab.requests)


def test_new_results_and_new_runs_leave_the_reader_undisturbed(server, tab, new_log):
    tests = [f"a.py::t{n}" for n in range(60)]
    log = new_log("first").collect(tests)
    log.result(tests[0], "failed", detail="".join(f"line {n}\n" for n in range(300)))
    for test in tests[1:20]:
        log.result(test)
    page = tab.open(f"{server.url}#timeline")
    page.click("#zoom-in")
    page.click("#zoom-in")
    page.click("summary")
    page.click("pre")
    page.locator("pre").evaluate(
        """output => {
          output.scrollTop = 900;
          getSelection().setBaseAndExtent(output.firstChild, 500, output.firstChild, 520);
        }"""
    )
    before = page.evaluate(_STATE)
    # Its failure is forgiven, so that more than a page of real ones is listed above it.
    log.result(tests[0], retry=1)
    for test in tests[20:40]:
        log.result(test, "failed", detail="another")
    for number in range(9):
        other = new_log(f"later-{number}", suite="other").collect(tests[:1])
        other.result(tests[0])
        other.finish()
    expect(page.get_by_text("There is a newer run")).to_be_visible()
    expect(page.locator("#menu-run")).to_contain_text("later-8")
    expect(page.locator("details[open] .badge")).to_contain_text("flaky")
    assert page.evaluate(_STATE) == before
    expect(verdict(page)).to_contain_text("running")

    page.locator("summary").first.hover()
    page.mouse.down()
    log.result(tests[40])
    expect(page.locator(".figure").first).to_contain_text("21 passed")
    page.mouse.up()
    expect(page.locator("details[open]")).to_have_count(2)
    log.finish()


@pytest.mark.parametrize("use", ["focus", "hover"])
def test_new_failures_do_not_move_what_the_reader_is_using(server, tab, new_log, use):
    tests = [f"a.py::t{n}" for n in range(9)]
    log = new_log("run").collect(tests)
    log.result(tests[0])
    page = tab.open(f"{server.url}#timeline")
    button = page.locator("#zoom-in")
    getattr(button, use)()
    before = button.bounding_box()["y"]
    for test in tests[1:]:
        log.result(test, "failed")
    expect(page.locator(".incident")).to_have_count(8)
    assert button.bounding_box()["y"] == pytest.approx(before, abs=1)
    log.finish()


def test_a_run_in_progress_names_its_longest_test_and_shows_a_failed_suite(server, tab, new_log):
    hung = new_log("run", suite="a").collect(["a.py::test_hangs"])
    hung.begin("a.py::test_hangs")
    failed = new_log("run", suite="b").collect(["a.py::t"])
    failed.result("a.py::t", "failed")
    failed.finish()
    page = tab.open(server.url)
    expect(verdict(page)).to_contain_text("failed")
    expect(page.locator(".alert")).to_contain_text("run a has been in a.py::test_hangs for")
    page.click(".alert a")
    expect(verdict(page)).to_contain_text("running")
    expect(page.locator(".alert")).to_contain_text("a.py::test_hangs")
    hung.close()


def test_a_served_verdict_does_not_outlast_an_edit(server, tab, project):
    project.write("test_a.py", "def test_ok(): pass\n")
    project.commit()
    project.pytest("--shardctl")
    page = tab.open(server.url)
    expect(verdict(page)).to_contain_text("passed")
    project.write("test_a.py", "def test_ok(): assert 0\n")
    expect(verdict(page)).to_contain_text("incomplete")
    expect(page.locator(".alert")).to_contain_text("has been edited since the run")


@pytest.mark.parametrize(("look_seconds", "pause"), [(0, 3), (2, 20)])
def test_the_checkout_is_looked_at_only_after_a_pause_or_for_a_new_verdict(look_seconds, pause):
    now = looks = 0

    def look():
        nonlocal now, looks
        now, looks = now + look_seconds, looks + 1
        return f"look {looks}"

    stamp = CheckoutStamp(look, clock=lambda: now)
    assert stamp.read("logs") == "look 1"
    now += pause - 1
    assert stamp.read("logs") == "look 1"
    now += 1
    assert stamp.read("logs") == "look 2"
    assert stamp.read("newer logs") == "look 3"


def test_a_run_on_another_machine_is_alive_only_once_its_log_has_grown(project, new_log):
    log = new_log("run", host="elsewhere").collect(["a.py::t"])
    liveness = Liveness()

    def is_alive():
        (run,) = read_runs(project.logs())
        return liveness.of_run(run)[log.started.attempt].is_alive

    assert not is_alive()
    log.begin("a.py::t")
    log.close()
    assert is_alive()
    assert is_alive()


def test_a_hung_test_grows_while_its_writer_lives(project, new_log):
    log = new_log("run").collect(["a.py::t"])
    log.begin("a.py::t")
    written = log.path.stat().st_mtime - 7200
    os.utime(log.path, (written, written))
    (run,) = read_runs(project.logs())
    (liveness,) = Liveness().of_run(run).values()
    assert (liveness.is_alive, liveness.quiet_seconds >= 7200) == (True, True)
    log.close()
    (liveness,) = Liveness().of_run(run).values()
    assert not liveness.is_alive
