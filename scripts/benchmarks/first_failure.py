"""How soon a seeded fault turns a run red: --failures-first, pytest's order, and pytest-ranking.

Every tool has the history of one green run, and then runs with -x. The time to the first failure is
the sum of the started tests' times in plain pytest, so that a busy machine does not change it.
Each project takes 10 to 25 minutes.
"""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ._faults import random_faults
from ._installs import installed
from ._projects import PROJECTS, MakeProject, Project
from .harness import ANY_STATUS, PYTEST, SHARDCTL, Bench, WrongResults

SUITES = PROJECTS

_FAULTS = 40
"""Of those that the suite catches."""
_EARLY = 0.1
_SEED = 1
_RANKING = [*PYTEST, "-p", "pytest_ranking.plugin", "--rank"]
_TOOLS = {
    "pytest": (PYTEST, None),
    "pytest-ranking": (_RANKING, ".pytest_cache"),
    "pytest-ranking, with changes": ([*_RANKING, "--rank-weight=1-1-1"], ".pytest_cache"),
    "shardctl": ([*SHARDCTL, "run", "--failures-first", "--"], ".shardctl"),
}
"""Each one's command, and the folder of its history."""

_WITNESS = """
import json, resource
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # A fault may loop and allocate.
stream = open(".witness", "w", buffering=1)

def pytest_runtest_logreport(report):
    print(json.dumps([report.nodeid, report.duration, report.failed]), file=stream)
"""


@dataclass(frozen=True)
class _Seen:
    seconds: dict[str, float]
    """Of the tests that have started."""
    has_failed: bool


def run(bench: Bench, make_project: MakeProject) -> None:
    project = make_project(bench, bench.scratch / "project")
    (bench.scratch / "witness.py").write_text(_WITNESS)
    green = {tool: _run(bench, project, tool) for tool in _TOOLS}
    if red := [tool for tool, seen in green.items() if seen.has_failed]:
        raise WrongResults(f"{red[0]} fails without a fault")
    usual = green["pytest"].seconds
    shares: dict[str, list[float]] = defaultdict(list)
    seeded = 0
    for fault in random_faults(project.sources, _SEED):
        seeded += 1
        with fault.seeded():
            seen = {"pytest": _run(bench, project, "pytest")}
            if not seen["pytest"].has_failed:  # Also a fault that breaks an import: no order helps.
                continue
            seen |= {tool: _run(bench, project, tool) for tool in _TOOLS if tool not in seen}
        for tool, each in seen.items():
            spent = sum(usual.get(test, 0.0) for test in each.seconds)
            shares[tool].append(spent / sum(usual.values()) if each.has_failed else 1.0)
        figures = ", ".join(f"{each[-1]:.1%}" for each in shares.values())
        bench.note(f"{fault.path.name}:{fault.node.lineno} {fault.function}: {figures}")
        if len(shares["pytest"]) == _FAULTS:
            break
    _report(bench, shares, seeded, usual)


def _report(
    bench: Bench, shares: dict[str, list[float]], seeded: int, usual: dict[str, float]
) -> None:
    caught = len(shares["pytest"])
    bench.note(f"{len(usual)} tests of {sum(usual.values()):.1f} s caught {caught} of {seeded}")
    early = {tool: sum(s <= _EARLY for s in each) / caught for tool, each in shares.items()}
    for tool, each in shares.items():
        bench.note(f"{tool}: {early[tool]:.1%} early; median at {statistics.median(each):.2%}")
    bench.figure("red within 10% of the test time", 100 * early["shardctl"], "%", at_least=75)


def _run(bench: Bench, project: Project, tool: str) -> _Seen:
    checkout = project.checkout
    witness = Path(checkout.folder, ".witness")
    witness.write_text("")
    options = "-x", "-p", "witness", "-p", "pytest_timeout", "--timeout=30"
    imports = [bench.scratch, installed("pytest-ranking==0.3.4")]
    command, history = _TOOLS[tool]
    if history != ".pytest_cache":
        options += "-o", "cache_dir=.other_cache"
    checkout.time(*command, *checkout.arguments, *options, imports=imports, ok=ANY_STATUS)
    if history is not None:
        checkout.forget_later_runs(history)
    seconds: dict[str, float] = defaultdict(float)
    has_failed = False
    for test, duration, failed in map(json.loads, witness.read_text().splitlines()):
        seconds[test] += duration
        has_failed |= failed
    return _Seen(seconds, has_failed)
