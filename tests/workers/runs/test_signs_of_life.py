"""The logs of a shard that is killed in a long silence tell about how long it ran."""

from pathlib import Path

import pytest

from shardctl.durations.store.contents import StoreContents
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runlog import Log
from shardctl.scheduler.results.runs import assemble, read_runs
from shardctl.scheduler.results.save_timings import add_verdict
from shardctl.scheduler.results.verdict import ExitCode, judge
from shardctl.workers.runs.signs_of_life import Silence
from support.waiting import wait_until


def signs(seconds, *, events_a_second=0):
    """When they are written, if the supervisor looks once a second."""
    silence, written = Silence(began=0), []
    for moment in range(seconds):
        if silence.needs_sign(moment, len(written) + moment * events_a_second):
            written.append(moment)
    return written


def test_an_hours_hang_adds_few_lines_and_a_busy_run_none():
    assert len(signs(3600)) < 70
    assert signs(3600, events_a_second=1) == []


@pytest.mark.parametrize("killed", [25, 300, 20_000])
def test_the_last_sign_is_near_the_kill(killed):
    assert killed - signs(killed)[-1] <= min(max(killed / 10, 2), 120) + 1


@pytest.mark.parametrize("workers", [1, 2])
def test_merge_counts_the_hang_of_a_killed_shard(project, workers):
    def sign_during_the_hang():
        for run in read_runs(project.root.glob(".shardctl/runs/*/*.jsonl")):
            (attempt,) = run.attempts
            for began in attempt.all(events.Began):
                for alive in attempt.all(events.Alive):
                    if alive.time > began.time + 1:
                        return alive.time - attempt.started.time
        return None

    project.write("test_a.py", "import time\ndef test_hangs(): time.sleep(600)")
    with project.start("shardctl", "run", "-j", workers) as run:
        try:
            wait_until(project.witnessed)
            lived = wait_until(sign_during_the_hang)
        finally:
            run.kill()
    (suite,) = project.shardctl("merge", "--format=json", code=ExitCode.INCOMPLETE).json["suites"]
    (shard,) = suite["shards"]
    assert not shard["finished"]
    assert shard["seconds"] >= lived


def log_of(writer, time, *logged):
    started = events.Started(
        format=events.FORMAT,
        version=events.VERSION,
        run="run",
        writer=writer,
        attempt=writer,
        time=time,
        plan="plan",
        checkout="checkout",
        selection=".",
    )
    walked = events.Walked(files={"a.py": 1}, share=["a.py"], roots=[""])
    collected = events.Collected(file="a.py", tests=["a.py::t"])
    return Log(Path(writer), started, [walked, collected, *logged])


@pytest.mark.parametrize(("time", "code"), [(130, ExitCode.PASSED), (110, ExitCode.INCOMPLETE)])
def test_a_pass_replaces_a_hung_attempt_only_if_it_began_after_its_last_sign(time, code):
    hung = log_of("hung", 100, events.Began(test="a.py::t", time=101), events.Alive(time=125))
    result = events.TryResult(test="a.py::t", outcome="passed", time=time)
    passed = log_of("passed", time, result, events.Finished(time=time + 1))
    assert judge(*assemble([hung, passed])).code == code


def test_a_log_that_has_gained_only_signs_of_life_is_not_merged_again():
    store, began = StoreContents(), events.Began(test="a.py::t", time=101)
    for logged in ([began], [began, events.Alive(time=105), events.Alive(time=110)]):
        add_verdict(store, judge(*assemble([log_of("hung", 100, *logged)])))
    assert len(store.runs) == 1
