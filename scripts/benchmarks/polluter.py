"""Finding the test that makes another fail, among 1,000, against detect-test-pollution."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Sequence
from functools import partial

from ._installs import installed
from .harness import SHARDCTL, WITH_BYTECODE, Bench, WrongResults

FILES, TESTS_IN_FILE = 50, 20
TESTS = [f"test_{f:02}.py::test_{n}" for f in range(FILES) for n in range(TESTS_IN_FILE)]
VICTIM = "test_victim.py::test_it"
PLACES = 5
"""One polluter is drawn from each of so many stretches of the suite."""


def write_suite(bench: Bench, polluters: Sequence[str]) -> None:
    """The victim comes last, and fails once all the polluters have run. Its run is logged."""
    sources: dict[str, str] = {}
    for test in TESTS:
        file, name = test.split("::")
        body = f"state.seen.add({test!r})" if test in polluters else "assert state.seen is not None"
        sources[file] = sources.get(file, "import state\n") + f"def {name}(): {body}\n"
    sources["state.py"] = "seen = set()\n"
    sources["pytest.ini"] = "[pytest]\n"
    check = f"assert len(state.seen) < {len(polluters)}"
    sources["test_victim.py"] = f"import state\ndef test_it(): {check}\n"
    for file, source in sources.items():
        (bench.scratch / file).write_text(source)
    # detect-test-pollution is given the list of tests, as shardctl is given the log.
    (bench.scratch / "tests.txt").write_text("\n".join([*TESTS, VICTIM]))
    (bench.scratch / ".shardctl/durations.json").unlink(missing_ok=True)  # It would reorder them.
    bench.time([*SHARDCTL, "run", "--", "-q"], env=WITH_BYTECODE, ok=(1,))


def by_shardctl(bench: Bench, polluters: Sequence[str], *options: str) -> float:
    timed = bench.time([*SHARDCTL, "bisect", VICTIM, "--format=json", *options], env=WITH_BYTECODE)
    found = json.loads(timed.output[timed.output.index("{\n") :])
    if found["tests"] != list(polluters) or not found["command"]:
        raise WrongResults(f"shardctl named {found['tests']}, not {polluters}")
    return timed.seconds


def by_peer(bench: Bench, polluter: str) -> float:
    folder = installed("detect-test-pollution==1.2.0")
    env = {**WITH_BYTECODE, "PYTHONPATH": str(folder)}
    command = [folder / "bin/detect-test-pollution", "--failing-test", VICTIM]
    timed = bench.time([*command, "--testids-file", "tests.txt"], env=env)
    if not timed.output.rstrip().endswith(polluter):
        raise WrongResults(f"detect-test-pollution did not name {polluter}\n{timed.output[-600:]}")
    return timed.seconds


def one(bench: Bench) -> None:
    draw, stretch = random.Random(1), len(TESTS) // PLACES
    totals: dict[str, float] = {}
    for start in range(0, len(TESTS), stretch):
        polluter = draw.choice(TESTS[start : start + stretch])
        write_suite(bench, [polluter])
        bench.note(f"the polluter is test {TESTS.index(polluter) + 1}")
        medians = bench.side_by_side(
            {
                "shardctl": partial(by_shardctl, bench, [polluter]),
                "shardctl -j 1": partial(by_shardctl, bench, [polluter], "-j1"),
                "detect-test-pollution": partial(by_peer, bench, polluter),
            }
        )
        totals = {name: totals.get(name, 0.0) + seconds for name, seconds in medians.items()}
    for name, seconds in totals.items():
        bench.note(f"{name}, mean of {PLACES} places: {seconds / PLACES:.3g} s")
    ratio = totals["shardctl"] / totals["detect-test-pollution"]
    bench.figure("one polluter, time against detect-test-pollution's", ratio, "x", at_most=1)


def pair(bench: Bench) -> None:
    draw, found = random.Random(2), 0
    for _ in range(bench.repeats):
        places = sorted(draw.sample(range(len(TESTS)), 2))
        polluters = [TESTS[place] for place in places]
        write_suite(bench, polluters)
        seconds = by_shardctl(bench, polluters)
        bench.note(f"tests {places[0] + 1} and {places[1] + 1}: {seconds:.3g} s")
        found += 1
    bench.figure("pairs found", found, at_least=bench.repeats)


SUITES = {"one": one, "pair": pair}


def run(bench: Bench, measure: Callable[[Bench], None]) -> None:
    measure(bench)
