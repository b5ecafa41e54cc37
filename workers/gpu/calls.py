"""Every call to NVML and ``torch.cuda``. Neither is imported by a process that does not need it."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_RELEASE_ABOVE = 256 << 20


@dataclass(frozen=True)
class Card:
    """A GPU, or a MIG slice of one, as NVML reports it."""

    uuid: str
    name: str
    memory: int
    slices: tuple[Card, ...] = ()


class NoDriver(Exception):
    """NVML cannot be asked; the message says why."""


class NoLibrary(NoDriver):
    """nvidia-ml-py is not installed."""


def list_cards() -> list[Card]:
    """All of the machine's GPUs in PCI order, whatever is visible. CUDA is not initialised."""
    try:
        import pynvml
    except ImportError as error:
        raise NoLibrary from error
    try:
        pynvml.nvmlInit()
        try:
            return [_card(pynvml, handle, _slices(pynvml, handle)) for handle in _handles(pynvml)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NoDriver(f"NVML says: {error}") from error


def torch_is_for_rocm() -> bool:
    """Told from torch's ``version.py``, since importing torch takes seconds."""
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


def _card(nvml: Any, handle: object, slices: tuple[Card, ...] = ()) -> Card:
    memory = 0  # Not told for unified memory, nor for the parent of MIG slices.
    with contextlib.suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle).total
    return Card(nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle), memory, slices)


def _slices(nvml: Any, handle: object) -> tuple[Card, ...]:
    slices = []
    with contextlib.suppress(nvml.NVMLError):
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(nvml.NVMLError):
                slices.append(_card(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)))
    return tuple(slices)


def _cuda() -> Any:
    """``torch.cuda``, if a test has already brought it into use."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    # Tests like to patch the public functions, to pretend that there is a GPU.
    really = cuda is not None and getattr(cuda, "_initialized", True) is True
    return cuda if really and getattr(cuda, "is_initialized", bool)() is True else None


def synchronize() -> None:
    """Wait for the queued kernels. Raises once the context is dead."""
    if cuda := _cuda():
        for device in _devices_in_use(cuda):
            cuda.synchronize(device)


def take_peak_memory() -> int:
    """The most that torch held on any one device since the last call.

    After a large peak, cached memory is handed back for the other workers on the device.
    """
    cuda = _cuda()
    if cuda is None:
        return 0
    devices = _devices_in_use(cuda)
    peak: int = max(map(cuda.max_memory_allocated, devices), default=0)
    if peak > _RELEASE_ABOVE:
        _drop_last_failure()
        cuda.empty_cache()
    for device in devices:
        cuda.reset_peak_memory_stats(device)
    return peak


def _drop_last_failure() -> None:
    """pytest keeps a failed test's frames, and so its tensors, until the next test is called."""
    names = ("last_type", "last_value", "last_traceback", "last_exc")
    if [vars(sys).pop(name) for name in names if name in vars(sys)]:
        gc.collect()


def _devices_in_use(cuda: Any) -> list[int]:
    # There is a generator for each device, also while a test patches device_count.
    count = len(getattr(cuda, "default_generators", ())) or cuda.device_count()
    # Touching any other device would create a context on it.
    return [0] if count == 1 else [d for d in range(count) if cuda.max_memory_reserved(d)]
