"""Stores with a made-up history."""

from shardctl.durations.store.contents import PASSED, StoreContents, Timing
from shardctl.durations.store.dumping import dump_store


def store_with(samples, outcomes=None, *, store=None, profile="cpu"):
    """`samples` is ``{test: [seconds in run-1, in run-2, ...]}``; run N is of commit-N."""
    store = store or StoreContents()
    for number in range(len(store.runs) + 1, max(map(len, samples.values())) + 1):
        store.add_run(f"run-{number}", 1.7e9 + number, {}, commit=f"commit-{number}")
    for test, seconds in samples.items():
        store.profile(profile).tests[test] = timing_of(seconds, (outcomes or {}).get(test))
    return store


def timing_of(seconds, outcomes=None):
    runs = list(range(1, len(seconds) + 1))
    return Timing(list(map(float, seconds)), runs, outcomes or PASSED * len(seconds))


def save(store, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dump_store(store))
    return path
