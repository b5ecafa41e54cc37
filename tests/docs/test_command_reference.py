"""docs/reference/commands.md is made from the code, and must be made again when that changes."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_command_reference_is_current(tmp_path):
    # Neither the folder, the terminal's width nor a user's setting may show in the page.
    variables = {**os.environ, "COLUMNS": "31", "SHARDCTL_JOBS": "7"}
    script = ROOT / "scripts" / "command_reference.py"
    made = subprocess.check_output([sys.executable, script], cwd=tmp_path, env=variables)

    page = (ROOT / "docs" / "reference" / "commands.md").read_text(encoding="utf-8")
    assert page.splitlines() == made.decode().splitlines(), "run scripts/write-command-reference"
