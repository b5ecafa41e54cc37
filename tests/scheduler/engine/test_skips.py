"""Which skipped tests go to which other kind of worker."""

from shardctl.scheduler.engine.skips import SkipRecord
from shardctl.scheduler.engine.tasks import Requirements, Task
from shardctl.scheduler.engine.workers import WorkerInfo
from shardctl.scheduler.results.events import TryResult

KINDS = {"a": WorkerInfo("a", gpus=[0]), "b": WorkerInfo("b", gpus=[0]), "cpu": WorkerInfo("c")}
TEST = "test_a.py::test_a"


def next_round(results, tasks=None, offers=()):
    """Each result is a kind, a test, an outcome and, for a retry, the number of that retry."""
    record = SkipRecord()
    for kind, test, outcome, *retry in results:
        record.add_result(kind, TryResult(test=test, outcome=outcome, retry=sum(retry)))
    for kind, test in offers:
        record.add_offer(kind, test, 0)
    by_kind = record.tasks_by_kind(tasks or [Task([TEST], [1.0])], KINDS, dict.fromkeys(KINDS, 1))
    return {kind: [(task.tests, task.retry) for task in own] for kind, own in by_kind.items()}


def test_a_skip_goes_to_one_further_kind_at_a_time_until_the_test_has_run():
    results = [("cpu", TEST, "skipped")]
    assert next_round(results) == {"a": [([TEST], 0)]}
    assert next_round([*results, ("a", TEST, "passed")]) == {}
    assert next_round([*results, ("a", TEST, "xfailed")]) == {"b": [([TEST], 0)]}


def test_a_kind_is_asked_once_even_if_it_gives_no_result():
    assert next_round([("cpu", TEST, "skipped")], offers=[("a", TEST), ("b", TEST)]) == {}


def test_a_kind_without_the_hardware_is_not_asked():
    needs_gpu = Task([TEST], [1.0], requirements=Requirements(gpus=1))
    assert next_round([("a", TEST, "skipped"), ("b", TEST, "skipped")], [needs_gpu]) == {}


def test_a_retry_that_was_skipped_is_tried_where_it_can_run():
    assert next_round([("a", TEST, "failed"), ("cpu", TEST, "skipped", 1)]) == {"a": [([TEST], 1)]}


def test_a_group_runs_again_whole():
    group = ["test_a.py::test_first", TEST]
    results = [("cpu", group[0], "passed"), ("cpu", TEST, "skipped")]
    assert next_round(results, [Task(group, [1.0, 1.0], sequence=group)]) == {"a": [(group, 0)]}


def test_a_function_that_was_skipped_under_other_ids_is_tried_whole():
    planned = [f"{TEST}[1]", f"{TEST}[2]"]
    results = [("cpu", f"{TEST}[3]", "skipped"), ("cpu", f"{TEST}[4]", "passed")]
    assert next_round(results, [Task(planned, [1.0, 1.0])]) == {"a": [(planned, 0)]}
