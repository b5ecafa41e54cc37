"""The pytest plugin that `profiling` loads: each test's call runs under ``torch.profiler``."""

from __future__ import annotations

import contextlib
import importlib
import time
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..gpu import calls as gpu
from .spans import ProfileSpan, summarise


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shardctl-kernels-to", type=Path, help="Where the profile goes.")


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # Not at the top: the project's conftest.py may have to set variables before torch loads.
    torch = importlib.import_module("torch")
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_available() else [kinds.CPU]
    profiler = torch.profiler.profile(activities=activities)
    with _quietly():
        profiler.start()
    start = time.perf_counter_ns()
    try:
        yield
        gpu.synchronize()
    finally:
        wall_ns = time.perf_counter_ns() - start
        with _quietly():
            profiler.stop()
        profile = summarise(_spans(profiler, torch), wall_ns)
        item.config.option.shardctl_kernels_to.write_bytes(msgspec.json.encode(profile))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the profiler's warnings, which a project's filters may turn into errors."""
    with warnings.catch_warnings(action="ignore"):
        yield


def _spans(profiler: Any, torch: Any) -> Iterator[ProfileSpan]:
    """Read the raw events. torch's own table of a slow test's million calls would take minutes."""
    for event in profiler.profiler.kineto_results.events():
        if not event.is_user_annotation():
            on_gpu = event.device_type() == torch.autograd.DeviceType.CUDA
            thread = event.start_thread_id()
            yield ProfileSpan(event.name(), event.start_ns(), event.end_ns(), thread, on_gpu)
