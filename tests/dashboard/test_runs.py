from collections import Counter
from itertools import combinations

import pytest

from shardctl.dashboard.breakdown import break_down
from shardctl.dashboard.latest_runs import latest_runs
from shardctl.dashboard.timeline import tracks_of


def test_every_try_is_on_the_timeline_once(verdict):
    spans = [span for track in tracks_of(verdict.run) for span in track.spans if span.result]
    assert sorted(span.name for span in spans if span.kind == "test") == sorted(verdict.results)
    retried = {span.name: span.result.outcome for span in spans if span.kind == "retry"}
    assert retried == {"test_a.py::test_flaky": "failed", "test_a.py::test_crash": "crashed"}


def test_the_parts_of_a_run_add_up_to_its_wall_time(verdict):
    tracks = tracks_of(verdict.run)
    breakdown = break_down(tracks)
    assert sum(breakdown.parts.values()) == pytest.approx(breakdown.wall, rel=0.02)
    assert breakdown.parts["fixture"] >= 0.2 / len(tracks)


def test_a_log_that_cannot_be_read_costs_only_itself(eventful, tmp_path):
    newer = tmp_path / "newer.jsonl"
    newer.write_text('{"format": "shardctl-run", "version": 999}\n')
    warnings = []
    assert len(latest_runs([newer, *eventful.logs()], warnings.append)) == 1
    assert "newer shardctl" in warnings[0]


def test_merge_writes_a_trace_whose_slices_nest(eventful):
    events = eventful.shardctl("merge", "--format", "trace", code=1).json["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    kinds = Counter(event["cat"] for event in slices)
    assert (kinds["test"], kinds["retry"]) == (5, 2)
    assert all(event["dur"] >= 200_000 for event in slices if event["name"].endswith("database"))
    assert {e["tid"] for e in slices} == {e["tid"] for e in events if e["name"] == "thread_name"}
    for first, second in combinations(slices, 2):
        end = first["ts"] + first["dur"]
        if first["tid"] == second["tid"]:
            assert second["ts"] >= end or second["ts"] + second["dur"] <= end
