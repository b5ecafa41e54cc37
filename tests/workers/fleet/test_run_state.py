"""An attempt's state in Redis, one step at a time: each must be harmless when it arrives twice."""

import copy
import time

import pytest

from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.scheduler.engine.batches import Batch
from shardctl.scheduler.engine.workers import WorkerInfo
from shardctl.scheduler.results.events import TryResult, Walk, Walked
from shardctl.scheduler.results.verdict import judge
from shardctl.workers.fleet.closing import advance
from shardctl.workers.fleet.link import Outage, RedisLink
from shardctl.workers.fleet.log_reader import LogReader, read_attempts
from shardctl.workers.fleet.maintenance import RunMaintainer
from shardctl.workers.fleet.membership import LostClaim, Membership, MemberUpdate
from shardctl.workers.fleet.records import (
    AttemptSpec,
    Estimates,
    StoredView,
    StreamEntry,
    SubmittedOptions,
)
from shardctl.workers.fleet.run_index import open_attempts
from shardctl.workers.fleet.run_state import RunState
from shardctl.workers.runs.attempt_logs import RunIdentity, first_line
from support.redis_server import RedisServer
from support.waiting import wait_until

BATCH = Batch(view="any")
ENTRY = StreamEntry("log", [TryResult(test="test_a.py::test_a", outcome="passed")])
VIEWS = {"digest": StreamEntry("log", view=StoredView("w/1", [], ordered=False))}


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def create(server, tmp_path):
    def create(attempt="one"):
        walk = Walk([], [], [], "", "")
        lead = first_line(RunIdentity(tmp_path, "run"))
        spec = AttemptSpec(order=SubmittedOptions(), lead=lead, walk=walk, walked=Walked(files={}))
        state = RunState(RedisLink(server.url, patience=0), attempt)
        return state if state.create(spec, Estimates(EstimatedSuite({}), set()), []) else None

    return create


def joined(state, machine="w", kind="cpu"):
    """A member that has collected. The first one thereby queues a planning job."""
    member = Membership(state, machine)
    member.apply(MemberUpdate(views=VIEWS, collected_on=[WorkerInfo(machine, kind=kind)]))
    return member


def dequeue(state):
    state.status()
    return state.queues()[0].dequeue().id


def advance_once(state, *kinds):
    """Take the next step while workers of these kinds are alive, and return the new status."""
    advance(state, state.status(), lambda: [WorkerInfo("w", kind=kind) for kind in kinds])
    return state.status()


def maintain_until(state, condition):
    maintainer = RunMaintainer(state.link, 0.2, lambda _: None)
    wait_until(lambda: maintainer.maintain([state]) or condition())


def test_only_the_first_creates_a_run(create):
    assert create() is not None
    assert create("two") is None
    assert create("one") is not None


def test_a_view_that_the_run_has_is_neither_stored_nor_planned_again(create):
    state = create()
    joined(state)
    joined(state, "v")
    status = state.status()
    assert (status.entries, status.queued, status.views) == (1, 1, 2)


def test_a_change_whose_answer_was_lost_counts_once(create):
    state = create()
    member = joined(state)
    change = MemberUpdate([ENTRY], last=[BATCH], finished=[dequeue(state)])
    copy.copy(member).apply(change)
    member.apply(change)
    status = state.status()
    assert (status.entries, status.queued, status.open_jobs) == (2, 1, 1)


def test_a_log_is_never_stored_with_a_gap(create):
    state = create()
    member = joined(state)
    member._changes += 1  # As after a restart of Redis from an older copy.
    with pytest.raises(LostClaim):
        member.apply(MemberUpdate([ENTRY]))
    assert state.status().entries == 1


def test_whoever_takes_a_job_over_silences_the_machine_that_had_it(create):
    state = create()
    member = joined(state)
    other = joined(state, "v")
    job = dequeue(state)
    assert member.take(job).member == ""
    assert other.take(job).member == member.id
    with pytest.raises(LostClaim):
        member.apply(MemberUpdate([ENTRY], finished=[job]))
    other.apply(MemberUpdate(finished=[job]))
    assert joined(state, "u").take(job) is None


def test_a_run_waits_for_a_first_view_and_is_done_once_its_members_have_left(create, server):
    state = create()
    member = Membership(state, "w")
    member.apply(MemberUpdate([ENTRY]))
    assert advance_once(state).phase == "running"
    member.apply(MemberUpdate(views=VIEWS, collected_on=[WorkerInfo("w", kind="cpu")]))
    assert advance_once(state).phase == "running"
    member.apply(MemberUpdate(finished=[dequeue(state)]))
    assert advance_once(state).phase == advance_once(state).phase == "closing"
    member.leave({})
    assert advance_once(state).phase == "done"
    assert server.client.keys("shardctl:rq:*") == []


def test_a_run_does_not_close_over_work_that_came_after_it_was_seen_empty(create):
    state = create()
    member = joined(state)
    member.apply(MemberUpdate(finished=[dequeue(state)]))
    empty = state.status()
    member.apply(MemberUpdate(last=[BATCH]))
    advance(state, empty, list)
    assert state.status().phase == "running"


def test_a_run_waits_for_each_kind_of_worker_and_then_reviews_its_skips(create):
    state = create()
    member = joined(state)
    member.apply(MemberUpdate(finished=[dequeue(state)]))
    assert (advance_once(state, "cpu", "gpu").phase, state.status().queued) == ("running", 0)
    joined(state, "v", kind="gpu")
    status = advance_once(state, "cpu", "gpu")
    assert (status.phase, status.queued) == ("running", 1)
    member.apply(MemberUpdate(finished=[dequeue(state)], reviewed=status.news))
    assert advance_once(state, "cpu", "gpu").phase == "closing"


def test_a_job_whose_worker_died_as_it_dequeued_it_is_queued_again(create):
    state = create()
    joined(state)
    job = dequeue(state)
    maintain_until(state, lambda: state.status().queued)
    assert [(queue.head, queue.is_orphaned) for queue in state.status().waiting] == [(job, True)]


def test_a_job_that_was_evicted_ends_the_run_with_the_cause(create, server):
    state = create()
    joined(state)
    server.client.delete(f"shardctl:rq:job:{dequeue(state)}")
    maintain_until(state, lambda: state.status().phase == "done")
    assert "evicted" in state.status().ending


def test_a_lease_goes_by_the_server_s_clock_and_a_stale_lock_is_broken(create, server, monkeypatch):
    state = create()
    joined(state)
    state.status()
    queue = state.queues()[0]
    job = queue.dequeue()
    from rq.executions import Execution  # Only now, since shardctl gives RQ its key prefix.

    monkeypatch.setattr("rq.registry.current_timestamp", lambda: int(time.time()) - 3600)
    pipeline = state.link.redis.pipeline()
    Execution.create(job, 1, pipeline)
    job.prepare_for_execution("w", pipeline)
    pipeline.execute()
    assert not queue.started_job_registry.requeue_expired()
    server.client.set(queue.started_job_registry.cleanup_lock_key, 1, ex=200)
    wait_until(lambda: queue.started_job_registry.requeue_expired())
    assert queue.again.dequeue().losses == 1


@pytest.mark.parametrize("key", ["", ":phase", ":progress", ":log", ":jobs", ":members"])
def test_a_run_that_lost_a_key_is_gone_even_if_a_write_makes_the_key_anew(create, server, key):
    state = create()
    member = joined(state)
    member.apply(MemberUpdate([ENTRY]))
    server.client.delete(f"shardctl:attempt:one{key}")
    if key != ":phase":
        member.apply(MemberUpdate([ENTRY], last=[BATCH]))
    assert state.status().phase == "gone"


def test_a_failure_that_a_failover_has_lost_keeps_the_run_from_passing(create, server, tmp_path):
    state = create()
    started = copy.copy(state.spec.lead)
    started.writer, started.worker = "log", "w/1"
    joined(state).apply(MemberUpdate([StreamEntry("log", [started])]))
    older = {key: server.client.dump(key) for key in server.client.keys("shardctl:attempt:*")}
    failure = TryResult(test="test_a.py::test_a", outcome="failed")
    joined(state, "v").apply(MemberUpdate([StreamEntry("log", [failure])]))
    reader = LogReader(state, tmp_path)
    reader.read()
    for key, value in older.items():
        server.client.restore(key, 0, value, replace=True)
    joined(state, "u").apply(MemberUpdate([ENTRY]))
    state.end()
    run, _ = read_attempts([], reader, state.status())
    verdict = judge(run)
    assert verdict.code == 3
    assert "has lost the failures" in verdict.problems[0].message


def test_a_server_that_stays_away_makes_the_run_incomplete(create, server):
    state = create()
    server.kill()
    with pytest.raises(Outage, match="out of service") as caught:
        state.status()
    assert caught.value.exit_code == 3


def test_a_run_that_was_evicted_from_the_list_of_open_ones_returns_to_it(create, server):
    state = create()
    server.client.delete("shardctl:runs")
    maintain_until(state, lambda: open_attempts(state.link))
    assert server.client.ttl("shardctl:runs") > 0
