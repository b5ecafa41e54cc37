"""What `shardctl run` imports before it starts pytest, which every run and shard waits for."""

import subprocess
import sys

LATER = {
    "filelock",
    "numpy",
    "psutil",
    "rich",
    "yaml",
    "shardctl.cli.verdicts.markdown",
    "shardctl.durations.operators.opnames",
    "shardctl.scheduler.engine.messages",
    "shardctl.scheduler.results.verdict",
}


def test_the_command_leaves_slow_imports_until_they_are_needed():
    names = ("main", "running.run", "running.run_local", "verdicts.github")
    modules = ", ".join(f"shardctl.cli.{name}" for name in names)
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not LATER.intersection(imported)
