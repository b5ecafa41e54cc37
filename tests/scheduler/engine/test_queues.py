"""How the pool's queue and the fleet's batches order work."""

import pytest

from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.scheduler.engine.batches import Batch, form_batches
from shardctl.scheduler.engine.queues import TaskRequest, long_first
from shardctl.scheduler.engine.shared_queue import BatchRequest, SharedQueue
from shardctl.scheduler.engine.simulation import pool_seconds
from shardctl.scheduler.engine.tasks import IdSource, Place, Requirements, Task
from shardctl.scheduler.engine.workers import WorkerInfo, may_take

SOURCE = IdSource("w/1")
GB = 10**9


def tasks_of(*seconds, **fields):
    return [
        Task([f"t.py::{n}"], [estimate], SOURCE, **fields) for n, estimate in enumerate(seconds)
    ]


def makespan(predicted, actual, workers):
    names = [f"t.py::test_{n}" for n in range(len(predicted))]
    suite = EstimatedSuite(dict(zip(names, predicted, strict=True)))
    return pool_seconds(suite, dict(zip(names, actual, strict=True)), workers)


@pytest.mark.parametrize(
    ("seconds", "workers", "best"),
    [([1] * 10 + [10], 2, 10), ([1, 1, 9, 9], 2, 10), ([5, 4, 3, 3, 2, 1], 3, 6), ([3], 4, 3)],
)
def test_a_pool_balances_although_workers_hold_a_test_ahead(seconds, workers, best):
    assert makespan(seconds, seconds, workers) == best


def test_no_long_test_waits_behind_one_that_overruns():
    short = [0.001] * 10
    assert makespan([10, 9, 8, 7, *short], [30, 9, 8, 7, *short], 2) < 30.1


def test_a_batch_of_tests_that_were_thought_short_is_shared_out_again():
    assert makespan([0.001] * 400, [1] * 40 + [0.001] * 360, 4) < 12


def test_tests_that_share_an_expensive_fixture_start_early_and_together():
    cheap = tasks_of(0.01, 1)
    sharing = tasks_of(0.01, 0.01, fixture="class:a::model", setup_seconds=5)
    assert long_first([*cheap, *sharing]) == [*sharing, cheap[1], cheap[0]]


def test_a_preference_that_no_worker_meets_is_dropped():
    small = WorkerInfo("small", Place("a"), [10 * GB])
    large = WorkerInfo("large", Place("b"), [40 * GB])

    def takers(requirements):
        return [w.name for w in (small, large) if may_take(w.name, requirements, [small, large])]

    assert takers(Requirements(gpu_memory=20 * GB)) == ["large"]
    assert takers(Requirements(gpu_memory=20 * GB, avoid="large")) == ["large"]
    assert takers(Requirements(gpus=2, only="gone")) == ["small", "large"]
    assert takers(Requirements(avoid_place=Place("b"))) == ["small"]


def test_batches_hold_every_test_once_long_ones_first_and_each_before_a_short_one():
    tasks = tasks_of(*[0.01] * 500, 50, 60)
    batches = form_batches(tasks, workers=4, ordered=False)
    tests = [task.tests[0] for batch in batches for task in batch.tasks]
    assert sorted(tests) == sorted(task.tests[0] for task in tasks)
    assert [[t.seconds for t in batch.tasks] for batch in batches[:2]] == [[60, 0.01], [50, 0.01]]


def test_batches_keep_an_order_that_a_plugin_has_made():
    tasks = tasks_of(*[0.01] * 50, 60)
    batches = form_batches(tasks, workers=4, ordered=True)
    assert [task.tests for batch in batches for task in batch.tasks] == [t.tests for t in tasks]


def request(now):
    return TaskRequest("w/1", now, None, lambda task: True, lambda *_: True, {}, {})


def test_a_batch_that_runs_over_goes_back_and_its_job_ends_with_the_last_task_held():
    queue = SharedQueue()
    assert queue.take(request(0)) is None
    assert queue.take_outbox([]).wants == [BatchRequest("w/1", is_idle=True)]
    queue.deliver("w/1", "job", Batch.of(tasks_of(1, 1, 1)), 0)
    held = queue.take(request(0))
    assert queue.take(request(10)) is None
    outbox = queue.take_outbox(held)
    assert [len(batch.tasks) for batch in outbox.first] == [1, 1]
    assert (outbox.handed_back, outbox.finished) == ({"job": ["t.py::1", "t.py::2"]}, [])
    assert queue.take_outbox([]).finished == ["job"]
