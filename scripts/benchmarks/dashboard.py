"""The dashboard of 100,000 tests, and how well slow-downs planted in conda's history are found."""

from __future__ import annotations

import copy
import random
import shutil
import statistics
import time
from pathlib import Path

from shardctl.dashboard.regressions import find_regressions
from shardctl.durations.store.contents import PASSED, StoreContents, Timing
from shardctl.durations.store.dumping import dump_store
from shardctl.durations.store.store_file import load_store

from .harness import SHARDCTL, Bench, Skipped

TESTS = 100_000
SAMPLES = 10
PLANTED = 20
REPEATS = 25
SEARCHES = ("t", "test_", "pkg_7", "cache read", "nothing like it")

_WORDS = "read write cache index merge split parse stream retry token graph batch layer shape"
_FLAGS = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")

# Until the frame that shows the answer has been painted.
_SEARCH = """async (text) => {
  const box = document.getElementById("search"), start = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def run(bench: Bench) -> None:
    store, page = bench.scratch / "large.json", bench.scratch / "large.html"
    store.write_bytes(dump_store(large_store(TESTS)))
    command = [*SHARDCTL, "dashboard", "--store", store, "--out", page]
    seconds = statistics.median(bench.time(command).seconds for _ in range(bench.repeats))
    bench.figure(f"writing {TESTS:,} tests of {SAMPLES} samples", seconds, " s", at_most=10)
    bench.figure("size", page.stat().st_size / 1e6, " MB", at_most=15)
    _browse(bench, page)
    _plant(bench)


def large_store(count: int) -> StoreContents:
    """Long-tailed durations with noise, in files of 50 tests with imports and fixtures."""
    rng, words = random.Random(0), _WORDS.split()
    store = StoreContents()
    serials = [store.add_run(f"run-{n}", 1.7e9 + n * 86400, {}).serial for n in range(SAMPLES)]
    profile = store.profile("cpu")

    def timing(usual: float) -> Timing:
        seconds = [round(usual * rng.lognormvariate(0, 0.1), 6) for _ in serials]
        return Timing(seconds, serials, PASSED * SAMPLES)

    profile.startup = timing(2.0)
    profile.shared = {f"session:conftest.py::{word}": timing(1.5) for word in words}
    for first in range(0, count, 50):
        file = f"tests/pkg_{first // 2500}/test_{rng.choice(words)}_{first // 50}.py"
        profile.files[file] = timing(rng.lognormvariate(-3, 1))
        uses = tuple(rng.sample(sorted(profile.shared), rng.randrange(2)))
        for _ in range(10):
            name = f"{file}::Test{rng.choice(words).title()}::test_{'_'.join(rng.sample(words, 4))}"
            for _ in range(5):
                test = f"{name}[{rng.choice(words)}-{rng.getrandbits(32):x}]"
                profile.tests[test] = timing(rng.lognormvariate(-3, 2))
                profile.tests[test].uses = uses
    return store


def _browse(bench: Bench, file: Path) -> None:
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        raise Skipped("chromium is not on the PATH")
    loads, searches = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        for _ in range(bench.repeats):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(file.as_uri())
            page.wait_for_selector(".advice")
            loads.append(time.perf_counter() - start)
            page.click('nav a[href="#tests"]')
            page.wait_for_selector("#search")
            searches.append(max(page.evaluate(_SEARCH, text) for text in SEARCHES))
            page.close()
        browser.close()
    bench.figure("usable after", statistics.median(loads), " s", at_most=2)
    bench.figure("slowest of five searches", statistics.median(searches), " ms", at_most=200)


def _plant(bench: Bench) -> None:
    path = bench.scratch / "conda.json"
    files = sorted((bench.data / "history" / "conda").iterdir())
    bench.time([*SHARDCTL, "import", "--store", path, *files])
    store = load_store(path)
    tests = store.profiles[store.default_profile].tests
    long = sorted(
        t for t, timing in tests.items() if timing.estimate() > 1 and len(timing.runs) > 3
    )
    rng = random.Random(0)
    for runs in (1, 3):
        found = others = 0
        for _ in range(REPEATS):
            planted = set(rng.sample(long, PLANTED))
            flagged = _flagged(store, planted, runs)
            found += len(flagged & planted)
            others += len(flagged - planted)
        name = f"2x slow-downs found, planted in the last {runs} of {len(files)} runs"
        bench.figure(name, 100 * found / (REPEATS * PLANTED), "%", at_least=90)
        bench.note(f"unplanted tests flagged: {others / REPEATS:.0f} of {len(tests):,}")


def _flagged(store: StoreContents, planted: set[str], runs: int) -> set[str]:
    name = store.default_profile
    changed, profile = copy.copy(store), copy.copy(store.profiles[name])
    changed.profiles, profile.tests = {name: profile}, dict(profile.tests)
    for test in planted:
        timing = profile.tests[test] = copy.deepcopy(profile.tests[test])
        timing.seconds[-runs:] = [seconds * 2 for seconds in timing.seconds[-runs:]]
    return {regression.test for regression in find_regressions(changed, name)}
