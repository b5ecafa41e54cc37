"""Redis as it is really run: it fails over, runs out of memory and refuses writes for a while."""

import pytest

from shardctl.workers.fleet.link import Outage, RedisLink
from support.redis_fleet import GATE
from support.redis_server import RedisServer, free_port
from support.waiting import wait_until

HELD = GATE + "def test_before(): pass\ndef test_held(): gate()\ndef test_after(): assert 0\n"

# Each with the commands that bring it about, and those that end it.
REFUSALS = {
    "too few replicas": (
        ["CONFIG SET min-replicas-to-write 1"],
        ["CONFIG SET min-replicas-to-write 0"],
    ),
    "full": (["CONFIG SET maxmemory 1"], ["CONFIG SET maxmemory 0"]),
    "a replica": (["REPLICAOF 127.0.0.1 {port}"], ["REPLICAOF NO ONE"]),
    "a replica without a primary": (
        [
            "CONFIG SET replica-serve-stale-data no",
            "CONFIG SET replica-read-only no",
            "REPLICAOF 127.0.0.1 {port}",
        ],
        ["REPLICAOF NO ONE"],
    ),
}


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_server_that_refuses_writes_for_now_is_waited_for(refusal, in_transaction):
    def tell(commands):
        for command in commands:
            server.client.execute_command(*command.format(port=free_port()).split())

    def write(pipeline):
        pipeline.multi()
        pipeline.set("shardctl:key", "hunter2")

    def end_refusal_on_warning(warning):
        warnings.append(warning)
        tell(end)

    begin, end = REFUSALS[refusal]
    warnings = []
    with RedisServer() as server:
        link = RedisLink(server.url, warn=end_refusal_on_warning)
        tell(begin)
        if in_transaction:
            link.transact(["shardctl:key"], write)
        else:
            link.call(lambda: link.redis.set("shardctl:key", "hunter2"))
        assert server.client.get("shardctl:key") == b"hunter2"
    assert len(warnings) == 1
    assert "hunter2" not in warnings[0]


def test_a_server_that_stays_full_makes_the_run_incomplete_and_says_why():
    with RedisServer() as server:
        link = RedisLink(server.url, patience=0)
        server.client.config_set("maxmemory", 1)
        with pytest.raises(Outage, match="maxmemory"):
            link.call(lambda: link.redis.set("shardctl:key", 1))


def test_a_run_goes_on_through_a_failover_that_leaves_the_old_primary_up(project, fleet):
    project.write("test_a.py", HELD)
    old = fleet.server
    address = project.aside / "redis"  # Stands for a DNS name.
    address.symlink_to(old.folder / "socket")
    old.url = f"unix://{address}"
    with RedisServer("--replicaof", "127.0.0.1", old.port) as new:
        old.client.config_set("repl-diskless-sync-delay", 0)
        fleet.worker("--lease=2s")
        submitter = fleet.submit("--lease=2s")
        fleet.wait_for_start("test_held")
        wait_until(lambda: new.client.exists("shardctl:runs"))
        new.client.replicaof("NO", "ONE")
        address.unlink()
        address.symlink_to(new.folder / "socket")
        old.client.replicaof("127.0.0.1", new.port)
        fleet.open_gate()
        assert fleet.verdict(submitter, 1)["counts"] == {"passed": 2, "failed": 1}


def test_a_server_that_evicts_the_run_ends_it_with_the_cause(project, fleet):
    project.write("test_a.py", HELD)
    fleet.worker()
    submitter = fleet.submit()
    fleet.wait_for_start("test_held")
    client = fleet.server.client
    client.config_set("maxmemory-policy", "volatile-lru")
    client.config_set("maxmemory", 1)
    wait_until(lambda: not client.keys("shardctl:attempt:*:phase"))
    client.config_set("maxmemory", 0)
    assert "evicted" in fleet.verdict(submitter, 3)["problems"][0]["message"]
    fleet.open_gate()
    assert fleet.run(code=1)["counts"] == {"passed": 2, "failed": 1}
