import json
import runpy
import sys
from types import SimpleNamespace

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.workers.gpu.devices import (
    any_devices,
    choose_devices,
    pinning_variables,
    warnings_about,
)
from shardctl.workers.pool.machines import machine_for
from support.gpus import FAKES, card, sliced

FOUR = [card(number) for number in range(4)]
MIXED = [card(0), card(1, "Fake B", 40)]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def build(cards, *, hip=None, **env):
        for name in ("CUDA", "HIP", "ROCR"):
            monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        for name, value in {"FAKE_GPUS": json.dumps(cards), **env}.items():
            monkeypatch.setenv(name, value)
        nvml = SimpleNamespace(**runpy.run_path(FAKES / "pynvml.py"))
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        (tmp_path / "version.py").write_text(f"hip: Optional[str] = {hip!r}\n")
        spec = SimpleNamespace(origin=str(tmp_path / "__init__.py"))
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__spec__=spec))

    return build


def entries(wanted="auto"):
    return [device.entry for device in choose_devices(wanted)]


@pytest.mark.parametrize(
    ("inherited", "wanted", "expected"),
    [
        (None, "auto", ["GPU-0000", "GPU-1000", "GPU-2000", "GPU-3000"]),
        (None, "3, 1,3", ["GPU-3000", "GPU-1000"]),
        (None, "GPU-2", ["GPU-2000"]),
        ("2,3", "auto", ["2", "3"]),
        ("2,3", "3", ["3"]),
        ("1,9,2", "auto", ["1"]),
        ("GPU-3,GPU-1000", "auto", ["GPU-3", "GPU-1000"]),
        ("GPU-3,GPU-1000", "1", ["GPU-1000"]),
    ],
)
def test_devices_come_from_within_the_inherited_list(machine, inherited, wanted, expected):
    machine(FOUR, **({"CUDA_VISIBLE_DEVICES": inherited} if inherited else {}))
    assert entries(wanted) == expected


@pytest.mark.parametrize("inherited", ["", "-1", "NoDevFiles", "GPU-", "7"])
def test_a_list_that_hides_every_gpu_is_named(machine, inherited):
    machine(FOUR, CUDA_VISIBLE_DEVICES=inherited)
    with pytest.raises(ShardctlError, match="found no GPU: CUDA_VISIBLE_DEVICES is"):
        entries()


@pytest.mark.parametrize("wanted", ["0", "GPU-0000", "", "2,", "all"])
def test_a_gpu_outside_the_inherited_list_is_refused(machine, wanted):
    machine(FOUR, CUDA_VISIBLE_DEVICES="2,3")
    with pytest.raises(ShardctlError, match="is no visible GPU"):
        entries(wanted)


def test_a_gpu_that_the_job_is_denied_is_passed_over(machine):
    machine([card(0, denied=True), card(1)], CUDA_VISIBLE_DEVICES="0")
    assert [device.uuid for device in choose_devices("auto")] == ["GPU-1000"]


def test_a_sliced_card_counts_as_its_slices(machine):
    machine([sliced(0, 2), card(1)])
    found = [(device.entry, device.sliced) for device in choose_devices("auto")]
    assert found == [("MIG-0000", True), ("MIG-0100", True), ("GPU-1000", False)]


@pytest.mark.parametrize("inherited", ["MIG-0100", "MIG-GPU-0000/1/0", "GPU-0000", "0"])
def test_an_inherited_slice_is_handed_on_as_it_was_written(machine, inherited):
    machine([sliced(0, 2)], CUDA_VISIBLE_DEVICES=inherited)
    assert [(d.entry, d.sliced) for d in choose_devices("auto")] == [(inherited, True)]


def test_numbers_identify_unlike_cards_only_in_bus_order(machine):
    machine(MIXED, CUDA_VISIBLE_DEVICES="1")
    (device,) = choose_devices("auto")
    assert (device.entry, device.memory) == ("1", 0)
    assert "PCI_BUS_ID" in warnings_about([device])[0]
    machine(MIXED, CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    (device,) = choose_devices("auto")
    assert (device.profile, warnings_about([device])) == ("cuda:Fake B", [])


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0"}, ["2", "3"]),
        ({"ROCR_VISIBLE_DEVICES": "4,5"}, ["0", "1"]),
        ({"ROCR_VISIBLE_DEVICES": "4,5", "HIP_VISIBLE_DEVICES": "1"}, ["1"]),
    ],
)
def test_rocm_workers_are_pinned_by_the_variable_that_wins(machine, env, expected):
    machine(FOUR, hip="7.0", **env)
    assert [
        pinning_variables([d])["HIP_VISIBLE_DEVICES"] for d in choose_devices("auto")
    ] == expected


def test_rocm_without_a_list_is_refused_whatever_nvml_sees(machine):
    machine(FOUR, hip="7.0")
    with pytest.raises(ShardctlError, match="ROCm, and HIP_VISIBLE_DEVICES lists no device"):
        entries()


def test_rocm_variables_mean_nothing_to_a_cuda_build(machine):
    machine(FOUR, CUDA_VISIBLE_DEVICES="2", ROCR_VISIBLE_DEVICES="0,1")
    assert pinning_variables(choose_devices("auto")) == {"CUDA_VISIBLE_DEVICES": "2"}


@pytest.mark.parametrize(
    ("jobs", "per_gpu", "workers"), [(None, None, 4), ("auto", 2, 8), ("3", None, 3), ("5", 2, 5)]
)
def test_the_number_of_workers_follows_the_gpus(machine, jobs, per_gpu, workers):
    machine(FOUR)
    assert machine_for(jobs, "auto", per_gpu, warn=pytest.fail).workers == workers


def test_without_the_gpu_extra_the_install_command_is_named(machine, monkeypatch):
    machine(FOUR)
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(ShardctlError, match="gpu extra, which is not installed") as refused:
        entries()
    assert "pip install '.[gpu]'" in refused.value.hint
    assert any_devices() == []
