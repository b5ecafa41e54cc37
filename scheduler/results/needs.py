"""Whether a runner can serve a test. The planner, the shards and the verdict all ask here."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...durations.settings.runners import Runner, show_gpus
from .events import Needs


def meets(runner: Runner, needs: Needs, *, among: Collection[Runner]) -> bool:
    """Whether a runner can serve a test with these needs. `among` are all runners of the plan."""
    if not runner.gpus:
        # As in a run on one machine, memory alone is a need only where there is a GPU to have.
        wants_memory = needs.gpu_memory and any(other.gpus for other in among)
        return not (needs.gpus or wants_memory)
    return runner.gpus >= max(needs.gpus, needs.ranks) and runner.holds(needs.gpu_memory)


def able_runners(runners: Collection[Runner], needs: Iterable[Needs]) -> list[Runner]:
    """The runners that can serve every one of some tests that stay together."""
    distinct = set(needs)

    def serves_all(runner: Runner) -> bool:
        return all(meets(runner, test_needs, among=runners) for test_needs in distinct)

    return list(filter(serves_all, runners))


def show_needs(needs: Needs) -> str:
    return show_gpus(max(needs.gpus, needs.ranks, 1), needs.gpu_memory)
