"""Checking that a machine has the GPUs of the runner whose shard it is to run."""

from __future__ import annotations

from collections.abc import Sequence

from ...durations.errors import ShardctlError
from ...durations.settings.runners import Runner, show_gpus
from ...scheduler.engine.gpu_sharing import Device, GpuSharing
from ...scheduler.results.events import Needs


def check_runner(runner: Runner, devices: Sequence[Device]) -> None:
    """Raise an error if this machine has fewer or smaller GPUs than the runner promises.

    There the shard's tests could skip themselves, and the verdict would accept the skips.
    """
    promised = Needs(gpus=runner.gpus, gpu_memory=runner.gpu_memory)
    sharing = GpuSharing(devices, {device.entry: device for device in devices})
    if not runner.gpus or sharing.able(promised):
        return
    gpus = show_gpus(runner.gpus, runner.gpu_memory)
    raise ShardctlError(
        f"this shard is for the runner {runner.name}: it {sharing.why_unable(promised)}",
        hint=f"run it on a machine that has {gpus} and shardctl's gpu extra, "
        f"or correct [tool.shardctl.runners.{runner.name}] and plan again",
    )
