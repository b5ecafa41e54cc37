"""``shardctl try``."""

from __future__ import annotations

from pathlib import Path
from typing import get_args

import click

from ...durations.errors import ShardctlError
from ...durations.project import FOLDER, make_folder, project_root
from ...durations.settings.lookup import CommandSettings
from ...durations.writing import write_atomic
from ...scheduler.planning.plan import Keep
from ...workers.bundled import arguments_for
from ...workers.comparing.comparison import ComparisonRequest, SuiteComparison, compare
from ...workers.comparing.sessions import WorkersCommand
from ...workers.pool.machines import machine_for
from ...workers.text import clean
from .. import options
from ..options.command_line import is_typed
from ..output.terminal import warn
from .try_progress import showing_progress
from .try_text import show_json, show_text

_RUN_MODULE = f"{__package__}.try_run_main"

_SETTINGS_OF_RUN = ("keep", "isolate", "recycle-after", "memory")
"""These decide which tests share a process or run together, so they can cure a difference."""


@click.command("try")
@click.option(
    "-j",
    "--jobs",
    metavar="N|auto",
    help="Compare with this many workers.  [default: one for each core, or for each GPU of --gpus]",
)
@click.option(
    "--gpus",
    metavar="auto|LIST",
    help="Pin each worker to one of these GPUs, as `shardctl run` does.",
)
@click.option(
    "--workers-per-gpu",
    type=click.IntRange(1, 256),
    metavar="N",
    help="With --gpus, run this many workers on each GPU.  [default: 1]",
)
@click.option(
    "--timeout",
    type=options.Duration(),
    help="Stop a test that takes longer.  "
    "[default: on the workers, 10 times plain pytest's slowest test, and at least 60s]",
)
@options.format_option("text", "json")
@options.pytest_arguments
def command(
    jobs: str | None,
    gpus: str | None,
    workers_per_gpu: int | None,
    timeout: float | None,
    output: str,
    kernels: bool,
    op_traces: tuple[Path, ...],
    arguments: tuple[str, ...],
) -> int:
    """Find out whether this suite is safe on several workers, and how much time that saves.

    The suite runs under plain pytest, and then on a worker for each core, or on as many as -j
    says. The exit code is 0 if every test ends the same way in both runs, and 1 if not. Each test
    that differs is then named, with the likely cause and the setting that cures it.

    \b
    Example:
      shardctl try
      shardctl try -j 4 -- tests/unit -m "not slow"
    """
    root = project_root()
    settings = CommandSettings(root, "run")
    gpus = gpus or settings.text("gpus")
    workers_per_gpu = workers_per_gpu or settings.count("workers-per-gpu") or None
    given = {"gpus": gpus, "workers-per-gpu": workers_per_gpu}
    for key in _SETTINGS_OF_RUN:
        given[key] = settings.text(key)
    flags = [f"--{key}={value}" for key, value in given.items() if value]
    request = ComparisonRequest(
        arguments=arguments_for(arguments, kernels=kernels, op_traces=op_traces),
        workers=_worker_count(jobs, gpus, workers_per_gpu),
        command=WorkersCommand(module=_RUN_MODULE, flags=flags),
        timeout=timeout or settings.seconds("timeout") or None,
        keep=settings.choice("keep", get_args(Keep)),
    )
    with showing_progress() as progress:
        comparison = compare(request, progress)
    outputs = _save_outputs(comparison, root / FOLDER / "try")
    if output == "json":
        show_json(comparison, root)
    else:
        show_text(comparison, root, outputs)
    return 0 if comparison.agrees else 1


def _worker_count(jobs: str | None, gpus: str | None, per_gpu: int | None) -> int:
    # A setting of 1 is meant for `run`, and must not stand in the way of trying more workers.
    if jobs == "1" and is_typed("jobs"):
        raise ShardctlError(
            "-j is 1, and one worker is plain pytest", hint="give 2 or more, or leave -j out"
        )
    if jobs is None and gpus is None:
        jobs = "auto"
    machine = machine_for(jobs, gpus, per_gpu, warn=warn)
    # One core cannot show a gain, but two workers on it still show whether tests collide.
    return max(machine.workers, 2)


def _save_outputs(comparison: SuiteComparison, folder: Path) -> Path | None:
    """Returns the folder, or None if it cannot be written, which must not cost the answer."""
    try:
        make_folder(folder)
        write_atomic(folder / "plain.txt", clean(comparison.plain.output).encode())
        write_atomic(folder / "workers.txt", clean(comparison.workers.output).encode())
    except ShardctlError as error:
        warn(error.message)
        return None
    return folder
