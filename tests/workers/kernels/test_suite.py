"""The suite as its users run it: in a pytest process, from a folder of their own."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardctl.workers.kernels

KERNELS = Path(shardctl.workers.kernels.__file__).parent
TRACE = """\
operator,model,args
aten.relu.default,ant,"((T([2, 3], f16),), {})"
aten.relu.default,bee,"((T([2, 3], f16),), {})"
aten.relu.default,ant,"((T([1000000, 1000000, 1000], f16),), {})"
aten.rand_like.default,ant,"((T([2], f32),), {})"
aten.tanh.default,cat,"((T([2], f32),), {})"
"""
SPY = """
import json, sys

def pytest_collection_finish(session):
    estimates = {item.nodeid: item.get_closest_marker("shardctl").kwargs for item in session.items}
    with open("seen.json", "w") as file:
        json.dump({"estimates": estimates, "modules": list(sys.modules)}, file)
"""

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def run_suite(folder, *args, **env):
    (folder / "spy.py").write_text(SPY)
    options = ["-c", KERNELS / "pytest.ini", "--rootdir", KERNELS, "-p", "spy", "-q", "-rs"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, KERNELS, *args],
        cwd=folder,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", **env},
        capture_output=True,
        text=True,
    )


def spied(folder):
    return json.loads((folder / "seen.json").read_text())


def test_a_models_calls_replay_beside_the_users_own_workers_package(tmp_path):
    (tmp_path / "workers").mkdir()
    (tmp_path / "workers" / "__init__.py").write_text("raise RuntimeError('imported')")
    (tmp_path / "calls.csv").write_text(TRACE)
    done = run_suite(tmp_path, "--op-trace", "calls.csv", "--op-model", "ant", "--junitxml=out.xml")
    assert "1 passed, 2 skipped" in done.stdout, done.stdout + done.stderr
    assert "too large for this device" in done.stdout
    assert "draws random numbers" in done.stdout
    assert 'name="models" value="ant, bee"' in (tmp_path / "out.xml").read_text()
    estimates, modules = spied(tmp_path).values()
    for test, estimate in estimates.items():
        assert re.fullmatch(r"test_trace.py::TestTraceCPU::test_replay_\w+_cpu_float\d+\[.+]", test)
        assert estimate["seconds"] > 0
        assert ("gpu_memory" in estimate) == ("1000000x" not in test)
    assert not [name for name in modules if name.startswith("workers")]
    assert "torch.testing._internal.common_methods_invocations" not in modules
    assert not (KERNELS / ".pytest_cache").exists()


@pytest.mark.parametrize(
    ("args", "env", "message"),
    [
        (["--op-trace=bad.txt"], {}, "bad.txt:2: the arguments"),
        (["--op-model=ant"], {}, "tiny_captioner"),
        (["--kernel-samples=0"], {}, "neither a number"),
        ([], {"SHARDCTL_KERNEL_DEVICE": "tpu"}, "auto, cpu or cuda"),
    ],
)
def test_bad_input_is_a_usage_error(tmp_path, args, env, message):
    (tmp_path / "bad.txt").write_text("Operator: aten.relu.default\ncnt: 1, ((T([2")
    done = run_suite(tmp_path, *args, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **env)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_cuda_tests_of_every_family_fail_without_a_gpu(tmp_path):
    names = "(_silu_cuda or _gelu_cuda or GRU_eval) and (float32 or core_backward)"
    done = run_suite(tmp_path, "--kernel-device=cuda", "-m", "quick", "-k", names, "--tb=line")
    tests = " ".join(spied(tmp_path)["estimates"])
    for family in ("comprehensive", "core_backward", "rnn_decomp", "vjpvjp", "jvpvjp", "replay"):
        assert family in tests
    assert re.search(rf"\n{len(tests.split())} failed, \d+ deselected in", done.stdout)
    assert "torch sees no GPU" in done.stdout


@pytest.mark.corpus
def test_the_suite_has_a_test_of_each_name_in_pytorchs_slow_list(tmp_path, data):
    run_suite(tmp_path, "--collect-only", SHARDCTL_KERNEL_DEVICE="cuda")
    ids = [test.split("::") for test in spied(tmp_path)["estimates"]]
    ours = {f"{name} (__main__.{cls})" for _, cls, name in ids}
    published = json.loads((data / "samples" / "pytorch-slow-tests.json").read_text())
    theirs = {name for name in published if re.search(r"\.Test(Decomp|Operators)CUDA", name)}
    assert len(theirs) == 15
    assert theirs <= ours
