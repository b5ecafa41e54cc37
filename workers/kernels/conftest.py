"""The suite's options, and how its files become tests. pytest.ini loads this as a plugin."""

from __future__ import annotations

import argparse
import gc
import importlib
import importlib.util
import math
import os
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import pytest

from shardctl.durations.errors import ShardctlError, quote
from shardctl.workers.kernels.settings import KernelSuiteSettings
from shardctl.workers.kernels.traces import OWN_TRACE, read_traces, used_by

_SETTINGS = pytest.StashKey[KernelSuiteSettings]()
_DEVICES = ("auto", "cpu", "cuda")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernels", "shardctl's torch suite")
    group.addoption(
        "--op-trace",
        action="append",
        default=[],
        metavar="PATH",
        help="replay the calls in this trace or folder, instead of the suite's own (repeatable)",
    )
    group.addoption(
        "--op-model",
        action="append",
        default=[],
        metavar="NAME",
        help="run only the replays of this model's calls; a glob is allowed (repeatable)",
    )
    group.addoption(
        "--measure",
        action="store_true",
        help="run only the replays, and record each call's time and memory for `shardctl ops`",
    )
    group.addoption(
        "--kernel-device",
        choices=_DEVICES,
        default=os.environ.get("SHARDCTL_KERNEL_DEVICE") or "auto",
        help="auto is cuda where torch sees a GPU (default: $SHARDCTL_KERNEL_DEVICE, or auto)",
    )
    group.addoption(
        "--kernel-samples",
        type=_sample_count,
        metavar="N|all",
        help="the most samples of its operator that a test takes (default: by family)",
    )
    parser.addini("shardctl_selection_options", "options that decide which tests exist", "args")


def _sample_count(text: str) -> float:
    if text == "all":
        return math.inf
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f'{quote(text)} is neither a number from 1 nor "all"')
    return int(text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "shardctl(seconds, gpu_memory): estimates for the planner")
    try:
        config.stash[_SETTINGS] = _settings(config)
    except ShardctlError as error:
        raise pytest.UsageError(str(error)) from None


def _settings(config: pytest.Config) -> KernelSuiteSettings:
    option = config.option
    for package in ("torch", "expecttest"):
        if importlib.util.find_spec(package) is None:
            raise ShardctlError(
                f"the kernel suite needs {package}",
                hint="run `pip install '.[torch]'` in shardctl's checkout",
            )
    if option.kernel_device not in _DEVICES:
        raise ShardctlError(
            f"SHARDCTL_KERNEL_DEVICE is {quote(option.kernel_device)}",
            hint="set it to auto, cpu or cuda",
        )
    paths = [config.invocation_params.dir / os.path.expanduser(path) for path in option.op_trace]
    calls = used_by(read_traces(paths or [OWN_TRACE]), option.op_model)
    return KernelSuiteSettings(option.kernel_device, option.kernel_samples, calls, option.measure)


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module:
    return GeneratedModule.from_parent(parent, path=module_path)


class GeneratedModule(pytest.Module):
    """A test file whose `make_class` builds its tests: their names depend on the options."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        option = self.config.option
        if (option.op_model or option.measure) and self.path.stem != "test_trace":
            return []
        # Importing torch makes a million objects that live for good. The garbage collector would
        # take seconds to visit them, now and on each of its later passes.
        gc.disable()
        try:
            source = importlib.import_module(f"shardctl.workers.kernels.{self.path.stem}")
            test_class = source.make_class(self.config.stash[_SETTINGS])
        finally:
            gc.freeze()
            gc.enable()
        # pytest collects from a stand-in module that holds only the generated class.
        self.obj = ModuleType(source.__name__)
        vars(self.obj).update({"__file__": str(self.path), test_class.__name__: test_class})
        return super().collect()


def pytest_itemcollected(item: pytest.Item) -> None:
    """Let ``-k`` select a replay by its models, and name them in its report."""
    if marker := item.get_closest_marker("models"):
        item.extra_keyword_matches.update(marker.args[0])
        item.user_properties.append(("models", ", ".join(sorted(marker.args[0]))))
