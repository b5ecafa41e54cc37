"""The checks that need a real GPU. scripts/gpu-check runs them."""

import os
import sys

import pytest

from shardctl.workers.gpu.devices import any_devices
from support import gpus

pytestmark = pytest.mark.cuda

HEAD = "import os, time, pytest, torch\nfrom tracker import meet\n"
GIB = 1 << 30
PYTHON = sys.executable


def shardctl(project, *args, **options):
    """As a module, since a GPU machine may have the checkout on its path without installing it."""
    return project.call(PYTHON, "-m", "shardctl.cli", *args, **options)


@pytest.fixture(scope="module")
def devices():
    found = any_devices()
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_GPU") else pytest.skip)("there is no GPU")
    return found


@pytest.fixture
def suite(project, devices):
    project.env.update({name: os.environ[name] for name in os.environ if name.startswith("CUDA_")})
    project.env["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", str(project.aside))
    gpus.track(project)

    def write(text):
        path = project.write("test_a.py", text)
        path.write_text(HEAD + path.read_text())

    return write


@pytest.fixture
def first(devices):
    """The first GPU, as ``--gpus`` names it."""
    return devices[0].entry if devices[0].entry.isdecimal() else "0"


@pytest.mark.parametrize("runner", ["shardctl", "xdist"])
def test_each_worker_computes_on_a_gpu_of_its_own(project, suite, devices, runner):
    count = len(devices)
    suite(
        f"""
        @pytest.mark.parametrize("n", range({count}))
        def test_n(n):
            assert torch.ones(3, device="cuda").sum().item() == 3
            assert torch.cuda.device_count() == 1
            with open(f"uuid-{{n}}", "w") as stream:
                stream.write(str(torch.cuda.get_device_properties(0).uuid))
            meet("all", {count})
        """
    )
    project.seed({f"test_a.py::test_n[{n}]": 60 for n in range(count)})
    if runner == "xdist":
        project.plugins.append("xdist.plugin")
        project.call(PYTHON, "-m", "pytest", "-n", count, "--shardctl")
    else:
        shardctl(project, "run", "--gpus", "auto")
    assert {span.visible for span in gpus.spans(project)} == {device.entry for device in devices}
    seen = {path.read_text() for path in project.root.glob("uuid-*")}
    assert {d.uuid[4:] for d in devices if d.uuid.startswith("GPU-")} <= seen
    assert set(gpus.recorded(project)) == {device.profile for device in devices}


def test_a_test_is_timed_with_the_kernels_that_it_did_not_wait_for(project, suite, devices, first):
    suite(
        """
        def test_warm():
            torch.cuda._sleep(1), torch.cuda.synchronize()

        def test_late():
            torch.cuda._sleep(4_000_000_000)  # Clock cycles: over a second at any GPU's rate.

        def test_next():
            assert torch.cuda.current_stream().query()
        """
    )
    shardctl(project, "run", "--gpus", first)
    assert gpus.recorded(project)[devices[0].profile]["test_late"]["seconds"][0] > 1


def test_each_test_has_its_own_peak_memory(project, suite, devices, first):
    suite(
        """
        def test_failing():
            held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
            assert held is None

        def test_small():
            assert torch.cuda.memory_reserved() < 1 << 28
            torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
        """
    )
    # One group, so that both run in one process of a pool, which hands cached memory back.
    shardctl(project, "run", "--gpus", first, "-j2", "--keep=file", "--", "--tb=line", code=1)
    tests = gpus.recorded(project)[devices[0].profile]
    assert GIB <= tests["test_failing"]["gpu_memory"] < 1.1 * GIB
    assert tests["test_small"]["outcomes"] == "p"
    assert 1 << 20 <= tests["test_small"]["gpu_memory"] < 0.1 * GIB


def test_tests_cannot_tell_that_their_gpu_is_watched(project, suite, devices, first):
    suite(
        """
        def test_initialises_without_a_context(): torch.cuda.get_device_capability()
        def test_still_has_none(): assert not torch._C._cuda_hasPrimaryContext(0)
        def test_allocates(): torch.empty(1 << 29, dtype=torch.uint8, device="cuda")
        def test_reads_the_peak(): assert torch.cuda.max_memory_allocated() == 1 << 29
        """
    )
    shardctl(project, "run", "--gpus", first)


def test_a_device_side_assert_fails_only_its_test(project, suite, devices, first):
    suite(
        """
        @pytest.mark.parametrize("index", [0, 99, 1])
        def test_index(index):
            torch.ones(3, device="cuda")[torch.tensor([index], device="cuda")]
        """
    )
    assert "device-side assert" in shardctl(project, "run", "--gpus", first, code=1).out
    tests = gpus.recorded(project)[devices[0].profile]
    assert [tests[f"test_index[{index}]"]["outcomes"] for index in (0, 99, 1)] == ["p", "f", "p"]


def test_tests_too_large_to_share_are_retried_alone_then_kept_apart(project, suite, devices, first):
    if not devices[0].memory:
        pytest.skip("NVML does not tell this GPU's memory")
    suite(
        f"""
        @pytest.mark.parametrize("n", range(2))
        def test_n(n):
            if "FIRST" in os.environ:
                meet("ready", 2)
            try:
                held = torch.empty({devices[0].memory * 6 // 10}, dtype=torch.uint8, device="cuda")
            finally:
                meet("tried", 2)
            time.sleep(1)
        """
    )
    project.seed({f"test_a.py::test_n[{n}]": 60 for n in range(2)})
    command = "run", "--gpus", first, "--workers-per-gpu", 2
    assert "will run again, alone" in shardctl(project, *command, env={"FIRST": "1"}).err
    gpus.spans(project)
    shardctl(project, *command)
    one, other = gpus.spans(project)
    assert not one.overlaps(other)


def test_a_test_that_needs_two_gpus_can_use_both(project, suite, devices):
    if sum(not device.sliced for device in devices) < 2:
        pytest.skip("there are not two whole GPUs")
    suite(
        """
        @pytest.mark.shardctl(gpus=2)
        def test_two():
            assert torch.cuda.device_count() == 2
            assert torch.ones(3, device="cuda:0").to("cuda:1").sum().item() == 3
        """
    )
    shardctl(project, "run", "--gpus", "auto")
    assert project.ran() == ["test_a.py::test_two"]


def test_ranks_have_a_gpu_each_and_one_that_is_stuck_in_nccl_is_ended(project, suite, devices):
    if sum(not device.sliced for device in devices) < 2:
        pytest.skip("there are not two whole GPUs")
    suite(
        """
        import torch.distributed as dist
        pytestmark = pytest.mark.shardctl(ranks=2)

        @pytest.fixture(scope="session", autouse=True)
        def group():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group("nccl")
            yield
            dist.destroy_process_group()

        @pytest.mark.parametrize("culprit", [None, 1, -1])
        def test_sum(culprit):
            assert dist.get_rank() != culprit
            values = torch.ones(3, device="cuda")
            dist.all_reduce(values)
            assert values.sum().item() == 6
        """
    )
    done = shardctl(project, "run", "--gpus", "auto", "--format=json", code=1)
    assert done.json["suites"][0]["counts"] == {"passed": 2, "failed": 1}


def test_a_single_rank_can_make_an_nccl_group_on_its_own_port(project, suite, devices):
    suite(
        """
        @pytest.mark.shardctl(ranks=1)
        @pytest.mark.parametrize("n", range(4))
        def test_group(n):
            torch.distributed.init_process_group("nccl")
            torch.distributed.all_reduce(torch.ones(3, device="cuda"))
            torch.distributed.destroy_process_group()
        """
    )
    shardctl(project, "run", "--gpus", "auto", "--workers-per-gpu", 2)
    assert len(project.ran()) == 4


@pytest.mark.parametrize("on_import", ["", "torch.cuda.is_available()"])
def test_cuda_works_in_isolated_tests_which_are_forks_only_if_it_was_untouched(
    project, suite, first, on_import
):
    suite(
        f"""
        {on_import}

        @pytest.mark.parametrize("n", range(3))
        def test_it(n):
            assert torch.ones(2, device="cuda").sum().item() == 2
        """
    )
    done = shardctl(project, "run", "--gpus", first, "--isolate=test", "--debug")
    assert ("is forked from worker 1" in done.err) == (not on_import)
