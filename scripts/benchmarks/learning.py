"""What --failures-first adds to a green run: when it learns from nothing, and when it only orders.

Each project takes about 5 minutes.
"""

from __future__ import annotations

import ast
import json
import shutil

from ._faults import random_faults
from ._projects import PROJECTS, MakeProject, Project
from .harness import SHARDCTL, Bench

SUITES = PROJECTS

_RUNS_TO_LEARN = 3
_EDITS = 5


def run(bench: Bench, make_project: MakeProject) -> None:
    project = make_project(bench, bench.scratch / "project")
    checkout = project.checkout
    reach = checkout.folder / ".shardctl" / "reach.json"
    learned = bench.scratch / "reach.json"

    def seconds(*options: str) -> float:
        return checkout.time(*SHARDCTL, "run", *options, "--", *checkout.arguments).seconds

    def learning() -> float:
        reach.unlink(missing_ok=True)
        return seconds("--failures-first")

    def ordering() -> float:
        shutil.copy(learned, reach)
        return seconds("--failures-first")

    for number in range(1, _RUNS_TO_LEARN + 1):
        seconds("--failures-first")
        bench.note(
            f"traced after run {number}: {len(json.loads(reach.read_text())['tests'])} tests"
        )
    shutil.copy(reach, learned)
    _edit_harmlessly(project)
    times = bench.side_by_side({"usual": seconds, "learns": learning, "orders": ordering})
    bench.figure("learning adds", 100 * (times["learns"] / times["usual"] - 1), "%", at_most=15)
    bench.figure("ordering adds", 100 * (times["orders"] / times["usual"] - 1), "%", at_most=3)


def _edit_harmlessly(project: Project) -> None:
    """Put brackets around an expression in each of a few functions, each in another file."""
    edited = set()
    for fault in random_faults(project.sources, seed=2):
        if fault.path not in edited:
            edited.add(fault.path)
            fault.edit(ast.unparse(fault.node))
        if len(edited) == _EDITS:
            return
