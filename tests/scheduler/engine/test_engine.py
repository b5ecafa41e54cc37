"""The engine's decisions, stepped by hand."""

from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardctl.scheduler.engine import messages
from shardctl.scheduler.engine.gpu_sharing import Device
from shardctl.scheduler.results.events import Needs, Problem
from support.stepping import Stepper

GB = 10**9
GPUS = [Device(str(n), f"GPU-{n}", "Fake", 10 * GB) for n in range(2)]
OTHER_KIND = Device("1", "GPU-1", "Other", 10 * GB)


def suite(count, seconds=1.0):
    return {f"t.py::test_{n}": seconds for n in range(count)}


def failing(*names):
    return lambda worker, test, process: "failed" if test in names else "passed"


def test_a_failure_stands_unless_the_user_asked():
    run = Stepper(suite(4))
    run.outcome = failing("t.py::test_1")
    run.finish()
    assert Counter(outcome for _, outcome in run.recorded()) == {"passed": 3, "failed": 1}
    assert [order.label for order in run.given(messages.Relabel)] == [None]
    assert run.engine.failures == 1


def test_a_retry_has_a_fresh_process_that_imports_only_its_file():
    run = Stepper(suite(4), workers=1, retries=2, quarantine={"t.py::test_1"})
    run.outcome = failing("t.py::test_1")
    run.finish()
    assert [order.label for order in run.given(messages.Relabel)] == [
        "rerun",
        "rerun",
        "quarantined",
    ]
    assert run.processes[1:] == [["t.py::test_1"]] * 2
    assert [order.files for order in run.given(messages.StartProcess)] == [None, ["t.py"], ["t.py"]]
    assert run.engine.failures == 0


def test_a_group_is_retried_whole():
    needs = {f"t.py::test_{n}": Needs(group="g") for n in (0, 2)}
    run = Stepper(suite(3), workers=1, needs=needs, retries=1)
    run.outcome = lambda worker, test, process: "failed" if test[-1] == "2" else "passed"
    assert run.finish().processes[1] == ["t.py::test_0", "t.py::test_2"]


def test_after_a_crash_the_rest_runs_once_in_a_new_process():
    run = Stepper(suite(20, 0.001), workers=1)
    run.outcome = lambda worker, test, process: "crashed" if test[-2:] == "_3" else "passed"
    assert [test for test, _ in run.finish().recorded()] == run.tests
    assert len(run.processes) == 2


def test_maxfail_counts_only_failures_that_stand():
    run = Stepper(suite(9), workers=1, maxfail=1, quarantine={"t.py::test_0"})
    run.outcome = failing("t.py::test_0", "t.py::test_3")
    assert run.finish().recorded()[-1] == ("t.py::test_3", "failed")
    assert [order.reason for order in run.given(messages.StopAll)] == ["stopping after 1 failure"]


def test_a_worker_that_never_starts_is_given_up_on_and_fails_the_run_only_if_it_is_the_last():
    run = Stepper(suite(2))
    for worker in "12":
        for _ in range(3):
            run.end(worker, problem=Problem(message="it died"), died=True)
    assert [order.worker for order in run.given(messages.Retire)] == ["1", "2"]
    assert [order.event.message for order in run.given(messages.Record)] == [
        "gave up on worker 2: it died 3 times in a row"
    ]
    assert run.engine.finished


def test_the_two_longest_tests_go_to_two_workers_although_one_collects_first():
    run = Stepper(suite(2, 60))
    run.step("1")
    assert run.waiting("1") == messages.RunTasks(
        "1", [["t.py::test_0"]], None, pytest.approx(120.05)
    )


def test_a_short_test_waits_behind_a_long_one_so_that_no_long_one_does():
    run = Stepper({**suite(4, 60), "t.py::short": 0.001})
    run.step("1")
    assert (run.waiting("1").tasks, run.waiting("1").following) == (
        [["t.py::test_0"]],
        "t.py::short",
    )


def fails_only_on_worker_2(worker, test, process):
    return "failed" if worker == "2" else "passed"


@pytest.mark.parametrize(
    ("devices", "withdrawn"),
    [(GPUS, True), ((), False), ([GPUS[0], OTHER_KIND], False)],
    ids=["another device", "the same cpu", "another kind of device"],
)
def test_a_broken_worker_is_stopped_and_its_failures_withdrawn_only_for_a_like_device(
    devices, withdrawn
):
    run = Stepper(suite(60), devices=devices)
    run.outcome = fails_only_on_worker_2
    run.finish()
    failed = {test for test, outcome in run.recorded() if outcome == "failed"}
    assert 3 <= len(failed) <= 5
    assert [order.worker for order in run.given(messages.Retire)] == ["2"]
    assert len(run.given(messages.Withdraw)) == (len(failed) if withdrawn else 0)
    assert run.engine.failures == (0 if withdrawn else len(failed))


def test_failures_that_an_earlier_test_caused_stand():
    run = Stepper(suite(60), devices=GPUS)
    run.outcome = lambda worker, test, process: "failed" if "t.py::test_0" in process else "passed"
    run.finish()
    assert run.engine.failures >= 8
    assert not run.given(messages.Withdraw) + run.given(messages.Retire)
    assert sorted(test for test, _ in run.recorded()) == sorted(run.tests)


def test_tests_that_fail_everywhere_cost_no_new_process():
    run = Stepper(suite(60), devices=GPUS)
    run.outcome = lambda worker, test, process: "failed"
    assert run.finish().engine.failures == 60
    assert len(run.processes) == 2


def test_a_skip_on_another_worker_withdraws_nothing():
    run = Stepper(suite(60), devices=GPUS)
    run.outcome = lambda worker, test, process: "failed" if worker == "2" else "skipped"
    assert not run.finish().given(messages.Withdraw)


def test_out_of_memory_is_withdrawn_only_beside_another_test():
    run = Stepper(suite(2, 60), devices=GPUS[:1])
    run.outcome = lambda worker, test, process: "starved" if test[-1] == "0" else "passed"
    run.finish()
    assert [order.label for order in run.given(messages.Relabel)] == ["rerun", None]
    assert [order.test for order in run.given(messages.Withdraw)] == ["t.py::test_0"]
    assert run.engine.failures == 1


def test_a_test_waits_until_its_memory_is_free():
    needs = dict.fromkeys(suite(2), Needs(gpu_memory=6 * GB))
    run = Stepper(suite(2, 60), devices=GPUS[:1], needs=needs)
    run.step("1")
    run.step("2")
    assert run.waiting("2") is None
    run.step("1")
    assert run.waiting("2").tasks == [["t.py::test_1"]]
    assert "worker 2 waits, since t.py::test_1 does not fit yet" in run.log


def test_a_function_whose_ids_differ_runs_once_in_one_process_also_after_a_crash():
    run = Stepper({})
    run.collects = lambda worker: [f"t.py::test[{len(run.processes)}-{n}]" for n in range(4)]
    run.outcome = lambda worker, test, process: "crashed" if test[-2] == "1" else "passed"
    last_process = [test[-2] for test in run.finish().processes[-1]]
    assert last_process == ["0", "2", "3"]


def test_tests_that_only_a_later_process_has_are_run_there():
    run = Stepper(suite(3))
    run.collects = lambda worker: run.tests[: 1 + int(worker)]
    assert sorted(test for test, _ in run.finish().recorded()) == run.tests


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seconds=st.lists(st.sampled_from([0.001, 0.04, 1, 60]), min_size=1, max_size=40),
    outcomes=st.lists(
        st.sampled_from(["passed"] * 3 + ["failed", "crashed"]), min_size=40, max_size=40
    ),
    groups=st.lists(st.sampled_from([None] * 4 + ["a", "b"]), min_size=40, max_size=40),
    workers=st.integers(1, 4),
    ordered=st.booleans(),
    recycle_after=st.sampled_from([None, 3]),
)
def test_every_test_is_recorded_once_and_each_process_keeps_its_promises(
    seconds, outcomes, groups, workers, ordered, recycle_after
):
    tests = {f"t.py::test[{n}]": estimate for n, estimate in enumerate(seconds)}
    needs = {test: Needs(group=group) for test, group in zip(tests, groups, strict=False) if group}
    run = Stepper(tests, workers=workers, needs=needs, ordered=ordered, recycle_after=recycle_after)
    run.outcome = lambda worker, test, process: outcomes[run.tests.index(test)]
    run.finish()
    assert sorted(test for test, _ in run.recorded()) == sorted(tests)
    for worker in map(str, range(1, workers + 1)):
        orders = run.given(messages.RunTasks | messages.StartProcess)
        own = [order for order in orders if order.worker == worker]
        for order, then in pairwise(own):
            if isinstance(order, messages.RunTasks) and isinstance(then, messages.RunTasks):
                assert then.tasks[0][0] == order.following
    if ordered and not any(order.unreported for order in run.given(messages.RunTasks)):
        assert all(process == sorted(process, key=run.tests.index) for process in run.processes)
