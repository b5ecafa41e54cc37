"""Real pools on simulated GPUs. test_cuda.py has the checks for real ones."""

import pytest

from shardctl.durations.store.contents import Timing
from shardctl.durations.store.store_file import editing
from shardctl.workers.gpu.calls import is_out_of_memory
from support import gpus
from support.gpus import card

HEAD = "import os, time, pytest\nfrom torch import cuda\nfrom tracker import meet\n"


@pytest.fixture
def suite(project):
    def write(text, *cards):
        gpus.install(project, *cards)
        gpus.track(project)
        path = project.write("test_a.py", text)
        path.write_text(HEAD + path.read_text())

    return write


PAIR = """
    @pytest.mark.parametrize("n", range(2))
    def test_n(n): meet("all", 2)
"""


def seed_evenly(project, *names):
    project.seed({f"test_a.py::{name}": 5 for name in names})


def test_gpus_where_there_is_none_is_a_usage_error(project, suite):
    suite("def test_a(): pass")
    assert "Driver Not Loaded" in project.shardctl("run", "--gpus", "auto", code=2).err
    assert project.ran() == []


def test_workers_see_only_one_of_the_inherited_gpus(project, suite):
    suite(PAIR, *map(card, range(4)))
    seed_evenly(project, "test_n[0]", "test_n[1]")
    project.shardctl("run", "--gpus", "auto", env={"CUDA_VISIBLE_DEVICES": "2,3"})
    assert sorted(span.visible for span in gpus.spans(project)) == ["2", "3"]


def test_each_mig_slice_gets_a_worker_and_no_test_gets_two(project, suite):
    suite(PAIR + "    @pytest.mark.shardctl(gpus=2)\n    def test_two(): pass", gpus.sliced(0, 2))
    project.seed({"test_a.py::test_n[0]": 5, "test_a.py::test_n[1]": 5, "test_a.py::test_two": 0})
    assert "only one MIG slice" in project.shardctl("run", "--gpus", "auto", code=1).text
    assert sorted(span.visible for span in gpus.spans(project)) == ["MIG-0000", "MIG-0100"]


def test_a_tests_sample_includes_its_kernels_and_its_own_peak_memory(project, suite):
    suite(
        """
        def test_late(): cuda.launch(0.3)
        def test_large(): cuda.Tensor(4)
        def test_failing():
            held = cuda.Tensor(3)
            assert not held
        def test_small(): cuda.Tensor(1)
        """,
        card(0),
    )
    project.shardctl("run", "--gpus", "0", "-j2", "--keep=file", code=1)
    tests = gpus.recorded(project)["cuda:Fake A"]
    assert tests["test_late"]["seconds"][0] >= 0.3
    peaks = {name: timing.get("gpu_memory", 0) / 1e9 for name, timing in tests.items()}
    assert peaks == {"test_late": 0, "test_large": 4, "test_failing": 3, "test_small": 1}


@pytest.mark.parametrize("workers", [1, 2])
def test_tests_cannot_tell_that_their_gpu_is_watched(project, suite, workers):
    suite(
        """
        def test_initialises_without_a_context(): cuda.init()
        def test_still_has_none(): assert not cuda.contexts
        def test_allocates(): cuda.Tensor(4)
        def test_reads_the_peak(): assert cuda.max_memory_allocated() == 4e9
        """,
        card(0),
    )
    project.shardctl("run", "--gpus", "0", "-j", workers, "--keep=file")


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED at CUDACachingAllocator.cpp",
        "\n\n-- Process 1 terminated with the following error:\nOutOfMemoryError: CUDA",
    ],
)
def test_out_of_memory_is_known_in_each_spelling_and_behind_another_error(text):
    wrapper = ValueError("could not load the model")
    assert not is_out_of_memory(wrapper)
    wrapper.__cause__ = RuntimeError(text)
    assert is_out_of_memory(wrapper)


def test_a_test_that_pretends_to_have_a_gpu_is_left_alone(project, suite):
    suite(
        """
        def test_mock(monkeypatch):
            monkeypatch.setattr(cuda, "is_initialized", lambda: True)
        """
    )
    project.shardctl("run")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_dead_context_fails_only_the_test_that_caused_it(project, suite, workers):
    suite(
        """
        @pytest.fixture
        def faulty():
            yield
            cuda.launch(fault=True)

        @pytest.mark.parametrize("n", range(6))
        def test_n(n, request):
            cuda.launch(fault=n == 1)
            if n == 3:
                request.getfixturevalue("faulty")
        """,
        card(0),
    )
    done = project.shardctl("run", "--gpus", "auto", "-j", workers, code=1)
    assert "device-side assert" in done.out
    tests = gpus.recorded(project)["cuda:Fake A"]
    assert "".join(tests[f"test_n[{n}]"]["outcomes"] for n in range(6)) == "pfpfpp"


@pytest.mark.parametrize("stop", [[], ["-x"]])
def test_out_of_memory_beside_another_is_retried_alone_and_then_avoided(project, suite, stop):
    suite(
        """
        FIRST = "FIRST" in os.environ

        def test_a():
            held = cuda.Tensor(6)
            if FIRST:
                meet("held", 2), meet("tried", 2)
            time.sleep(0.2)

        def test_b():
            if FIRST:
                meet("held", 2)
            try:
                held = cuda.Tensor(6)
            finally:
                meet("tried", 2)
            time.sleep(0.2)
        """,
        card(0),
    )
    seed_evenly(project, "test_a", "test_b")
    command = "run", "--gpus", "auto", "--workers-per-gpu", 2, *stop
    done = project.shardctl(*command, env={"FIRST": "1"})
    assert "test_b will run again, alone" in done.err
    assert "WITHDRAWN test_a.py::test_b - it ran out of GPU memory" in done.out
    assert len(gpus.spans(project)) == 3
    project.shardctl(*command)
    first, second = gpus.spans(project)
    assert not first.overlaps(second)


def test_out_of_memory_alone_is_a_failure(project, suite):
    suite("def test_a(): cuda.Tensor(11)", card(0))
    project.shardctl("run", "--gpus", "auto", "--workers-per-gpu", 2, code=1)
    assert len(project.ran()) == 1


def test_different_gpus_have_their_own_profiles_and_share_what_they_know_of_memory(project, suite):
    suite(
        """
        @pytest.mark.parametrize("n", range(2))
        def test_n(n): meet("all", 2)

        @pytest.mark.shardctl(gpu_memory="20GB" if "DECLARE" in os.environ else None)
        @pytest.mark.parametrize("n", range(4))
        def test_large(n): cuda.Tensor(20), time.sleep(0.06)
        """,
        card(0),
        card(1, "Fake B", 40),
    )
    seed_evenly(project, "test_n[0]", "test_n[1]")
    project.shardctl("run", "--gpus", "auto", env={"DECLARE": "1"})
    counts = {name: len(tests) for name, tests in gpus.recorded(project).items()}
    assert (counts["cuda:Fake A"], counts["cuda:Fake B"]) == (1, 5)
    project.shardctl("run", "--gpus", "auto", "--", "-k", "large")
    assert {span.visible for span in gpus.spans(project) if "large" in span.test} == {"GPU-1000"}


def test_a_slow_gpu_leaves_long_tests_to_one_that_history_shows_to_be_far_faster(project, suite):
    suite(PAIR.replace('meet("all", 2)', "pass"), card(0), card(1, "Fake B"))
    with editing(project.store) as store:
        for profile, seconds in (("cuda:Fake A", 1000), ("cuda:Fake B", 10)):
            for n in range(2):
                timing = Timing([seconds], [0], "p")
                store.profile(profile).tests[f"test_a.py::test_n[{n}]"] = timing
    project.shardctl("run", "--gpus", "auto")
    assert [span.visible for span in gpus.spans(project)] == ["GPU-1000"] * 2


@pytest.mark.parametrize("workers", [1, 3])
def test_a_test_for_two_gpus_has_them_to_itself_in_a_fresh_process(project, suite, workers):
    suite(
        """
        def test_before(): time.sleep(0.1)

        @pytest.mark.shardctl(gpus=2)
        def test_two(): cuda.Tensor(2, device=1), time.sleep(0.2)

        @pytest.mark.parametrize("n", range(6))
        def test_n(n): time.sleep(0.1)
        """,
        *map(card, range(3)),
    )
    project.shardctl("run", "--gpus", "auto", "-j", workers)
    *others, two = sorted(gpus.spans(project), key=lambda span: span.test)
    pair = set(two.visible.split(","))
    assert len(pair) == 2
    assert not any("," in span.visible or span.pid == two.pid for span in others)
    assert not any(span.visible in pair and span.overlaps(two) for span in others)
    assert gpus.recorded(project)["cuda:Fake A"]["test_two"]["gpu_memory"] == 2e9


@pytest.mark.parametrize(
    "command",
    [
        ["shardctl", "run", "--gpus", "auto"],
        ["shardctl", "run", "--gpus", "auto", "-j", "2"],
        ["pytest", "--shardctl"],
    ],
    ids=["alone", "pool", "pytest"],
)
def test_a_need_that_cannot_be_met_is_reported(project, suite, command):
    suite(
        """
        @pytest.mark.shardctl(gpus=2)
        def test_two(): pass

        @pytest.mark.shardctl(gpu_memory="20GB")
        def test_large(): pass

        @pytest.mark.skip
        @pytest.mark.shardctl(gpus=8)
        def test_skipped(): pass

        @pytest.mark.shardctl(gpus=1, gpu_memory="2GB")
        def test_fits(): pass
        """,
        card(0),
    )
    done = project.call(*command, code=1)
    assert "needs 2 GPUs, and this run has Fake A" in done.out
    assert "needs 1 GPU with" in done.out
    assert project.ran() == ["test_a.py::test_fits"]
    assert gpus.recorded(project)["cuda:Fake A"]["test_skipped"]["outcomes"] == "s"


@pytest.mark.parametrize("cards", [[], [card(0)]], ids=["cpu", "gpu"])
def test_an_exclusive_test_runs_alone(project, suite, cards):
    suite(
        """
        @pytest.mark.parametrize("n", range(2))
        def test_first(n): meet("all", 2)

        @pytest.mark.shardctl(exclusive=True, gpu_memory="1GB")
        def test_x(): time.sleep(0.3)

        @pytest.mark.parametrize("n", range(8))
        def test_n(n): time.sleep(0.06)
        """,
        *cards,
    )
    seconds = {"test_first[0]": 50, "test_first[1]": 50, "test_x": 2}
    seconds |= {f"test_n[{n}]": 1 for n in range(8)}
    project.seed({f"test_a.py::{name}": value for name, value in seconds.items()})
    project.shardctl("run", "-j", 2, *(["--gpus", "auto"] if cards else []))
    *others, exclusive = sorted(gpus.spans(project), key=lambda span: span.test)
    assert len(others) == 10
    assert not any(map(exclusive.overlaps, others))
