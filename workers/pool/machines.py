"""The workers that ``-j``, ``--gpus`` and ``--workers-per-gpu`` ask for."""

from __future__ import annotations

from ...durations.errors import ShardctlError, Warn, quote
from ...durations.settings.runners import MOST_WORKERS
from ..gpu.devices import any_devices, choose_devices, warnings_about
from ..system import usable_cores
from .job import Machine


def machine_for(
    jobs: str | None,
    gpus: str | None,
    per_gpu: int | None,
    profile: str | None = None,
    *,
    warn: Warn,
) -> Machine:
    """The arguments are the flags' values, and None for a flag that is not given."""
    count = _parse_count(jobs)
    if gpus is None:
        if per_gpu is not None:
            raise ShardctlError("--workers-per-gpu needs --gpus", hint="add --gpus auto")
        if jobs == "auto":
            count = usable_cores()
        return Machine(count or 1, any_devices(), profile=profile)
    devices = choose_devices(gpus)
    for doubt in warnings_about(devices):
        warn(doubt)
    if count and per_gpu and count > per_gpu * len(devices):
        raise ShardctlError(
            f"-j {count} is more than {per_gpu} on each of {len(devices)} GPUs",
            hint="leave out -j or --workers-per-gpu",
        )
    if count is None:
        count = len(devices) * (per_gpu or 1)
    return Machine(count, devices, pin=True, profile=profile)


def _parse_count(jobs: str | None) -> int | None:
    """The number that ``-j`` gives, or None if it leaves the number open."""
    if jobs is None or jobs == "auto":
        return None
    is_number = jobs.isdecimal() and len(jobs) < 10  # `int` raises on thousands of digits.
    if not (is_number and 1 <= int(jobs) <= MOST_WORKERS):
        raise ShardctlError(
            f"-j is {quote(jobs)}", hint=f"give a number from 1 to {MOST_WORKERS}, or auto"
        )
    return int(jobs)
