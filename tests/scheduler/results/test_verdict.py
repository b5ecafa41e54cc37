"""Verdicts and merges on logs made up to order."""

import itertools
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from shardctl.durations.store.contents import StoreContents
from shardctl.durations.store.dumping import dump_store
from shardctl.scheduler.results.events import (
    Collected,
    Finished,
    Started,
    TryResult,
    Voided,
    Walked,
)
from shardctl.scheduler.results.runlog import Log, LogWriter, read_log, read_started
from shardctl.scheduler.results.runs import assemble
from shardctl.scheduler.results.save_timings import add_verdict
from shardctl.scheduler.results.verdict import judge

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
serials = itertools.count(1)


def shard_log(shard, outcomes, elsewhere=(), **fields):
    """The log of a shard of two that holds `outcomes`' tests of the one file."""
    serial = next(serials)
    fields = {"writer": str(serial), "attempt": str(serial), "time": float(serial), **fields}
    started = Started(
        format="shardctl-run",
        version=1,
        run="r",
        plan="p",
        checkout="c",
        shard=shard,
        shards=2,
        **fields,
    )
    return Log(
        Path(f"{serial}.jsonl"),
        started,
        [
            Walked(files={"a": 1}, share=["a"]),
            Collected(file="a", tests=list(outcomes), elsewhere=list(elsewhere)),
            *(
                TryResult(test=test, outcome=outcome, seconds=1.0)
                for test, outcome in outcomes.items()
            ),
            Finished(time=serial + 1.0),
        ],
    )


def green_logs():
    return [
        shard_log(1, {"a::t1": "passed", "a::t2": "skipped"}, ["a::t3"]),
        shard_log(2, {"a::t3": "passed"}, ["a::t1", "a::t2"]),
    ]


def verdict_on(*logs):
    (run,) = assemble(logs)
    return judge(run)


def test_a_run_that_has_lost_a_walk_a_result_or_an_ending_is_incomplete():
    assert verdict_on(*green_logs()).code == 0
    for shard, position in itertools.product(range(2), range(5)):
        logs = green_logs()
        events = logs[shard].events
        if position < len(events) and not isinstance(events[position], Collected):
            del events[position]
            assert verdict_on(*logs).code == 3


def test_a_log_cut_at_any_byte_is_incomplete(tmp_path):
    first, second = green_logs()
    writer = LogWriter.begin(tmp_path, second.started)
    for event in second.events:
        writer.write(event)
    writer.close()
    whole = writer.path.read_bytes()
    for size in range(len(whole) - 1):
        writer.path.write_bytes(whole[:size])
        readable = [read_log(writer.path)] if read_started(writer.path) else []
        assert verdict_on(first, *readable).code == 3


def test_a_known_failure_wins_over_a_missing_shard():
    assert verdict_on(shard_log(1, {"a::t1": "failed"})).code == 1


def test_a_rerun_that_dies_is_not_saved_by_an_earlier_pass():
    again = green_logs()[1]
    del again.events[2:]
    first, second = green_logs()
    again.started.ci_attempt = 2
    assert verdict_on(first, second, again).not_run == ["a::t3"]


def test_another_python_does_not_pass_for_a_rerun():
    failed = shard_log(2, {"a::t3": "failed"}, environment="older")
    assert verdict_on(failed, *green_logs()).code == 1


def test_one_result_counts_when_a_worker_presumed_dead_reports_late():
    first, second = green_logs()
    late = shard_log(
        2, {"a::t3": "crashed"}, ["a::t1", "a::t2"], attempt=second.started.attempt, worker="1"
    )
    second.events[2].retry = 1
    assert verdict_on(first, second, late).counts() == {"passed": 2, "skipped": 1}


def test_a_voided_result_is_no_result_and_no_sample():
    first, second = green_logs()
    second.events.insert(3, Voided(tests=["a::t3"], reason=""))
    verdict, store = verdict_on(first, second), StoreContents()
    assert (verdict.not_run, add_verdict(store, verdict)) == (["a::t3"], 2)


def test_tests_that_only_another_shard_can_see_are_missed():
    owner = shard_log(1, {"a::t[cpu]": "passed"})
    verdict = verdict_on(owner, shard_log(2, {}, ["a::t[cpu]", "a::t[cuda]"]))
    assert (verdict.code, verdict.not_run, verdict.disputed) == (3, ["a::t[cuda]"], {"a::t"})


@seeded
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), max_size=6))
def test_however_a_run_is_merged_in_parts_each_sample_counts_once(parts):
    logs, store = green_logs(), StoreContents()
    for shard, length in parts:
        log = logs[shard]
        add_verdict(store, verdict_on(Log(log.path, log.started, log.events[:length])))
    add_verdict(store, verdict_on(*logs))
    assert [timing.seconds for timing in store.profiles["cpu"].tests.values()] == [[1.0]] * 3
    stored = dump_store(store)
    assert (add_verdict(store, verdict_on(*logs, *logs)), dump_store(store)) == (0, stored)
