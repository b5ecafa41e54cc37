"""Made-up runs, as ``merge`` hands them to a store."""

from pathlib import Path

from shardctl.durations.backends import open_store
from shardctl.durations.updates.changes import AddRun
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runlog import Log
from shardctl.scheduler.results.runs import assemble
from shardctl.scheduler.results.save_timings import measure
from shardctl.scheduler.results.verdict import judge

MONDAY = 1_767_571_200  # 2026-01-05
DAY = 86400


def measured_run(name, seconds, *, day=0.0, reference=0.001, flaky=(), **fields):
    """A complete run of ``{test: seconds}`` on the commit ``commit-NAME``."""
    time = float(MONDAY + day * DAY)
    started = events.Started(
        format=events.FORMAT,
        version=events.VERSION,
        run=name,
        writer=name,
        attempt=name,
        time=time,
        plan="plan",
        checkout="checkout",
        commit=f"commit-{name}",
        **fields,
    )
    files = {}
    for test in seconds:
        files.setdefault(test.partition("::")[0], []).append(test)
    logged = [events.Walked(files=dict.fromkeys(files, 1), share=list(files), roots=["none"])]
    # Partial, so that the store does not take the tests of other runs for deleted ones.
    logged += [events.Collected(file=f, tests=tests, partial=True) for f, tests in files.items()]
    logged += [events.TryResult(test=test, outcome="failed") for test in flaky]
    for test, each in seconds.items():
        logged.append(
            events.TryResult(
                test=test, outcome="passed", seconds=float(each), retry=int(test in flaky)
            )
        )
    logged.append(events.Finished(time=time + sum(seconds.values()), reference_seconds=reference))
    return measure(judge(*assemble([Log(Path(name), started, logged)])))


def add(location, change):
    """Save a change or a run. Nothing may be worth a warning."""
    warnings = []
    with open_store(location).editing(warnings.append) as edit:
        edit.apply(change if hasattr(change, "apply") else AddRun(change))
    assert not warnings, warnings
