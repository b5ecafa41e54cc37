"""What a server asks of a store to notice a change."""

import time

from shardctl.dashboard.store_stamp import StoreStamp
from shardctl.durations.backends import open_store
from shardctl.durations.store.location import parse_location


def test_a_kernel_profile_beside_a_file_shows_at_once(tmp_path):
    store = tmp_path / "store.json"
    stamp = StoreStamp(store, store)
    before = stamp.read()
    open_store(store).write_attachment("profiles/a.json", b"{}")
    assert stamp.read() != before


def test_a_bucket_is_listed_again_only_after_a_while(tmp_path, monkeypatch):
    store, moment = parse_location(tmp_path.as_uri()), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: moment)
    stamp = StoreStamp(store, store)
    before = stamp.read()
    open_store(store).write_attachment("profiles/a.json", b"{}")
    assert stamp.read() == before
    moment += 16
    assert stamp.read() != before
