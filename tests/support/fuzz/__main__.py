"""``python -m support.fuzz SEED CASES TARGET...``, in a folder that it may fill.

The search has a process of its own, because the caps on memory and time hold for a whole process.
"""

import contextlib
import gc
import resource
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis

from .strategies import spoilt
from .targets import TARGETS

CPU_SECONDS = 5
"""For one case. Processor time, so that a busy machine fails nothing."""
MEMORY = 1 << 30


class TooSlow(BaseException):
    """No ``except Exception`` in the code under test can swallow it."""


def _give_up(*_):
    raise TooSlow


def fuzz(name, seed, cases):
    """Raise what a spoilt file causes, and leave the simplest such file in the current folder."""
    target, good = TARGETS[name]
    assert _run_capped(target, good), f"{name}: the unchanged seed is refused"
    were_read = []

    @hypothesis.seed(f"{name} {seed}")
    @hypothesis.settings(
        max_examples=cases,
        database=None,
        deadline=None,
        derandomize=False,  # Hypothesis turns this on in CI, and the seed is to decide there too.
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
    )
    @hypothesis.given(spoilt(good))
    def is_read_or_clearly_refused(data):
        try:
            were_read.append(_run_capped(target, data))
        except Exception:
            # Hypothesis runs the simplest failing case last, so that one stays.
            kept = Path(f"{name}-{seed}").resolve()
            kept.write_bytes(data)
            hypothesis.note(f"The input is in {kept}")
            raise

    is_read_or_clearly_refused()
    print(f"{name}: {len(were_read)} cases, {sum(were_read)} read", flush=True)


def _run_capped(target, data):
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, contextlib.chdir(folder):
        Path(".shardctl").mkdir()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            return target(data)
        except TooSlow as error:
            raise AssertionError(f"took over {CPU_SECONDS} s of processor time") from error
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            gc.enable()  # Commands switch it off, as they expect their process to end.


def main(seed, cases, *names):
    signal.signal(signal.SIGPROF, _give_up)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for name in names or TARGETS:
        fuzz(name, seed, int(cases))


main(*sys.argv[1:])
