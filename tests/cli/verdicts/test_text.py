"""The verdict as text."""

import dataclasses

from shardctl.cli.verdicts.text import show_verdict
from shardctl.scheduler.results.runs import read_runs
from shardctl.scheduler.results.verdict import judge


def test_a_repeated_shard_without_a_prediction_has_only_its_attempt_as_a_remark(project, capsys):
    project.write("test_a.py", "def test_a(): pass")
    project.shardctl("run")
    (run,) = read_runs(project.logs())
    verdict = judge(run)
    verdict.shards = [dataclasses.replace(verdict.shards[0], predicted=0.0, attempts=2)]
    show_verdict(verdict, shards=True)
    row = capsys.readouterr().out.splitlines()[1]
    assert row.endswith("s  attempt 2")
