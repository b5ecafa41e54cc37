"""Which GPUs this process may hand out, and how a worker is tied to one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence

from ...durations.errors import ShardctlError, quote
from ...scheduler.engine.gpu_sharing import Device
from ..bundled import missing_extra
from . import calls as gpu

VISIBLE = "CUDA_VISIBLE_DEVICES"
UNIDENTIFIED = "unidentified GPU"

_HIP = "HIP_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"


def visible_devices(env: Mapping[str, str] = os.environ) -> list[Device]:
    """The GPUs that ``CUDA_VISIBLE_DEVICES`` lets this process use. Raises `gpu.NoDriver`.

    A child's value of the variable replaces its parent's and does not index into it, so inherited
    entries are handed on as they are. Without the variable, devices go by UUID, since CUDA and
    NVML may number them differently.
    """
    if gpu.torch_is_for_rocm():
        return _rocm_devices(env)
    if VISIBLE in env and not env[VISIBLE].strip():
        return []
    cards = gpu.list_cards()
    if VISIBLE in env:
        return _inherited_devices(env, cards)
    devices = []
    for card in cards:
        for part in card.slices or [card]:
            devices.append(_device(part.uuid, part))
    return devices


def _inherited_devices(env: Mapping[str, str], cards: list[gpu.NvmlDevice]) -> list[Device]:
    # By default CUDA numbers the fastest card first, which NVML cannot tell us.
    alike = len({(card.name, card.memory) for card in cards}) == 1
    same_order = alike or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    devices = []
    for entry in _entries(env[VISIBLE]):
        card = _card_of(entry, cards)
        if card is None:  # As in CUDA, an invalid entry hides itself and all after it.
            break
        if entry.isdecimal() and not same_order:
            devices.append(Device(entry, "", UNIDENTIFIED, 0))
        else:
            devices.append(_device(entry, card))
    return list(dict.fromkeys(devices))


def any_devices() -> list[Device]:
    """The visible GPUs, or none on a machine that has no driver."""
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
        devices = []
        cause = str(error)
    if not devices:
        raise ShardctlError(
            f"--gpus found no GPU: {cause or 'NVML lists none'}",
            hint="leave out --gpus to run on the CPU",
        )
    if wanted == "auto":
        return devices
    return list(dict.fromkeys(_find_chosen(entry, devices) for entry in _entries(wanted)))


def pinning_variables(devices: Sequence[Device]) -> dict[str, str]:
    """The environment variables with which a process sees only these devices."""
    names = [VISIBLE, _HIP] if any(device.rocm for device in devices) else [VISIBLE]
    return dict.fromkeys(names, ",".join(device.entry for device in devices))


def warnings_about(devices: Sequence[Device]) -> list[str]:
    """The warnings that the user should see about these devices."""
    if all(device.name != UNIDENTIFIED for device in devices):
        return []
    return [
        f"this machine's GPUs differ, and the numbers in {VISIBLE} do not say which is which, so "
        "their memory and speed are unknown: list UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    ]


def local_profile(devices: Sequence[Device]) -> str:
    return devices[0].profile if devices else "cpu"


def _find_chosen(entry: str, devices: list[Device]) -> Device:
    """The device that an entry of ``--gpus`` means, by number or by the start of its UUID."""
    # The user's numbers are those of the inherited list if it has numbers, and else positions.
    if all(device.entry.isdecimal() for device in devices):
        by_number = {device.entry: device for device in devices}
    else:
        by_number = {str(position): device for position, device in enumerate(devices)}
    if entry in by_number:
        return by_number[entry]
    by_uuid = [device for device in devices if device.uuid.startswith(entry)]
    if len(entry) > len("GPU-") and len(by_uuid) == 1:
        return by_uuid[0]
    choices = ", ".join(f"{number} ({device.name})" for number, device in by_number.items())
    raise ShardctlError(f"--gpus: {quote(entry)} is no visible GPU", hint=f"choose from {choices}")


def _rocm_devices(env: Mapping[str, str]) -> list[Device]:
    """NVML knows no AMD GPU, so only an inherited list can name them."""
    name = next((name for name in (_HIP, _ROCR, VISIBLE) if name in env), _HIP)
    entries = []
    for entry in _entries(env.get(name, "")):
        if not entry or entry.startswith("-"):  # An invalid entry ends the list.
            break
        entries.append(entry)
    if not entries:
        raise gpu.NoDriver(f"torch is built for ROCm, and {name} lists no device")
    if name == _ROCR:  # This one does nest: HIP numbers the devices that it lets through.
        entries = [str(place) for place in range(len(entries))]
    return [Device(entry, entry, "AMD GPU", 0, rocm=True) for entry in dict.fromkeys(entries)]


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _card_of(entry: str, cards: list[gpu.NvmlDevice]) -> gpu.NvmlDevice | None:
    """The card or slice that an entry of the variable names, or None if it names not just one."""
    if entry.startswith("MIG-GPU-"):  # The older form, MIG-GPU-<uuid>/<instance>/<instance>.
        parent = entry.removeprefix("MIG-").partition("/")[0]
        matches = [
            gpu.NvmlDevice(entry, f"{card.name} MIG", 0) for card in cards if card.uuid == parent
        ]
    elif entry.isdecimal():
        matches = [card for place, card in enumerate(cards) if str(place) == entry]
    else:
        parts = list(cards)
        for card in cards:
            parts += card.slices
        matches = [part for part in parts if entry and part.uuid.startswith(entry)]
    if len(matches) != 1:
        return None
    # A process that is given a sliced card gets its first slice.
    (match,) = matches
    return match.slices[0] if match.slices else match


def _device(entry: str, card: gpu.NvmlDevice) -> Device:
    return Device(entry, card.uuid, card.name, card.memory, sliced=card.uuid.startswith("MIG-"))
