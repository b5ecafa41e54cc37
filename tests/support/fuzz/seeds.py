"""Small, good files of every kind, with every optional field in use."""

import json
from pathlib import Path

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import suite_of_history
from shardctl.durations.store.contents import StoreContents
from shardctl.durations.store.dumping import dump_store
from shardctl.scheduler.planning.planner import make_plan
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runlog import Log, encode_event
from shardctl.scheduler.results.runs import assemble
from shardctl.scheduler.results.save_timings import add_verdict
from shardctl.scheduler.results.verdict import judge

FILE = "tests/test_io.py"
TESTS = [f"{FILE}::{name}" for name in ("test_read[a]", "test_read[b]", "TestWrite::test_all")]
A, B, C = TESTS

_REPORTS = [
    {"$report_type": "TestReport", "nodeid": test, "when": when, "outcome": how, "duration": 0.5}
    for test, how in ((A, "passed"), (C, "failed"))
    for when in ("setup", "call", "teardown")
]

TIMINGS = {
    "plain": json.dumps({A: 1.5, B: "1m30s", f"{C}@group": 0, "test_x (__main__.TestY)": 2}),
    "numbers": json.dumps({A: 1.5, B: 2, C: 0.25, FILE: 7}),
    "pairs": json.dumps([[A, 1.5], [B, 2]]),
    "pasted": f"Slow tests\n```json\n{json.dumps({A: 1.5, B: 2}, indent=1)}\n```\n",
    "pytorch-jobs": json.dumps({"job": {"test_x (__main__.TestY)": 70}, "other": {"test_z": 1}}),
    "pytorch-files": json.dumps({"job": {"default": {"test_ops": 7, "nn/test_conv": 2}}}),
    "pytorch-classes": json.dumps({"job": {"default": {"test_ops": {"TestA": 7, "TestB": 2}}}}),
    "report-log": "".join(f"{json.dumps(report)}\n" for report in _REPORTS),
    "junit": f"""<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="pytest">
<testcase classname="tests.test_io" name="test_read[a]" time="1.5" file="{FILE}" />
<testcase classname="tests.test_io.TestWrite" name="test_all" time="2">
<failure message="no">text</failure></testcase>
</testsuite><testsuite name="a.test.js">
<testcase classname="Sum" name="adds" time="1,234.5" status="notrun"><skipped /></testcase>
</testsuite></testsuites>
""",
    "durations": f"== slowest ==\n1.50s call  {A}\n0.25s setup  {C}\nFAILED {C} - no\n",
    "csv": 'classname;name;Time (ms);status\ntests.test_io;"test_read[a]";1,5;failed\nA;b;20;ok\n',
    "markdown": f"| test | seconds |\n|---|---|\n| {A} | 1.5 |\n| {C} | 2 |\n| Total | 3.5 |\n",
    "headless": f"{A}\t1.5\n{B}\t2\n{C}\t0.25\n",
    "lines": f"# Slow\n{A}: 60s  # why\n- {B}: 1m30s\n{C} = 0:01:30\n",
}
NAMES = f"{A}\n{C}\n{FILE}\ntest_x (__main__.TestY)\ntest_add_cpu_float32\nexample.org/pkg\n"
QUARANTINE = f"# Known\n{A}  # why\n{FILE}::TestWrite\n./tests\\net/\ntest_x (__main__.TestY)\n"
SETTINGS = """[tool.shardctl]
shards = 2
store = "store.json"
slow_threshold = "1m"
no-collect = true
expect-suite = ["unit"]

[tool.shardctl.plan]
keep = "class"
lane = "fast"
out = "plan.json"
"""


def log(run="run", time=1.7e9, profile="cpu"):
    started = events.Started(
        format=events.FORMAT, version=events.VERSION, run=run, writer=run, attempt=run, time=time,
        plan="plan", checkout="checkout", selection=".", arguments=["-q"], suite="unit",
        lane="fast", other_lane=1, ci_attempt=2, resumed=True, commit="abc", profile=profile,
        predicted=3.5, lower_bound=3.0, workers=2, device="0", startup=0.5,
    )  # fmt: skip
    needs = {C: events.Needs(group="disk", gpus=1, gpu_memory=1000, exclusive=True, seconds=2.0)}
    key = "session:conftest.py::database"
    return Log(Path(), started, [
        events.Walked(files={FILE: 1}, share=[FILE], roots=[""]),
        events.Shared(key="library:torch", time=time, seconds=1.0),
        events.Collected(
            file=FILE, time=time, seconds=0.1, tests=TESTS, other_lane=[f"{FILE}::test_slow"],
            deselected=[f"{FILE}::test_off"], needs=needs, values={A[:-3]: "a:b"},
            unordered=[f"{FILE}::test_set"], libraries=["library:torch"],
        ),
        events.Uncollected(name="tests/test_gpu.py", outcome="skipped", message="m", detail="d"),
        events.Began(test=A, time=time + 1),
        events.Shared(key=key, time=time + 1, seconds=0.2),
        events.TryResult(
            test=A, outcome="failed", time=time + 1, seconds=1, message="m", detail="d"
        ),
        events.TryResult(test=A, outcome="passed", seconds=90, retry=1, uses=[key], predicted=1.0),
        events.TryResult(test=B, outcome="crashed"),
        events.Voided(tests=[B], reason="the worker broke"),
        events.TryResult(test=B, outcome="timeout", seconds=80, gpu_memory=1000, quarantined=True),
        events.TryResult(test=C, outcome="skipped", shared_seconds=0.2, properties=[("rows", "3")]),
        events.Shared(key=key, time=time + 4, seconds=0.2, teardown=True),
        events.Finished(time=time + 5),
    ])  # fmt: skip


def log_bytes(log):
    return b"".join(encode_event(event) + b"\n" for event in (log.started, *log.events))


def store():
    content = StoreContents()
    for number, profile in enumerate(["cpu", "cpu", "cuda:A"]):
        (run,) = assemble([log(f"old-{number}", 1.6e9 + number, profile)])
        add_verdict(content, judge(run))
    return content


def store_bytes():
    return dump_store(store())


def plan_bytes():
    return make_plan(suite_of_history(History.of(store())), 3).to_json()
