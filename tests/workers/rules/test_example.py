"""The example project, with torch's real collectives over gloo."""

import shutil
from pathlib import Path

import pytest

from support import gpus

EXAMPLE = Path(__file__).parents[3] / "examples" / "gpu-project"
FAILING = """
import os, torch, torch.distributed as dist
from test_collectives import device

def test_rank_1_fails_before_a_collective(device):
    assert os.environ["RANK"] == "0"
    dist.all_reduce(torch.ones(1))
"""


@pytest.fixture(autouse=True)
def example(project):
    pytest.importorskip("torch")
    (project.root / "pytest.ini").unlink()
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True)
    project.env |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


def test_it_runs_on_unlike_runners_and_one_merge_proves_it(project):
    # Only NVML is a stand-in here. torch is real, finds no GPU, and uses gloo.
    gpus.install(project, gpus.card(0), gpus.card(1))
    shutil.copy(gpus.FAKES / "pynvml.py", project.aside)
    project.env["PYTHONPATH"] = str(project.aside)
    plan = project.shardctl("plan", "--runners=gpu=1,cpu=1", "--out=plan.json", "--format=json")
    on_gpu, on_cpu = plan.json["shards"]
    assert (on_gpu["runner"], on_cpu["runner"]) == ("gpu", "cpu")
    assert "tests/test_data.py::test_on_the_gpu" in on_gpu["tests"]
    run = "run", "--plan=plan.json", "--gpus=auto"
    project.shardctl(*run, "--shard=1/2", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    project.shardctl(*run, "--shard=2/2")
    assert project.shardctl("merge", "--format=json").json["suites"][0]["counts"]["passed"] == 8


def test_a_rank_that_waits_in_a_real_collective_is_ended_and_the_rest_go_on(project):
    project.write("tests/distributed/test_broken.py", FAILING)
    done = project.shardctl("run", "--format=json", "--", "tests/distributed", code=1)
    assert done.json["suites"][0]["counts"] == {"failed": 1, "passed": 3}
    assert "in all_reduce" in done.err
