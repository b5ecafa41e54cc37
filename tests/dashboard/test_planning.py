"""Which tests the page plans for, what it advises, and how it says so."""

import re

import pytest
from playwright.sync_api import expect

from shardctl.cli.timings.sources import read_source
from shardctl.dashboard.payload import history_sections
from shardctl.dashboard.planning_payload import PlanRequest
from shardctl.durations.operators.names import OperatorNames
from shardctl.durations.store.contents import FileSelection, Selection
from support.browser import data_of
from support.stores import store_with, timing_of


def planning(store, shards):
    return history_sections(store, "cpu", PlanRequest(shards=shards), OperatorNames())["planning"]


def savings(store, shards):
    return {each.action: each.saves for each in planning(store, shards)["advice"]}


def test_a_dominant_test_saves_only_until_the_next_limit():
    store = store_with({"a.py::long": [100], "b.py::next": [80], "c.py::short": [1]})
    assert savings(store, 4) == {"Halve the slowest test": pytest.approx(20)}


def test_a_saving_is_shared_among_the_shards():
    store = store_with({f"f{n}.py::t": [1] for n in range(400)} | {"slower": [2, 2, 2, 42, 42]})
    assert savings(store, 4)["Undo 1 slow-down"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize("tests", [1, 5001])
def test_a_fixture_that_every_shard_pays_for_saves_on_each(tests):
    store = store_with({f"f{f}.py::t{n}": [100 / tests] for f in range(4) for n in range(tests)})
    profile = store.profiles["cpu"]
    profile.shared["session:conftest.py::db"] = timing_of([10])
    for timing in profile.tests.values():
        timing.uses = ("session:conftest.py::db",)
    assert savings(store, 4)["Halve the slowest fixture"] == pytest.approx(5)


@pytest.mark.parametrize("tests", [64, 640])
def test_more_shards_shorten_the_wall_and_repeat_the_start_up(tests):
    store = store_with({f"f{n}.py::t": [640 / tests] for n in range(tests)})
    store.profiles["cpu"].startup = timing_of([20])
    result = planning(store, 1)
    curve = {point.shards: (point.makespan, point.machine_seconds) for point in result["curve"]}
    assert (curve[1], curve[8], curve[64]) == ((660, 660), (100, 800), (30, 1920))
    assert 8 <= result["recommendation"].shards <= 12
    assert planning(store, 32)["recommendation"].action == "Stay on 32 shards"


def test_a_large_suite_is_planned_more_closely_where_efficiency_runs_out():
    store = store_with({f"f{n % 64}.py::t{n}": [640 / 20_032] for n in range(20_032)})
    store.profiles["cpu"].startup = timing_of([20])
    result = planning(store, None)
    assert [point.shards for point in result["curve"]] == [1, 4, 8, 16, 64]
    assert result["recommendation"].shards == 8


@pytest.mark.parametrize(
    ("now", "action"),
    [
        (None, "Use 4 shards"),
        (2, "Use more shards: 4, not 2"),
        (4, "Stay on 4 shards"),
        (500, "Use fewer shards: 4, not 500"),
    ],
)
def test_the_recommendation_ends_where_the_planner_says_that_more_gain_nothing(now, action):
    # By their sum they would fit on three shards, but no two of them fit on one.
    store = store_with({f"f{n}.py::t": [seconds] for n, seconds in enumerate([10, 7, 7, 6])})
    result = planning(store, now)
    assert result["recommendation"].action == action
    assert "more than 4 shards gain nothing" in result["curve"][-1].limit


@pytest.mark.corpus
def test_no_real_file_is_recommended_more_shards_than_its_limit(data, tmp_path):
    for folder in sorted((data / "history").iterdir()):
        result = planning(
            read_source(tmp_path / "store", max(folder.iterdir()), None, None)[0], None
        )
        limit = re.search(r"more than (\d+) shards", result["curve"][-1].limit)
        assert result["recommendation"].shards <= int(limit[1]), folder.name


def test_advice_follows_a_split_and_a_skip_and_ignores_a_run_of_a_few_tests(project):
    def planned():
        data = data_of(project.shardctl("dashboard", "--out=-").out)
        return data["planning"], data["names"]

    cases = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_part(n): pass\n"
    project.write("test_a.py", cases + "@pytest.mark.skip\ndef test_off(): pass\n")
    project.seed({"test_a.py::test_split": 100, "test_a.py::test_off": 50})
    project.shardctl("run", "-j", "2")
    before, names = planned()
    plan = project.shardctl("plan", "--shards=2", "--format=json").json
    assert (before["now"]["shards"], before["now"]["makespan"]) == (2, plan["makespan"])
    assert not any(name in str(before["advice"]) for name in ("test_split", "test_off"))
    assert "test_a.py::test_split" not in names
    project.shardctl("run", "--", "-k", "0")
    after, _ = planned()
    plan = project.shardctl("plan", "--shards=2", "--format=json").json
    assert (after["now"]["shards"], after["now"]["makespan"]) == (2, plan["makespan"])


@pytest.mark.parametrize("first_arguments", [[], ["-q"]])
def test_a_selection_that_the_configuration_has_replaced_is_not_planned(first_arguments):
    store = store_with({"a.py::t": [9], "a.py::u": [9], "b.py::t": [2], "b.py::u": [1]})
    whole = FileSelection()
    store.profiles["cpu"].selections = {
        ".": Selection(1, first_arguments, {"a.py": whole, "b.py": whole}),
        ". ignore=a.py": Selection(2, [], {"b.py": whole}),
        ". keyword=u": Selection(3, ["-k", "u"], {"b.py": FileSelection(only=frozenset("u"))}),
    }
    assert planning(store, 1)["now"].makespan == 3


def test_a_phone_shows_long_predictions_whole_and_in_the_units_of_the_page(tab, show):
    tab.page.set_viewport_size({"width": 375, "height": 700})
    samples = {f"f{n}.py::t": [60] for n in range(70)} | {"a.py::t[100 s]": [347]}
    page = show(store_with(samples), "#shards")
    expect(page.locator(".limits")).to_contain_text("one test takes 5 min 47 s")
    expect(page.locator(".limits")).to_contain_text("a.py::t[100 s]")
    assert page.locator(".predictions .scroll").evaluate(
        "box => box.scrollWidth <= box.clientWidth"
    )


def test_every_view_gives_one_recommendation_and_a_phone_shows_the_limit(tab, show):
    tab.page.set_viewport_size({"width": 360, "height": 700})
    samples = {f"f{n}.py::t[{n}]": [10 + n] for n in range(80)} | {"a.py::test_longest": [400]}
    page = show(store_with(samples), shards=40)
    said = page.locator(".recommendation").inner_text()
    assert said.startswith("Use fewer shards: 11, not 40\nThe wait stays at 6 min 40 s")
    main = tab.visit("shards")
    assert page.locator(".recommendation").inner_text() == said
    expect(page.locator("tr", has_text="recommended").locator("td").first).to_contain_text("11")
    expect(page.get_by_text("a.py::test_longest")).to_be_visible()
    walls = page.locator("tbody td:nth-child(2)").all_inner_texts()
    assert walls[:2] == ["1 h 13 min", "36 min 20 s"]
    expect(main).to_contain_text("Efficiency is 100% where")


def test_a_slow_import_is_not_taken_for_a_slow_test(tab, show):
    store = store_with({"a.py::t": [0.4], "b.py::t": [0.1], "c.py::t": [0.1]})
    profile = store.profiles["cpu"]
    profile.files = {"a.py": timing_of([3]), "b.py": timing_of([0]), "c.py": timing_of([0])}
    page = show(store)
    expect(page.locator(".advice li").first).to_contain_text("slowest importa.pytakes 3.0 s")
    expect(tab.visit("shards")).to_contain_text("takes 0.40 s, and its imports and fixtures 3.0 s")


def test_time_that_every_test_repeats_leads_the_advice(show):
    samples = {f"f{n % 5}.py::test_{n}": [0.95 + n / 400] for n in range(40)}
    page = show(store_with(samples | {"g.py::test_quick": [0.001]}))
    first = page.locator(".advice li").first
    expect(first).to_contain_text("40 tests each take 0.95 s or more, which is 95% of all")
    first.locator("a").click()
    expect(page.locator("output")).to_contain_text("40 tests")


def test_a_link_of_the_advice_opens_the_tests_that_it_has_counted(show):
    samples = {f"a.py::test_x[{n}]": [100 + n] for n in range(4)}
    samples |= {f"a.py::test_x_too[{n}]": [n] for n in range(4)} | {"data.py::test_y": [9]}
    page = show(store_with(samples), shards=1)
    page.get_by_text("4 tests take 6 min 46 s").click()
    expect(page.locator("output")).to_contain_text("4 tests · 6 min 46 s")


def test_slow_ranks_the_tests_that_the_page_has_and_no_others(project):
    project.write(
        "test_a.py", "import pytest\ndef test_on(): pass\n@pytest.mark.skip\ndef test_off(): pass"
    )
    project.seed({"test_a.py::test_gone": 100, "test_a.py::test_off": 50})
    project.shardctl("run")
    data = data_of(project.shardctl("dashboard", "--out=-").out)
    slow = project.shardctl("slow", "--format=json").json
    assert data["names"] == ["test_a.py::test_on", "test_a.py::test_off"]
    assert [row["name"] for row in slow["rows"]] == data["names"]
    assert [row["seconds"] for row in slow["rows"]] == data["profiles"][0]["seconds"]
    (file,) = project.shardctl("slow", "--by=file", "--format=json").json["rows"]
    assert file["seconds"] == slow["total_seconds"] == sum(data["profiles"][0]["seconds"])
