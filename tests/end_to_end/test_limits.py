"""Extreme values that are valid on their own, and once did harm further on."""

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.ids import scopes_of
from shardctl.durations.store import store_file
from shardctl.durations.store.contents import MAX_COUNT
from shardctl.durations.store.store_file import editing, load_store
from shardctl.durations.units import MAX_SECONDS
from shardctl.scheduler.results.events import Shared
from shardctl.scheduler.results.runs import assemble, read_runs
from shardctl.scheduler.results.save_timings import add_verdict
from shardctl.scheduler.results.verdict import judge
from support.fuzz import seeds
from support.stores import save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def test_a_fixture_timed_by_a_frozen_clock_leaves_the_store_readable(path):
    log = seeds.log()
    for event in log.all(Shared):
        event.seconds = MAX_SECONDS
    with editing(path) as store:
        add_verdict(store, judge(*assemble([log])))
    assert load_store(path) == store


def test_a_store_whose_serials_are_used_up_is_not_written(path):
    store = seeds.store()
    store.runs[-1].serial = MAX_COUNT
    save(store, path)
    with pytest.raises(ShardctlError, match="would outgrow"), editing(path) as changed:
        changed.add_run("next", 1.7e9, {})
    assert load_store(path) == store


def test_a_store_that_would_be_too_large_to_read_is_not_written(path, monkeypatch):
    save(seeds.store(), path)
    monkeypatch.setattr(store_file, "MAX_BYTES", path.stat().st_size)
    with pytest.raises(ShardctlError, match="would outgrow"), editing(path) as changed:
        changed.add_run("next", 1.7e9, {})
    assert load_store(path) == seeds.store()


@pytest.mark.parametrize("workers", [b"null", b"%d" % 2**62])
def test_a_log_with_a_bad_first_line_is_refused_and_not_passed_over(path, workers):
    path.write_bytes(seeds.log_bytes(seeds.log()).replace(b'"workers":2', b'"workers":' + workers))
    with pytest.raises(ShardctlError, match=r"file: is damaged: .*\$\.workers"):
        read_runs([path])


def test_an_id_of_endless_classes_has_few_scopes():
    test = "a.py" + "::b" * 30_000
    scopes = scopes_of(test)
    assert (scopes[0], scopes[-2:], len(scopes)) == (test, ["a.py::b", "a.py"], 33)
