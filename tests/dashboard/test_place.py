"""The reader's place is kept, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.stores import store_with

TESTS = [f"a.py::t{n}" for n in range(120)]

_PLACE = """() => [
  scrollY, document.activeElement.textContent,
  [...document.querySelectorAll("details[open] pre")].map((output) => output.scrollTop),
]"""
_VISIBLE_RANGE = """() => {
  const box = document.getElementById("lanes"), span = Number(box.dataset.span);
  return [(box.scrollLeft / box.clientWidth) * span, span];
}"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory, made_up_log):
    folder = tmp_path_factory.mktemp("logs")
    lead = made_up_log(folder, "run", time=1.7e9).collect(TESTS)
    for worker in 0, 1:
        log = made_up_log(folder, "run", lead=lead, time=1.7e9, worker=str(worker))
        for at, test in enumerate(TESTS[worker::2]):
            log.result(test, "passed" if at % 5 else "failed", detail="line\n" * 200)
        log.finish()
    lead.clock = log.clock
    lead.finish()
    return [folder]


def focused(page):
    return page.locator(":focus")


def test_back_and_a_reload_restore_the_scroll_the_focus_and_what_was_open(show, logs):
    page = show(logs=logs, fragment="#timeline")
    page.click("#incidentsmore")
    page.locator("summary").nth(15).click()
    page.locator("pre").evaluate("output => output.scrollTop = 700")
    page.get_by_text("This test's history").focus()
    before = page.evaluate(_PLACE)
    assert (before[0] > 0, before[2]) == (True, [700])
    page.keyboard.press("Enter")
    page.wait_for_selector("main[data-view=test]")
    assert page.evaluate("scrollY") == 0
    for move in page.go_back, page.reload:
        move()
        page.wait_for_selector("main[data-view=timeline]")
        assert page.evaluate(_PLACE) == before


def test_show_more_moves_the_focus_to_the_first_new_row_and_does_not_scroll(show):
    page = show(store_with({test: [500 - at] for at, test in enumerate(TESTS)}), "#tests")
    page.focus("#more")
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(focused(page)).to_have_text("t50a.py")
    expect(focused(page)).to_be_in_viewport()
    assert page.evaluate("scrollY") == top


def test_zooming_keeps_the_middle_of_the_timeline_and_the_address_keeps_the_range(show, logs):
    page = show(logs=logs, fragment="#timeline")
    page.click("#zoom-in")
    page.click("#zoom-in")
    page.locator("#lanes").evaluate("box => box.scrollLeft = box.clientWidth / 2")
    top, (start, span) = page.evaluate("scrollY"), page.evaluate(_VISIBLE_RANGE)
    page.keyboard.press("Enter")
    narrower = pytest.approx([start + span / 4, span / 2], abs=0.05)
    assert (page.evaluate("scrollY"), page.evaluate(_VISIBLE_RANGE)) == (top, narrower)
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    page.wait_for_selector("#lanes")
    assert page.evaluate(_VISIBLE_RANGE) == narrower


def test_zooming_into_the_treemap_keeps_the_scroll_and_the_focus_in_it(tab, show):
    tab.page.set_viewport_size({"width": 1280, "height": 500})
    page = show(store_with({f"{d}/f{n}.py::t": [1] for d in "ab" for n in range(9)}), "#where")
    page.evaluate("scrollTo(0, 120)")
    page.locator(".treemap > .tile > a").first.evaluate("tile => tile.focus({preventScroll: true})")
    page.keyboard.press("Enter")
    expect(focused(page)).to_have_text("a")
    assert page.evaluate("scrollY") == 120


def test_the_keyboard_reaches_every_bar_of_a_zoomed_timeline(show, logs):
    page = show(logs=logs, fragment="#timeline?span=4")
    page.focus("#zoom-whole")
    page.keyboard.press("Tab")
    expect(focused(page)).to_have_accessible_name("a.py::t0 failed, 1.0 s")
    for at in range(1, 15):
        # The bars beyond the screen are drawn as it nears them.
        page.wait_for_selector(f".bar[aria-label^='a.py::t{2 * at}\\a ']")
        page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowDown")
    expect(focused(page)).to_be_in_viewport()
    expect(page.locator("#tip")).to_contain_text("a.py::t29")
    page.keyboard.press("Enter")
    expect(page.locator(".title h2")).to_have_text("a.py::t29")
    page.go_back()
    expect(focused(page)).to_have_accessible_name("a.py::t29 passed, 1.0 s")


@pytest.mark.parametrize(
    ("fragment", "said"),
    [("#timeline?run=gone", "This report has no run “gone”"), ("#gone", "has no such view")],
)
def test_a_link_to_what_is_missing_says_so(show, logs, fragment, said):
    page = show(logs=logs, fragment=fragment)
    expect(page.locator("main")).to_contain_text(said)
    expect(page.locator(".figure")).to_have_count(0)
