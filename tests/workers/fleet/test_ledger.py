"""The scripts, one step at a time: each must be harmless when it arrives twice."""

import pytest

from shardctl.durations.suite import Suite
from shardctl.scheduler.engine.batches import Batch, Source
from shardctl.scheduler.results.events import Result, Walk, Walked
from shardctl.workers.fleet.ledger import Ledger, Sequel, open_attempts
from shardctl.workers.fleet.link import Link, Outage
from shardctl.workers.fleet.records import Entry, Estimates, Order, Spec
from shardctl.workers.runs.journal import Identity, first_line
from support.redis_server import RedisServer

SURVEY = Batch({"test_a.py": Source()})
ENTRY = Entry("log", [Result(test="test_a.py::test_a", outcome="passed")])


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def create(server, tmp_path):
    def create(attempt="one"):
        walk = Walk([], [], [], "", "", None)
        lead = first_line(Identity(tmp_path, "run"))
        spec = Spec(order=Order(), lead=lead, walk=walk, walked=Walked(files={}), edits="")
        ledger = Ledger(Link(server.url, patience=0), attempt)
        return ledger if ledger.create(spec, Estimates(Suite({}), set()), [SURVEY], []) else None

    return create


def test_only_the_first_creates_a_run(create):
    ledger = create()
    assert create("two") is None
    assert create("one") is not None
    assert ledger.standing().queued == 1


def test_a_repeated_claim_entry_or_finish_counts_once(create):
    ledger = create()
    job = ledger.claim("w/1").job
    assert ledger.claim("w/1").job == job
    assert [ledger.append("w/1", job, ENTRY, 0) for _ in range(2)] == ["running"] * 2
    for _ in range(2):
        assert ledger.finish("w/1", job, Sequel(last=[SURVEY])) is not None
    assert (ledger.entry_count(), ledger.standing().queued) == (1, 1)


def test_a_log_is_never_stored_with_a_gap(create):
    ledger = create()
    assert ledger.append("w/1", ledger.claim("w/1").job, ENTRY, 3) is None
    assert ledger.entry_count() == 0


def test_a_reaped_worker_can_neither_report_nor_finish(create):
    ledger = create()
    job = ledger.claim("w/1").job
    assert ledger.reap() == ["w/1"]
    again = ledger.claim("v/1")
    assert (again.job, again.lost) == (job, 1)
    assert ledger.append("w/1", job, ENTRY, 0) is None
    assert ledger.finish("w/1", job, Sequel(last=[SURVEY])) is None
    assert (ledger.entry_count(), ledger.standing().queued) == (0, 0)


def test_what_is_handed_back_queues_behind_a_dead_worker_s_job(create):
    ledger = create()
    ledger.finish("w/1", ledger.claim("w/1").job, Sequel(last=[SURVEY, SURVEY]))
    own, orphan = ledger.claim("w/1").job, ledger.claim("v/1").job
    assert not ledger.has_orphan()
    ledger.leave("v/1")
    assert ledger.has_orphan()
    ledger.finish("w/1", own, Sequel(first=[SURVEY]))
    assert ledger.claim("w/1").job == orphan


def test_a_run_is_done_only_once_its_workers_have_left(create):
    ledger = create()
    for _ in ("survey", "planning"):
        ledger.finish("w/1", ledger.claim("w/1").job, Sequel())
    assert ledger.standing().phase == "closing"
    ledger.leave("w/1")
    assert ledger.standing().phase == "done"


def test_a_server_that_stays_away_makes_the_run_incomplete(create, server):
    ledger = create()
    server.kill()
    with pytest.raises(Outage, match="out of service") as caught:
        ledger.standing()
    assert caught.value.exit_code == 3


def test_a_server_that_refuses_writes_for_now_is_waited_for(server):
    def recover(_warning):
        server.client.config_set("min-replicas-to-write", 0)

    link = Link(server.url, warn=recover)
    server.client.config_set("min-replicas-to-write", 1)
    assert link.call(lambda: link.redis.set("shardctl:key", 1))


def test_a_run_that_was_evicted_from_the_list_of_open_ones_returns_to_it(create, server):
    ledger = create()
    server.client.delete("shardctl:runs")
    ledger.reap()
    assert open_attempts(ledger.link) == ["one"]
    assert server.client.ttl("shardctl:runs") > 0
