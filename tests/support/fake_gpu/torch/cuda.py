"""Stands in for ``torch.cuda``: kernels that end late, a sticky error, and a caching allocator.

Each process notes what it has reserved in FAKE_GPU_STATE, so that they compete for the memory.
"""

import json
import os
import time
from collections import Counter
from pathlib import Path

_initialized = _dead = False
_busy_until = 0.0
_allocated, _peak, _reserved = Counter(), Counter(), Counter()
_ever_allocated, _ever_reserved = Counter(), Counter()
contexts = set()
default_generators = ()


class OutOfMemoryError(RuntimeError):
    pass


def cards():
    """What this process sees."""
    machine = json.loads(os.environ["FAKE_GPUS"])
    names = {str(place): card for place, card in enumerate(machine)}
    names |= {part["uuid"]: part for card in machine for part in (card, *card.get("slices", ()))}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return machine if visible is None else [names[entry] for entry in visible.split(",")]


def is_initialized():
    return _initialized


def device_count():
    return len(cards())


def _is_in_bad_fork():
    return False


def init():
    """As ``get_device_capability`` does: torch is initialised, and has no context yet."""
    global _initialized, default_generators
    _initialized, default_generators = True, tuple(cards())


def synchronize(device=0):
    _use(device)
    time.sleep(max(_busy_until - time.monotonic(), 0))


def max_memory_allocated(device=0):
    return _peak[device]


def memory_stats_as_nested_dict(device):
    used = {"current": _allocated[device], "peak": _peak[device]}
    used["allocated"] = _ever_allocated[device]
    reserved = {"current": _reserved[device], "allocated": _ever_reserved[device]}
    return {"allocated_bytes": {"all": used}, "reserved_bytes": {"all": reserved}}


def reset_peak_memory_stats(device=0):
    _peak[device] = _allocated[device]


def empty_cache():
    for device in list(_reserved):
        _reserve(device, _allocated[device])


def launch(seconds=0.0, *, fault=False):
    """Queue a kernel, and return at once."""
    global _busy_until, _dead
    _use()
    _busy_until, _dead = time.monotonic() + seconds, fault


class Tensor:
    def __init__(self, gigabytes, device=0):
        self.device, self.size = device, 0
        _use(device)
        size = int(gigabytes * 10**9)
        wanted = _allocated[device] + size
        if wanted + _held_by_others(device) > cards()[device]["memory"]:
            raise OutOfMemoryError(f"CUDA out of memory. Tried to allocate {gigabytes} GB")
        self.size, _allocated[device] = size, wanted
        _ever_allocated[device] += size
        _peak[device] = max(_peak[device], wanted)
        _reserve(device, max(_reserved[device], wanted))

    def __del__(self):
        _allocated[self.device] -= self.size


def _use(device=0):
    init()
    contexts.add(device)
    if _dead:
        raise RuntimeError("CUDA error: device-side assert triggered")


def _folder(device):
    folder = Path(os.environ["FAKE_GPU_STATE"], cards()[device]["uuid"])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _reserve(device, size):
    _ever_reserved[device] += max(size - _reserved[device], 0)
    _reserved[device] = size
    (_folder(device) / str(os.getpid())).write_text(str(size))


def _held_by_others(device):
    others = [path for path in _folder(device).iterdir() if path.name != str(os.getpid())]
    return sum(int(path.read_text() or 0) for path in others if _is_alive(int(path.name)))


def _is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
