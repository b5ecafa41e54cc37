"""The written page, in a real browser."""

import pytest
from playwright.sync_api import expect

from shardctl.durations.store.contents import StoreContents
from support.operator_files import NSYS_CSV, PADDLE
from support.stores import store_with

SVD = "ops/test_ops.py::TestDecompCPU::test_comprehensive_svd_cpu_float32"
SAMPLES = {
    "web/test_api.py::TestUsers::test_list[small]": [4, 4, 4, 4],
    "web/test_api.py::TestUsers::test_list[large]": [5, 5, 5, 5],
    "web/test_api.py::test_login": [1, 1, 6, 6],
    "web/test_ui.py::test_click": [2, 2, 2, 2],
    SVD: [8, 8, 8, 8],
    SVD.replace("float32", "float64"): [3, 3, 3, 3],
}
HOSTILE = [
    "a.py::test[</script><script>alert(1)</script>]",
    "a.py::test[<!--<script> \"'`${x}{{ y }} & %zz #?+]",
    "a.py::test[\u202egnp.exe \u05e9\u05dc\u05d5\u05dd]",
    "a.py::test[" + "x" * 2500 + "]",
    "__proto__",
]


@pytest.fixture
def varied_store():
    store = store_with(SAMPLES, {"web/test_ui.py::test_click": "ppkp"})
    twin = SVD.replace("cpu", "cuda").replace("CPU", "CUDA")
    store_with({twin: [2], "web/test_api.py::test_login": [6]}, store=store, profile="cuda:H100")
    store.profiles["cpu"].tests[SVD].gpu_memory = 2_000_000_000
    return store


def names(page):
    return page.locator("tbody a.test .name")


def visit_every_view(tab):
    """Each view's text, after checking that it fits the window and fetched nothing."""
    texts = {}
    for view in tab.views():
        texts[view] = tab.visit(view).inner_text()
        assert not any(word in texts[view] for word in ("NaN", "undefined", "Infinity", "[object"))
        assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    assert len(tab.requests) == 1
    return texts


def test_every_view_shows_a_real_run(tab, eventful):
    eventful.shardctl("dashboard", "--out", "report.html")
    page = tab.open((eventful.root / "report.html").as_uri())
    texts = visit_every_view(tab)
    assert "1 crashed, 1 flaky" in texts["overview"]
    assert "database" in texts["where"]
    assert "test_flaky" in texts["changes"]
    tab.visit("timeline")
    expect(page.locator(".lane")).to_have_count(2)
    assert sorted(page.locator(".mark").all_inner_texts()) == ["‼", "↷", "↻"]
    page.click("summary:has-text('test_flaky')")
    expect(page.locator("details[open] pre")).to_contain_text("</script><img src=x")


def test_views_without_data_say_how_to_get_it(tab, show):
    show(StoreContents())
    assert all("shardctl run" in text for text in visit_every_view(tab).values())


def test_a_suite_that_takes_no_time_is_drawn(tab, show):
    show(store_with({"a.py::t[1]": [0, 0], SVD: [0, 0]}))
    assert "2 tests" in visit_every_view(tab)["overview"]


def test_names_stay_text_and_fit_a_narrow_window(tab, show):
    tab.page.set_viewport_size({"width": 360, "height": 700})
    store = store_with({name: [1, 1, 9 - at] for at, name in enumerate(HOSTILE)})
    page = show(store_with({name: [1] for name in HOSTILE}, store=store, profile=HOSTILE[0]))
    assert not any("\u202e" in text for text in visit_every_view(tab).values())
    expect(page.locator("#source")).to_have_text("<b>suite</b>")
    for at, name in enumerate(sorted(HOSTILE)):
        tab.visit("tests").locator("a.test").nth(at).click()
        expect(page.locator(".title h2")).to_have_text(name.replace("\u202e", "\\u202e"))
        expect(page.locator(".chart")).to_have_count(2)


def test_tests_are_searched_and_sorted_by_keyboard_and_the_address_keeps_it(show, varied_store):
    page = show(varied_store)
    page.keyboard.press("/")
    page.keyboard.type("API list")
    expect(names(page)).to_have_text(["test_list[large]", "test_list[small]"])
    page.get_by_role("button", name="p95").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    page.reload()
    expect(names(page)).to_have_text(["test_list[small]", "test_list[large]"])
    expect(page.locator("#search")).to_have_value("API list")


def test_cases_are_summed_or_listed_and_filters_narrow(tab, show, varied_store):
    page = show(varied_store, "#tests")
    expect(page.locator("tbody tr").first).to_contain_text("2.0 GB")
    page.select_option("#menu-only", "slower")
    expect(names(page)).to_have_text(["test_login"])
    tab.visit("tests")
    expect(names(page)).to_have_count(6)
    page.select_option("#menu-fold", "yes")
    expect(page.locator("tbody tr").first).to_contain_text("9.0 s")
    page.get_by_text("test_list[2 cases]").click()
    expect(names(page)).to_have_text(["test_list[large]", "test_list[small]"])


def test_the_treemap_is_to_scale_and_zooms_down_to_a_test(show, varied_store):
    page = show(varied_store, "#where")
    web, ops = (tile.bounding_box() for tile in page.locator(".treemap > .tile").all())
    ratio = web["width"] * web["height"] / (ops["width"] * ops["height"])
    assert ratio == pytest.approx(17 / 11, rel=0.01)
    for step in ("web", "test_api.py", "test_login"):
        page.locator(f".treemap > .tile > a[aria-label^='{step},']").press("Enter")
    expect(page.locator(".title")).to_contain_text("slower since run-3")


def test_changes_profiles_and_operators_show_their_figures(tab, show, varied_store):
    page = show(varied_store)
    expect(tab.visit("changes").locator("tbody tr").first).to_contain_text("commit-3")
    expect(tab.visit("profiles").locator("tbody tr").first).to_contain_text("4.0\u00d7 faster")
    cells = tab.visit("operators").locator(".matrix tbody tr").first.locator("td")
    expect(cells).to_have_text(["svd", "2", "11.0 s", "8.0 s", "3.0 s", ""])
    cells.nth(4).locator("a").click()
    expect(names(page)).to_have_text(["test_comprehensive_svd_cpu_float64"])


def test_the_theme_follows_the_system_until_it_is_switched_and_a_reload_keeps_that(
    show, varied_store
):
    page = show(varied_store)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light
    page.reload()
    page.wait_for_selector("main[data-view]")
    assert page.evaluate(background) == light


def test_a_large_report_is_packed_and_shown_a_page_at_a_time(show):
    page = show(store_with({f"{'long' * 250}.py::t{n}": [n] for n in range(2500)}), "#tests")
    assert page.get_attribute("#data", "type") == "application/gzip"
    expect(names(page)).to_have_count(50)
    page.click("button.more")
    expect(names(page).last).to_have_text("t2350")


@pytest.mark.corpus
def test_a_plain_durations_file_is_enough(tab, project, data):
    sample = data / "samples" / "pytorch-slow-tests.json"
    project.shardctl("dashboard", "--durations", sample, "--out", "report.html")
    tab.open((project.root / "report.html").as_uri())
    texts = visit_every_view(tab)
    assert "41 min 30 s" in texts["overview"]
    assert "Recommended\n7 shards" in texts["shards"]
    assert "nn_functional_conv2d" in texts["operators"]


def test_a_tests_page_shows_its_kernels_and_what_changed(tab, project):
    project.seed({"t.py::test_add_op": 2, "t.py::test_add_grad_op": 3})
    project.shardctl("import", "-", stdin=PADDLE)
    for summary in (NSYS_CSV, NSYS_CSV.replace("9000", "11000").replace("fill", "</script>")):
        project.shardctl("profile", "test_add_op", "--from", "-", stdin=summary)
    project.shardctl("dashboard", "--out", "report.html")
    page = tab.open((project.root / "report.html").as_uri() + "#operators")
    expect(page.locator(".matrix tbody tr")).to_have_text(["add25.0 s3.0 s5.0 s"])
    page.click("a.test")
    kernels = page.locator("section", has_text="CUDA kernels in").locator("tbody tr")
    expect(kernels).to_contain_text(["gemm<a, b>78.6%11.0 µs3", "</script>"])
    changes = page.locator("section", has_text="previous profile").locator("tbody tr")
    expect(changes).to_contain_text(["3.00 µs (gone)", "+3.00 µs (new)", "+2.00 µs"])
