"""What shardctl costs by itself: idle in plain pytest, and for each of 20,000 trivial tests."""

from __future__ import annotations

import statistics

from .harness import PYTEST, SHARDCTL, Bench

TESTS = 20_000


def write_trivial_suite(bench: Bench) -> None:
    """With its bytecode and its timings."""
    (bench.scratch / "pytest.ini").write_text("[pytest]\n")
    for file in range(TESTS // 200):
        tests = "".join(f"def test_{n}(): pass\n" for n in range(200))
        (bench.scratch / f"test_{file}.py").write_text(tests)
    bench.time([*SHARDCTL, "run", "--", "-q"], env={"PYTHONDONTWRITEBYTECODE": ""})


def run(bench: Bench) -> None:
    (bench.scratch / "pytest.ini").write_text("[pytest]\n")
    (bench.scratch / "test_one.py").write_text("def test_it(): pass\n")
    starts = [
        [bench.time([*PYTEST, "-q", *plugin]).seconds for plugin in ([], ["-p", "pytest_shardctl"])]
        for _ in range(10 * bench.repeats)
    ]
    added = statistics.median(loaded - bare for bare, loaded in starts)
    bench.figure("the idle plugin, added to pytest's start", added * 1000, " ms", at_most=20)

    (bench.scratch / "test_one.py").unlink()
    write_trivial_suite(bench)
    medians = bench.side_by_side(
        {
            "pytest": lambda: bench.time([*PYTEST, "-q"]).seconds,
            "one worker": lambda: bench.time([*SHARDCTL, "run", "--", "-q"]).seconds,
            "two workers": lambda: bench.time([*SHARDCTL, "run", "-j2", "--", "-q"]).seconds,
        }
    )
    for name, workers in ("one worker", 1), ("two workers", 2):
        added = (medians[name] * workers - medians["pytest"]) / TESTS
        bench.figure(f"{name}, worker time added to a test", added * 1000, " ms", at_most=1)
