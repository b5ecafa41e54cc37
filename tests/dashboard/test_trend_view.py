"""The year's trend on the page, in a real browser."""

import pytest
from playwright.sync_api import expect

from shardctl.durations.backends import open_store
from shardctl.durations.store.contents import StoreContents
from shardctl.durations.trend.records import Trend
from shardctl.durations.updates.changes import AddRun, Edit, Join
from support.measured_runs import add, measured_run

GREW = "a.py::test_grew[</script>]"
LATELY = "a.py::test_lately"


def save(path, runs):
    edit = Edit(StoreContents(), Trend())
    for run in runs:
        edit.apply(AddRun(run))
    add(path, Join(edit.store, edit.trend))


def year():
    """Two runs a week, none in weeks 30 to 33, and a second suite in the first week only."""
    yield measured_run("gpu", {"b.py::t": 9}, suite="<i>gpu")
    for day in (week * 7 + day for week in range(52) if not 30 <= week < 34 for day in (0, 3)):
        seconds = {GREW: 3 if day >= 70 else 1, LATELY: 8 if day >= 353 else 2}
        yield measured_run(str(day), seconds, day=day, flaky=[LATELY] * (day % 28 == 3))


@pytest.fixture
def show_runs(show, tmp_path):
    def show_runs(runs, fragment="#trend"):
        save(tmp_path / "store", runs)
        return show(open_store(tmp_path / "store").read(), fragment)

    return show_runs


def card(page, title):
    return page.locator(f"section[data-key='{title}']")


def test_a_year_has_its_charts_with_their_gap_and_each_slow_down_its_weeks_and_commits(
    tab, show_runs
):
    tab.page.set_viewport_size({"width": 360, "height": 700})
    page = show_runs(year())
    expect(page.locator(".figure strong")).to_have_text(["11.0 s", "11.0 s", "0%"])
    for title in ("Test time", "Wait", "Flaky rate"):
        expect(card(page, title).locator(".point")).to_have_count(48)
        expect(card(page, title).locator("polyline")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    rows = card(page, "Slowed down in the year").locator("tbody tr")
    expect(rows.locator(".commits")).to_have_text(
        ["commit-350..commit-353", "commit-66..commit-70"]
    )
    rows.last.locator("a").press("Enter")
    own = card(page, "Slowed down")
    expect(own).to_contain_text("From 1.0 s to 3.0 s, in the week of Mar 16, 2026. It began in")
    expect(own.locator(".point")).to_have_count(48)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    recent = tab.visit("changes").locator("tbody tr").first
    expect(recent).to_contain_text("began in commit-350..commit-353")
    recent.locator("a").press("Enter")
    expect(own.locator(".point")).to_have_count(48)
    expect(own.locator(".flag")).to_have_count(1)


def test_another_suite_is_chosen_by_keyboard_and_the_address_keeps_it(tab, show_runs):
    page = show_runs(year())
    page.locator("#menu-of").press("ArrowDown")
    expect(page.locator("#menu-of")).to_be_focused()
    page.reload()
    expect(page.locator("#menu-of option:checked")).to_have_text("<i>gpu")
    expect(page.locator("main")).to_contain_text("The trend has one week so far")
    expect(card(page, "By week").locator("tbody tr")).to_contain_text(["Jan 5, 2026"])
    page.evaluate("location.hash = '#trend?of=gone'")
    expect(page.locator("main")).to_contain_text("The trend has no such suite")


@pytest.mark.parametrize(("machine", "is_the_code"), [(0.001, True), (0.002, False)])
def test_a_slow_run_is_put_down_to_the_suite_or_to_its_machine(
    tab, show_runs, machine, is_the_code
):
    def run(day, seconds, reference):
        tests = {f"f{n}.py::t": seconds for n in range(20)}
        return measured_run(str(day), tests, day=day, reference=reference)

    page = show_runs([*(run(day, 0.5, 0.001) for day in range(3)), run(3, 1, machine)], "")
    alert = page.locator(".alert", has_text="from 10.0 s to 20.0 s")
    expect(alert.locator(".commits")).to_have_text(["commit-2..commit-3"] * is_the_code)
    changes = tab.visit("changes").inner_text()
    assert ("The whole suite" in changes) == is_the_code
    assert ("put down to the machine" in changes) != is_the_code


def test_a_served_trend_gains_a_week_in_place_and_survives_damage(project, tab, server):
    def run(day):
        return measured_run(str(day), {GREW: 1}, day=day)

    save(project.store, map(run, (0, 7)))
    page = tab.open(f"{server.url}#trend")
    points = card(page, "Wait").locator(".point")
    expect(points).to_have_count(2)
    sorter = card(page, "By week").get_by_role("button", name="Wait")
    sorter.focus()
    add(project.store, run(14))
    expect(points).to_have_count(3)
    expect(sorter).to_be_focused()
    project.store.with_suffix(".trend").write_text("{")
    expect(page.locator(".alert")).to_contain_text("the trend is left out")
    expect(tab.visit("tests")).to_contain_text("test_grew")
