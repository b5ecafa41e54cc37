"""Which tests may run side by side on a machine's GPUs."""

from shardctl.scheduler.engine.gpu_sharing import Device, GpuSharing
from shardctl.scheduler.results.events import Needs

GB = 10**9
SMALL = Device("0", "GPU-0", "Small", 10 * GB)
TWIN = Device("1", "GPU-1", "Small", 10 * GB)
LARGE = Device("2", "GPU-2", "Large", 40 * GB)
NO_NEEDS = Needs()


def three_workers_on(device):
    return GpuSharing([device] if device else [], dict.fromkeys("abc", device))


def test_tests_share_a_gpu_while_they_and_the_contexts_fit():
    gpus = three_workers_on(SMALL)
    assert gpus.admit("a", NO_NEEDS, 4 * GB)
    assert gpus.admit("b", NO_NEEDS, 4 * GB)
    assert not gpus.admit("c", NO_NEEDS, 1 * GB)
    gpus.release("a")
    assert gpus.admit("c", NO_NEEDS, 1 * GB)


def test_a_test_that_seems_too_large_still_runs_alone():
    assert three_workers_on(SMALL).admit("a", NO_NEEDS, 99 * GB)


def test_unknown_memory_holds_nothing_back():
    gpus = three_workers_on(Device("0", "GPU-0", "Unified", 0))
    assert all(gpus.admit(worker, NO_NEEDS, 99 * GB) for worker in "abc")


def test_a_waiting_exclusive_test_is_not_overtaken_and_has_no_company():
    gpus = three_workers_on(SMALL)
    alone = Needs(exclusive=True)
    assert gpus.admit("a", NO_NEEDS, 0)
    assert not gpus.admit("b", alone, 0)
    assert not gpus.admit("c", NO_NEEDS, 0)
    gpus.release("a")
    assert not gpus.admit("c", NO_NEEDS, 0)
    assert gpus.admit("b", alone, 0)
    assert not gpus.was_crowded("b")


def test_only_tests_that_ran_together_on_a_gpu_were_crowded():
    for device, crowded in ((SMALL, True), (None, False)):
        gpus = three_workers_on(device)
        assert all(gpus.admit(worker, NO_NEEDS, 0) for worker in "ab")
        gpus.release("b")
        assert gpus.was_crowded("a") is crowded


def test_two_tests_that_each_want_both_gpus_take_turns():
    gpus = GpuSharing([SMALL, TWIN], {"a": SMALL, "b": TWIN})
    both = Needs(gpus=2)
    assert gpus.devices_for("b", both) == [TWIN, SMALL]
    assert gpus.admit("a", both, 0)
    assert not gpus.admit("b", both, 0)
    gpus.release("a")
    assert gpus.admit("b", both, 0)


def test_only_workers_whose_gpus_hold_the_declared_memory_are_able():
    gpus = GpuSharing([SMALL, LARGE], {"a": SMALL, "b": LARGE})
    assert gpus.able(Needs(gpu_memory=20 * GB)) == {"b"}
    assert not gpus.able(Needs(gpu_memory=50 * GB))
    assert not gpus.able(Needs(gpus=2, gpu_memory=20 * GB))


def test_a_fitting_gpu_without_a_worker_is_explained():
    gpus = GpuSharing([SMALL, LARGE], {"a": SMALL})
    needs = Needs(gpu_memory=20 * GB)
    assert not gpus.able(needs)
    assert "no worker is on such a GPU" in gpus.why_unable(needs)


def test_without_a_gpu_only_a_count_of_gpus_is_refused():
    assert three_workers_on(None).able(Needs(gpu_memory=GB))
    assert not three_workers_on(None).able(Needs(gpus=1))


def test_a_run_without_gpus_does_not_guess_at_the_cause():
    expected = "needs 2 GPUs, and this run has none (`shardctl run --gpus auto` says why)"
    assert three_workers_on(None).why_unable(Needs(gpus=2)) == expected
