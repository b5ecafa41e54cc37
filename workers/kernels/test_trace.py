"""`test_replay`: one test for each distinct call in the operator traces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import msgspec
import pytest

from ...durations.operators.records import PROPERTY
from .calls import Call
from .costs import CallCost, estimate
from .device import chosen, total_memory
from .expected import slack
from .measure import measure
from .replay import check_replay
from .running import common_marks, run_check
from .settings import KernelSuiteSettings

_QUICK_SECONDS = 0.05


def make_class(settings: KernelSuiteSettings) -> type:
    device = chosen(settings)
    by_name = defaultdict(list)
    for call in settings.calls:
        by_name[call.function_name(device)].append(call)
    tests = {name: _test(calls, device, settings.measure) for name, calls in by_name.items()}
    # Measuring takes longer. Under the same ids it would look like a slow-down.
    stem = "TestTraceMeasured" if settings.measure else "TestTrace"
    return type(stem + device.upper(), (), tests)


def _test(calls: list[Call], device: str, measuring: bool) -> Callable[..., None]:
    cases = [
        pytest.param(call, id=call.label, marks=_marks(call, device, measuring)) for call in calls
    ]

    @pytest.mark.parametrize("call", cases)
    def test(self: object, request: pytest.FixtureRequest, call: Call) -> None:
        # First, since a call that has no reference still takes its time in the model.
        if measuring and (row := measure(call, device)):
            request.node.user_properties.append((PROPERTY, msgspec.json.encode(row).decode()))
        allowed = slack(call.function_name(device))
        run_check(request.node, device, lambda: check_replay(call, device, allowed))

    return test


def _marks(call: Call, device: str, measuring: bool) -> list[pytest.MarkDecorator]:
    cost = estimate(call, device)
    marks = common_marks(call.function_name(device), quick=cost.seconds < _QUICK_SECONDS)
    marks.append(pytest.mark.models(dict(call.counts)))
    if reason := _too_large(cost, device):
        return [*marks, pytest.mark.shardctl(seconds=cost.seconds), pytest.mark.skip(reason=reason)]
    needs = {"seconds": cost.seconds, "gpu_memory": cost.device_bytes}
    if measuring and device == "cuda":
        needs["exclusive"] = True  # Another worker's kernels would be timed with this one's.
    return [*marks, pytest.mark.shardctl(**needs)]


def _too_large(cost: CallCost, device: str) -> str | None:
    # The reference is computed on the CPU whatever the device.
    for where, need in {device: cost.device_bytes, "cpu": cost.host_bytes}.items():
        total = total_memory(where)
        if total is not None and need > total:
            return (
                f"too large for this device: needs about {min(need, 1 << 80) / 2**30:,.1f} GiB "
                f"of {where} memory, and there are {total / 2**30:,.1f}"
            )
    return None
