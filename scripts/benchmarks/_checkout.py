"""A real suite in a scratch folder, and shardctl's executors held to plain pytest's results."""

from __future__ import annotations

import os
import shutil
import statistics
import uuid
import xml.etree.ElementTree as ElementTree
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ._fleet import fleet_of
from ._floor import floor_of
from .harness import PYTEST, SHARDCTL, Bench, Timed

SHARDS = 8
WORKERS = 2

Outcomes = Counter[tuple[str, str, str]]
"""How often each test had each outcome, so that one that ran twice shows."""


def in_pairs(measure: Callable, items: Iterable) -> list:
    """One a core."""
    with ThreadPoolExecutor(2) as cores:
        return list(cores.map(measure, items))


@dataclass(frozen=True)
class Checkout:
    bench: Bench
    folder: Path
    selection: Sequence[str]
    imports: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def arguments(self) -> list[str]:
        return [*self.selection, "-q", "-p", "no:cacheprovider"]

    def environment(self, *imports: Path) -> dict[str, str]:
        path = os.pathsep.join(map(str, [*self.imports, *imports]))
        return {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": path, **self.env}

    def time(self, *command: object, imports: Sequence[Path] = ()) -> Timed:
        return self.bench.time(command, cwd=self.folder, env=self.environment(*imports))

    def cache_bytecode(self) -> None:
        env = {**self.environment(), "PYTHONDONTWRITEBYTECODE": ""}
        self.bench.time([*PYTEST, *self.arguments, "--collect-only"], cwd=self.folder, env=env)

    def outcomes(self, junit: str) -> Outcomes:
        def outcome(case: ElementTree.Element) -> str:
            return " ".join(n.tag + " xfail" * (n.get("type") == "pytest.xfail") for n in case)

        cases = ElementTree.parse(self.folder / junit).iter("testcase")
        return Counter((case.get("classname"), case.get("name"), outcome(case)) for case in cases)


@dataclass
class Executors:
    """Each method runs the whole suite and gives its wall time, or raises if a result differs."""

    checkout: Checkout
    plain: Outcomes
    _ratios: dict[str, list[float]] = field(default_factory=dict, init=False)

    def with_own_store(self) -> Executors:
        """The same suite and timings, in a store that can learn without teaching this one."""
        folder = self.checkout.folder
        store = shutil.copy(folder / ".shardctl" / "durations.json", folder / "learning.json")
        env = {**self.checkout.env, "SHARDCTL_STORE": str(store)}
        return Executors(replace(self.checkout, env=env), self.plain)

    def report_bounds(self, title: str) -> None:
        """For each executor used so far, the median of a run's wall time over its lower bound."""
        for name, ratios in self._ratios.items():
            figure = f"{title}, {name}, wall time over the lower bound"
            self.checkout.bench.figure(figure, statistics.median(ratios), at_most=1.05)

    def static(self, *, record: bool = False) -> float:
        """The slowest shard. Unless asked it learns nothing, as the peers do not."""
        run = uuid.uuid4().hex
        seconds = in_pairs(
            lambda index: self._run(run, f"--shard={index}/{SHARDS}"), range(1, SHARDS + 1)
        )
        name = f"{SHARDS} shards, recorded" if record else f"{SHARDS} shards"
        return self._checked(name, run, max(seconds), SHARDS, record=record)

    def pool(self) -> float:
        run = uuid.uuid4().hex
        return self._checked("pool", run, self._run(run, f"-j{WORKERS}"), WORKERS)

    def redis(self) -> float:
        run, checkout = uuid.uuid4().hex, self.checkout
        with fleet_of(replace(checkout.bench, scratch=checkout.folder)) as fleet:
            fleet.worker(f"-j{WORKERS}", **checkout.environment())
            seconds = self._run(run, f"--redis={fleet.url}")
        return self._checked("Redis", run, seconds, WORKERS)

    def _run(self, run: str, option: str) -> float:
        command = [*SHARDCTL, "run", f"--run-id={run}", option, "--", *self.checkout.arguments]
        return self.checkout.time(*command).seconds

    def _checked(
        self, name: str, run: str, seconds: float, workers: int, *, record: bool = False
    ) -> float:
        merge = [*SHARDCTL, "merge", f"--run-id={run}", "--junit=ours.xml"]
        self.checkout.time(*merge, *([] if record else ["--no-update"]))
        ours = self.checkout.outcomes("ours.xml")
        if ours != self.plain:
            raise RuntimeError(
                f"{name}: the results differ from plain pytest's\n"
                f"only pytest: {list(self.plain - ours)[:5]}\n"
                f"only shardctl: {list(ours - self.plain)[:5]}"
            )
        floor = floor_of(self.checkout.folder / ".shardctl" / "runs" / run, workers)
        self._ratios.setdefault(name, []).append(seconds / floor)
        return seconds
