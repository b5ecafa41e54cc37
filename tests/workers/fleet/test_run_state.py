"""The scripts, one step at a time: each must be harmless when it arrives twice."""

import copy

import pytest

from shardctl.durations.suite import Suite
from shardctl.scheduler.engine.batches import Batch
from shardctl.scheduler.results.events import Result, Walk, Walked
from shardctl.workers.fleet.link import Link, Outage
from shardctl.workers.fleet.records import Entry, Estimates, Order, Spec, View
from shardctl.workers.fleet.run_state import Change, LostClaim, Membership, RunState, open_attempts
from shardctl.workers.runs.journal import Identity, first_line
from support.redis_server import RedisServer

BATCH = Batch(view="any")
ENTRY = Entry("log", [Result(test="test_a.py::test_a", outcome="passed")])
VIEWS = {"digest": Entry("log", view=View("w/1", [], ordered=False))}


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def create(server, tmp_path):
    def create(attempt="one"):
        walk = Walk([], [], [], "", "")
        lead = first_line(Identity(tmp_path, "run"))
        spec = Spec(order=Order(), lead=lead, walk=walk, walked=Walked(files={}))
        state = RunState(Link(server.url, patience=0), attempt)
        return state if state.create(spec, Estimates(Suite({}), set()), []) else None

    return create


def joined(state, machine="w"):
    member = Membership(state, machine)
    member.apply(Change(views=VIEWS))
    return member


def resending(member):
    """The same member, as if the answer to its next call had been lost."""
    twin = copy.copy(member)
    twin._jobs = set(member._jobs)
    return twin


def test_only_the_first_creates_a_run(create):
    assert create() is not None
    assert create("two") is None
    assert create("one") is not None


def test_a_view_that_the_run_has_is_neither_stored_nor_planned_again(create):
    state = create()
    joined(state), joined(state, "v")
    assert (state.entry_count(), state.standing().queued, state.standing().views) == (1, 1, 2)


def test_a_repeated_claim_or_change_counts_once(create):
    state = create()
    member = joined(state)
    job = resending(member).claim().job
    assert member.claim().job == job
    change = Change([ENTRY], last=[BATCH], finished=[job])
    resending(member).apply(change)
    member.apply(change)
    assert (state.entry_count(), state.standing().queued) == (2, 1)


def test_a_log_is_never_stored_with_a_gap(create):
    state = create()
    member = joined(state)
    member._changes += 1  # As after a restart of Redis from an older copy.
    with pytest.raises(LostClaim):
        member.apply(Change([ENTRY]))
    assert state.entry_count() == 1


def test_a_reaped_machine_can_neither_report_nor_claim_and_loses_all_its_jobs(create):
    state = create()
    member = joined(state)
    member.apply(Change(last=[BATCH]))
    jobs = [member.claim().job, member.claim().job]
    assert state.reap() == ["w"]
    other = joined(state, "v")
    assert [(claim.job, claim.lost) for claim in (other.claim(), other.claim())] == [
        (job, 1) for job in jobs
    ]
    for late in (member.claim, lambda: member.apply(Change([ENTRY], last=[BATCH]))):
        with pytest.raises(LostClaim):
            late()
    assert (state.entry_count(), state.standing().queued) == (1, 0)


def test_what_is_handed_back_queues_behind_a_dead_worker_s_job(create):
    state = create()
    member, other = joined(state), joined(state, "v")
    member.apply(Change(last=[BATCH]))
    own, orphan = member.claim().job, other.claim().job
    assert not member.has_orphan()
    other.leave({})
    assert member.has_orphan()
    member.apply(Change(first=[BATCH], finished=[own]))
    assert member.claim().job == orphan


def test_a_run_waits_for_a_first_view_and_is_done_once_its_members_have_left(create):
    state = create()
    member = Membership(state, "w")
    member.apply(Change([ENTRY]))
    assert state.standing().phase == "running"
    member.apply(Change(views=VIEWS))
    member.apply(Change(finished=[member.claim().job]))
    assert state.standing().phase == "closing"
    member.leave({})
    assert state.standing().phase == "done"


def test_a_server_that_stays_away_makes_the_run_incomplete(create, server):
    state = create()
    server.kill()
    with pytest.raises(Outage, match="out of service") as caught:
        state.standing()
    assert caught.value.exit_code == 3


def test_a_server_that_refuses_writes_for_now_is_waited_for(server):
    def recover(_warning):
        server.client.config_set("min-replicas-to-write", 0)

    link = Link(server.url, warn=recover)
    server.client.config_set("min-replicas-to-write", 1)
    assert link.call(lambda: link.redis.set("shardctl:key", 1))


def test_a_run_that_was_evicted_from_the_list_of_open_ones_returns_to_it(create, server):
    state = create()
    server.client.delete("shardctl:runs")
    state.reap()
    assert open_attempts(state.link) == ["one"]
    assert server.client.ttl("shardctl:runs") > 0
