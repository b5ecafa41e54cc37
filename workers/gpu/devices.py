"""Which GPUs this process may hand out, and how a worker is tied to one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from itertools import takewhile

from ...durations.errors import ShardctlError, quote
from ...scheduler.engine.gpu_sharing import Device
from ..bundled import missing_extra
from . import calls as gpu

VISIBLE = "CUDA_VISIBLE_DEVICES"
UNIDENTIFIED = "unidentified GPU"

_HIP, _ROCR = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


def visible_devices(env: Mapping[str, str] = os.environ) -> list[Device]:
    """The GPUs within the inherited list. Raises `gpu.NoDriver`.

    The variable does not nest, so inherited entries are handed on as they are. Without any, UUIDs
    are, since CUDA and NVML may number the devices differently.
    """
    if gpu.torch_is_for_rocm():
        return _rocm_devices(env)
    if not env.get(VISIBLE, "all").strip():
        return []
    cards = gpu.list_cards()
    if VISIBLE not in env:
        return [_device(part.uuid, part) for card in cards for part in card.slices or [card]]
    # By default CUDA numbers the fastest card first, which NVML cannot tell us.
    alike = len({(card.name, card.memory) for card in cards}) == 1
    same_order = alike or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    devices = []
    for entry in _entries(env[VISIBLE]):
        card = _card_of(entry, cards)
        if card is None:  # As in CUDA, an invalid entry hides itself and all after it.
            break
        known = same_order or not entry.isdecimal()
        devices.append(_device(entry, card) if known else Device(entry, "", UNIDENTIFIED, 0))
    return list(dict.fromkeys(devices))


def any_devices() -> list[Device]:
    with contextlib.suppress(gpu.NoDriver):
        return visible_devices()
    return []


def choose_devices(wanted: str) -> list[Device]:
    """The devices of ``--gpus auto`` or ``--gpus 0,1``. There is always at least one."""
    try:
        devices = visible_devices()
        cause = f"{VISIBLE} is {quote(os.environ[VISIBLE])}" if VISIBLE in os.environ else None
    except gpu.NoLibrary as error:
        raise missing_extra("--gpus", "gpu") from error
    except gpu.NoDriver as error:
        devices, cause = [], str(error)
    if not devices:
        raise ShardctlError(
            f"--gpus found no GPU: {cause or 'NVML lists none'}",
            hint="leave out --gpus to run on the CPU",
        )
    if wanted == "auto":
        return devices
    return list(dict.fromkeys(_find(entry, devices) for entry in _entries(wanted)))


def pinned_to(devices: Sequence[Device]) -> dict[str, str]:
    names = [VISIBLE, _HIP] if any(device.rocm for device in devices) else [VISIBLE]
    return dict.fromkeys(names, ",".join(device.entry for device in devices))


def doubts_about(devices: Sequence[Device]) -> list[str]:
    if all(device.name != UNIDENTIFIED for device in devices):
        return []
    return [
        f"this machine's GPUs differ, and the numbers in {VISIBLE} do not say which is which, so "
        "their memory and speed are unknown: list UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    ]


def local_profile(devices: Sequence[Device]) -> str:
    return devices[0].profile if devices else "cpu"


def _find(entry: str, devices: list[Device]) -> Device:
    """By an inherited entry where those are numbers, else by place in the list or by UUID."""
    numbered = all(device.entry.isdecimal() for device in devices)
    names = {d.entry if numbered else str(place): d for place, d in enumerate(devices)}
    by_uuid = [d for d in devices if len(entry) > 4 and d.uuid.startswith(entry)]
    if entry in names or len(by_uuid) == 1:
        return names.get(entry) or by_uuid[0]
    choices = ", ".join(f"{name} ({device.name})" for name, device in names.items())
    raise ShardctlError(f"--gpus: {quote(entry)} is no visible GPU", hint=f"choose from {choices}")


def _rocm_devices(env: Mapping[str, str]) -> list[Device]:
    """NVML knows no AMD GPU, so only an inherited list can name them."""
    name = next((name for name in (_HIP, _ROCR, VISIBLE) if name in env), None)
    entries = _entries(env[name]) if name else []
    entries = list(takewhile(lambda entry: entry and not entry.startswith("-"), entries))
    if not entries:
        raise gpu.NoDriver(f"torch is built for ROCm, and {name or _HIP} lists no device")
    if name == _ROCR:  # This one does nest: HIP numbers the devices that it lets through.
        entries = [str(place) for place in range(len(entries))]
    return [Device(entry, entry, "AMD GPU", 0, rocm=True) for entry in dict.fromkeys(entries)]


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _card_of(entry: str, cards: list[gpu.NvmlDevice]) -> gpu.NvmlDevice | None:
    if entry.startswith("MIG-GPU-"):  # The older form, MIG-GPU-<uuid>/<instance>/<instance>.
        parent = entry.removeprefix("MIG-").partition("/")[0]
        matches = [gpu.NvmlDevice(entry, f"{c.name} MIG", 0) for c in cards if c.uuid == parent]
    elif entry.isdecimal():
        matches = [card for place, card in enumerate(cards) if str(place) == entry]
    else:
        parts = [part for card in cards for part in (card, *card.slices)]
        matches = [part for part in parts if entry and part.uuid.startswith(entry)]
    if len(matches) != 1:
        return None
    # A process that is given a sliced card gets its first slice.
    return matches[0].slices[0] if matches[0].slices else matches[0]


def _device(entry: str, card: gpu.NvmlDevice) -> Device:
    return Device(entry, card.uuid, card.name, card.memory, sliced=card.uuid.startswith("MIG-"))
