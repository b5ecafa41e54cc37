"""Random histories of one run: shards, kills, edits, re-runs, resumes, lost logs and merges.

HISTORIES=200 scripts/test tests/verdict/test_histories.py    # a longer search
"""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from shardctl import api
from support.project import Project

HISTORIES = int(os.environ.get("HISTORIES", 6))
TESTS = ["a", "b", "c"]

# The tests keep their own record, from which the oracle works. `broken.txt` is the code.
SUITE = """
import os, signal, psutil, pytest

@pytest.mark.parametrize("name", "abc")
def test_it(name):
    code = open("broken.txt").read()
    with open("output.txt", "a") as stream: stream.write(name)
    if os.environ["KILL"] == name:
        if "SUPERVISED" in os.environ: psutil.Process().parent().kill()
        os.kill(os.getpid(), signal.SIGKILL)
    assert name not in code and name != os.environ["FLAKE"]
    with open(os.environ["WITNESS"] + "-passes", "a") as stream:
        print(name, repr(code), file=stream)
"""

shards = st.sampled_from([1, 2])
mostly_none = st.sampled_from(["", "", "", *TESTS])


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project = Project(self.folder / "project")

    def teardown(self):
        shutil.rmtree(self.folder)

    @initialize(with_git=st.booleans(), broken=mostly_none)
    def begin(self, with_git, broken):
        self.with_git = with_git
        self.project.write("test_a.py", SUITE)
        self.project.write("broken.txt", broken)
        self.project.write("output.txt", "")
        self.project.seed({f"test_a.py::test_it[{name}]": 10 for name in TESTS})
        if with_git:
            self.project.commit()
        for shard in 1, 2:
            self.run_shard(shard, "inside pytest", "", "")

    @rule(
        shard=shards,
        how=st.sampled_from(["inside pytest", "--retries=0", "--resume", "--resume"]),
        kill=mostly_none,
        flake=mostly_none,
    )
    def run_shard(self, shard, how, kill, flake):
        env = {"KILL": kill, "FLAKE": flake, "SHARDCTL_RUN_ID": "run"}
        if how == "inside pytest":
            self.project.pytest(f"--shardctl-shard={shard}/2", env=env, code=None)
        else:
            env["SUPERVISED"] = "1"
            self.project.shardctl("run", f"--shard={shard}/2", how, env=env, code=None)

    @rule(broken=st.sampled_from(["", "-", *TESTS]), commit=st.booleans())
    def edit(self, broken, commit):
        self.project.write("broken.txt", broken)
        if commit and self.with_git:
            self.project.commit()

    @rule(place=st.integers(0, 20), cut_off=st.booleans())
    def lose_a_log(self, place, cut_off):
        logs = sorted(self.project.logs(), key=lambda log: log.stat().st_mtime_ns)
        if not logs:
            return
        log = logs[place % len(logs)]
        if cut_off:
            log.write_bytes(log.read_bytes()[: log.stat().st_size * 3 // 4])
        else:
            log.unlink()

    @invariant()
    def is_green_only_if_one_version_has_passed_every_test(self):
        if self.verdict() == "passed":
            assert set(TESTS) in self.passes_by_code().values()

    def verdict(self):
        try:
            return api.read_run(
                paths=self.project.root / ".shardctl" / "runs", run_id="run"
            ).verdict
        except api.ShardctlError:
            return None

    def passes_by_code(self):
        passes = defaultdict(set)
        for line in (self.project.aside / "ran-passes").read_text().splitlines():
            name, code = line.split()
            passes[code].add(name)
        return passes

    @rule()
    def running_all_shards_on_sound_code_is_green(self):
        self.edit("", commit=False)
        for shard in 1, 2:
            self.run_shard(shard, "inside pytest", "", "")
        self.project.shardctl("merge", "--run-id=run", "--no-update")


@pytest.mark.parametrize("part", range(2))
@pytest.mark.timeout(max(300, HISTORIES * 30))
@pytest.mark.filterwarnings("ignore:this checkout")
def test_a_run_is_green_only_if_one_version_of_the_code_has_passed(part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limits = settings(
        max_examples=HISTORIES // 2,
        stateful_step_count=10,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(part)(lambda: History()), settings=limits)
