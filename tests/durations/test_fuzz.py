"""Whatever a reader is given, a result or a clear refusal comes out, in bounded time and memory.

For a longer search: FUZZ_SEED=7 FUZZ_CASES=2000 scripts/test tests/durations/test_fuzz.py
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.fuzz.seeds import TIMINGS

SEED = os.environ.get("FUZZ_SEED", "0")
CASES = os.environ.get("FUZZ_CASES", "30")

READERS = {
    "timing files": list(TIMINGS),
    "the store": ["store"],
    "run logs": ["run-log"],
    "plans, lists and settings": ["plan", "names", "quarantine", "settings"],
}


@pytest.mark.timeout(0)  # Each case has its own cap.
@pytest.mark.parametrize("targets", READERS.values(), ids=READERS)
def test_a_spoilt_file_is_read_or_clearly_refused(project, targets):
    done = subprocess.run(
        [sys.executable, "-m", "support.fuzz", SEED, CASES, *targets],
        cwd=project.root,
        env={
            **project.env,
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "OPENBLAS_NUM_THREADS": "1",
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(f": {CASES} cases") == len(targets)
