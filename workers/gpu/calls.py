"""A worker's calls to NVML and ``torch.cuda``. Each is imported only where it is needed."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LARGE_CACHE_BYTES = 256 << 20
"""torch's cache is released after a test only above this size, so small tests keep reusing it."""

# The libraries report a handle that they had no memory to create as not initialised.
_OUT_OF_MEMORY = re.compile(
    r"(?i:out of memory)|OutOfMemoryError|_OUT_OF_MEMORY|_ALLOC(?:ATION)?_FAILED"
    r"|CU(?:BLAS|DNN)_STATUS_NOT_INITIALIZED|NVML_SUCCESS == r INTERNAL ASSERT FAILED"
)


@dataclass(frozen=True)
class NvmlDevice:
    """A GPU, or a MIG slice of one, as NVML reports it."""

    uuid: str
    name: str
    memory: int
    slices: tuple[NvmlDevice, ...] = ()


class NoDriver(Exception):
    """NVML cannot be asked; the message says why."""


class NoLibrary(NoDriver):
    """nvidia-ml-py is not installed."""


def list_cards() -> list[NvmlDevice]:
    """All of the machine's GPUs in PCI order, whatever is visible. CUDA is not initialised."""
    try:
        import pynvml
    except ImportError as error:
        raise NoLibrary from error
    try:
        pynvml.nvmlInit()
        try:
            return [
                _describe_device(pynvml, handle, _slices(pynvml, handle))
                for handle in _handles(pynvml)
            ]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NoDriver(f"NVML says: {error}") from error


def torch_is_for_rocm() -> bool:
    """Read the answer from torch's ``version.py``, since importing torch takes seconds."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        spec = importlib.util.find_spec("torch")
        if spec is not None and spec.origin:
            text = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
            return re.search(r"""^hip\b.*= *['"]""", text, re.MULTILINE) is not None
    return False


def _handles(nvml: Any) -> list[object]:
    handles = []
    for index in range(nvml.nvmlDeviceGetCount()):
        # NVML counts the GPUs that a job's cgroup denies it; CUDA does not.
        with contextlib.suppress(nvml.NVMLError_NoPermission):
            handles.append(nvml.nvmlDeviceGetHandleByIndex(index))
    return handles


def _describe_device(nvml: Any, handle: object, slices: tuple[NvmlDevice, ...] = ()) -> NvmlDevice:
    memory = 0  # NVML does not give it for unified memory, nor for the parent of MIG slices.
    with contextlib.suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle).total
    return NvmlDevice(
        nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle), memory, slices
    )


def _slices(nvml: Any, handle: object) -> tuple[NvmlDevice, ...]:
    slices = []
    with contextlib.suppress(nvml.NVMLError):
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(nvml.NVMLError):
                slices.append(
                    _describe_device(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index))
                )
    return tuple(slices)


@dataclass(frozen=True)
class Counters:
    """What torch's allocator has counted on one device, in bytes."""

    allocated: int = 0
    peak: int = 0
    ever_allocated: int = 0
    reserved: int = 0
    ever_reserved: int = 0


def has_initialised_cuda() -> bool:
    """Whether this process has initialised CUDA, which then does not work in its forks."""
    cuda = sys.modules.get("torch.cuda")
    return getattr(cuda, "_initialized", False) is True


def _devices_in_use() -> list[int]:
    """The devices on which this process has a context. Touching any other would create one."""
    torch: Any = sys.modules.get("torch")
    cuda: Any = getattr(torch, "cuda", None)
    # Tests like to patch the public functions, to pretend that there is a GPU.
    if getattr(cuda, "_initialized", False) is not True or cuda._is_in_bad_fork():
        return []
    devices = range(len(cuda.default_generators))
    return [device for device in devices if torch._C._cuda_hasPrimaryContext(device)]


def synchronize() -> None:
    """Wait for the queued kernels. Raises once the context is dead."""
    for device in _devices_in_use():
        sys.modules["torch"].cuda.synchronize(device)


def read_counters() -> dict[int, Counters]:
    """The counters of each device. None is reset, since the user's fixtures may read them too."""
    counters = {}
    for device in _devices_in_use():
        stats = sys.modules["torch"].cuda.memory_stats_as_nested_dict(device)
        used = stats["allocated_bytes"]["all"]
        reserved = stats["reserved_bytes"]["all"]
        counters[device] = Counters(
            allocated=used["current"],
            peak=used["peak"],
            ever_allocated=used["allocated"],
            reserved=reserved["current"],
            ever_reserved=reserved["allocated"],
        )
    return counters


def peak_between(before: Mapping[int, Counters], after: Mapping[int, Counters]) -> int:
    """The most that torch held on any one device in between; 0 where that cannot be told."""
    peaks = (_peak(before.get(device, Counters()), end) for device, end in after.items())
    return max(peaks, default=0)


def _peak(start: Counters, end: Counters) -> int:
    if end.peak != start.peak:  # A new record, or the test has reset the counter itself.
        return end.peak
    # The test stayed below an earlier peak, so only an upper bound is known: what was held at its
    # start plus all that it added, by either counter.
    bound = min(
        start.allocated + end.ever_allocated - start.ever_allocated,
        start.reserved + end.ever_reserved - start.ever_reserved,
    )
    # A bound above the peak says only that an earlier test has left its cache behind.
    if bound > end.peak and start.reserved > _LARGE_CACHE_BYTES:
        return 0
    return max(min(bound, end.peak), 0)


def release_cache(counters: Mapping[int, Counters]) -> None:
    """After a large test, hand cached memory back for the other workers on the device."""
    if any(device.reserved > _LARGE_CACHE_BYTES for device in counters.values()):
        _drop_last_failure()
        sys.modules["torch"].cuda.empty_cache()


def _drop_last_failure() -> None:
    """pytest keeps a failed test's frames, and so its tensors, until the next test is called."""
    names = ("last_type", "last_value", "last_traceback", "last_exc")
    present = [name for name in names if name in vars(sys)]
    for name in present:
        delattr(sys, name)
    if present:
        gc.collect()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error or one of its causes reports a lack of GPU memory.

    The whole text is searched, since ``mp.spawn`` wraps the errors of its ranks in its own.
    """
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        if _OUT_OF_MEMORY.search("".join(traceback.format_exception_only(cause))):
            return True
        cause = cause.__cause__ or cause.__context__
    return False
