"""`test_replay`: one test for each distinct call in the operator traces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import msgspec
import pytest

from ...durations.operators.records import PROPERTY
from .calls import Call
from .costs import CallCost, estimate
from .device import chosen_device, total_memory
from .expected import slack
from .measure import measure
from .replay import check_replay
from .running import common_marks, run_check
from .settings import KernelSuiteSettings

_QUICK_SECONDS = 0.05
"""A replay that is estimated to take less is marked `quick`."""


def make_class(settings: KernelSuiteSettings) -> type:
    device = chosen_device(settings)
    by_name = defaultdict(list)
    for call in settings.calls:
        by_name[call.function_name(device)].append(call)
    tests = {name: _make_test(calls, device, settings.measure) for name, calls in by_name.items()}
    # Measuring takes longer. Under the same ids it would look like a slow-down.
    stem = "TestTraceMeasured" if settings.measure else "TestTrace"
    return type(stem + device.upper(), (), tests)


def _make_test(calls: list[Call], device: str, measuring: bool) -> Callable[..., None]:
    cases = [
        pytest.param(call, id=call.label, marks=_marks(call, device, measuring)) for call in calls
    ]

    @pytest.mark.parametrize("call", cases)
    def test(self: object, request: pytest.FixtureRequest, call: Call) -> None:
        # Measure before the check, which skips a call without a reference. Such a call still
        # takes its time in the model.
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
    """Why the call does not fit in memory, if it does not."""
    needs = {device: cost.device_bytes}
    needs["cpu"] = cost.host_bytes  # The reference is computed on the CPU whatever the device.
    for where, need in needs.items():
        total = total_memory(where)
        if total is not None and need > total:
            need_gib = min(need, 1 << 80) / 2**30  # An absurd shape would overflow a float.
            return (
                f"too large for this device: needs about {need_gib:,.1f} GiB "
                f"of {where} memory, and there are {total / 2**30:,.1f}"
            )
    return None
