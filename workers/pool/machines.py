"""The workers that ``-j``, ``--gpus`` and ``--workers-per-gpu`` ask for."""

from __future__ import annotations

from ...durations.errors import ShardctlError, Warn, quote
from ...durations.settings.runners import MOST_WORKERS
from ..gpu.devices import any_devices, choose_devices, doubts_about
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
    count = int(jobs) if jobs and jobs.isdecimal() and len(jobs) < 10 else None
    if jobs not in (None, "auto") and not 1 <= (count or 0) <= MOST_WORKERS:
        raise ShardctlError(
            f"-j is {quote(jobs)}", hint=f"give a number from 1 to {MOST_WORKERS}, or auto"
        )
    if gpus is None:
        if per_gpu is not None:
            raise ShardctlError("--workers-per-gpu needs --gpus", hint="add --gpus auto")
        return Machine(count or (usable_cores() if jobs else 1), any_devices(), profile=profile)
    devices = choose_devices(gpus)
    for doubt in doubts_about(devices):
        warn(doubt)
    if count and per_gpu and count > per_gpu * len(devices):
        raise ShardctlError(
            f"-j {count} is more than {per_gpu} on each of {len(devices)} GPUs",
            hint="leave out -j or --workers-per-gpu",
        )
    return Machine(count or len(devices) * (per_gpu or 1), devices, pin=True, profile=profile)
