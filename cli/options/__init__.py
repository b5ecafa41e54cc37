"""Option types and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ...durations.errors import quote
from ...durations.project import project_root, store_path
from ...durations.store.location import StoreUrl, parse_location
from ...durations.units import DURATION_HINT, SIZE_HINT, parse_bytes, parse_seconds

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


# Before click 8.4, `ParamType` takes no type argument.
class Duration(click.ParamType):  # type: ignore[type-arg]
    """A time such as ``90``, ``90s`` or ``1m30s``, converted to seconds."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = parse_seconds(value)
        if seconds is None:
            self.fail(f"{quote(value)} is no duration: {DURATION_HINT}", param, ctx)
        return seconds


class Size(click.ParamType):  # type: ignore[type-arg]
    """A size such as ``500MB``, converted to bytes."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        size = parse_bytes(value)
        if size is None:
            self.fail(f"{quote(value)} is no size: {SIZE_HINT}", param, ctx)
        return size


class StoreLocationType(click.Path):
    """A store's file or URL."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str):
            value = parse_location(value)
        if isinstance(value, StoreUrl):
            return value
        return super().convert(value, param, ctx)


store_option = click.option(
    "--store",
    type=StoreLocationType(),
    metavar="FILE|URL",
    default=lambda: store_path(project_root()),
    help="Use this store of timings, which is a file or the URL of a bucket.  "
    "[default: .shardctl/durations.json in the project]",
)
durations_option = click.option(
    "--durations",
    type=EXISTING_FILE,
    help="Read the timings from this file instead of the store. The file can be of any kind "
    "that `shardctl import` reads timings from.",
)
profile_option = click.option(
    "--profile",
    metavar="NAME",
    help="Use the timings that were measured on this hardware profile, such as cpu.  "
    "[default: the store's default profile]",
)


def format_option(
    *choices: str, help: str = "Print the result in this format."
) -> Callable[[F], F]:
    """A command receives ``--format`` as `output`. The first choice is the default."""
    return click.option(
        "--format",
        "output",
        type=click.Choice(choices),
        default=choices[0],
        show_default=True,
        help=help,
    )


def combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combine several options into one decorator. The help lists them in this order."""

    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


select_option = click.option(
    "--select",
    metavar="JOB/CONFIG",
    help="Read this part of a PyTorch timing file that has timings for several jobs.",
)
logs_option = click.option(
    "--logs",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Use this folder for the run logs.  [default: .shardctl/runs]",
)
debug_option = click.option(
    "--debug", is_flag=True, help="Print each scheduling decision with its reason."
)
junit_option = click.option("--junit", type=FILE, help="Write all results to this JUnit XML file.")
run_id_option = click.option(
    "--run-id", metavar="ID", help="Use this id for the run.  [default: the id of the CI pipeline]"
)
suite_option = click.option(
    "--suite",
    metavar="NAME",
    help="Name the suite, if one CI pipeline runs several, as the jobs of a matrix do.",
)
expected_logs_options = combined(
    click.option(
        "--expect-suite",
        multiple=True,
        metavar="NAME",
        help="Exit with 3 if this suite left no log. You can repeat this option.  "
        "[default: the suites of the last merge]",
    ),
    click.option(
        "--both-lanes",
        is_flag=True,
        help="Exit with 3 unless both the fast and the slow lane left logs.",
    ),
)
planning_options = combined(
    store_option,
    durations_option,
    select_option,
    click.option(
        "--keep",
        type=click.Choice(["class", "file"]),
        help="Keep the tests of each class, or of each file, together on one shard and one worker.",
    ),
    click.option(
        "--lane",
        type=click.Choice(["fast", "slow"]),
        help="Include only the fast tests, or only the slow ones. --slow-threshold divides them.",
    ),
    click.option(
        "--slow-threshold",
        type=Duration(),
        default="60s",
        show_default=True,
        help="Put a test in the slow lane if it is expected to take longer than this.",
    ),
)
pytest_arguments = combined(
    click.option(
        "--kernels",
        is_flag=True,
        help="Use the suite of torch kernel tests that comes with shardctl.",
    ),
    click.option(
        "--op-trace",
        "op_traces",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="With --kernels, replay the operator calls that are recorded in this file or "
        "folder. You can repeat this option.",
    ),
    click.argument("arguments", nargs=-1, metavar="[-- PYTEST_ARGS]", type=click.UNPROCESSED),
)
worker_options = combined(
    click.option(
        "-j",
        "--jobs",
        metavar="N|auto",
        help="Run this many workers on this machine. With auto, run one for each core.  "
        "[default: 1, or one for each GPU of --gpus]",
    ),
    click.option(
        "--gpus",
        metavar="auto|LIST",
        help="Pin each worker to one of these GPUs. Give a list such as 0,1, or auto for all "
        "visible GPUs.",
    ),
    click.option(
        "--workers-per-gpu",
        type=click.IntRange(1, 256),
        metavar="N",
        help="With --gpus, run this many workers on each GPU.  [default: 1]",
    ),
    click.option(
        "--memory",
        type=Size(),
        help="Hold a test back if the workers together would need more memory than this, such "
        "as 16GB.  [default: 95% of the free memory]",
    ),
)
