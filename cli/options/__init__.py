"""Option types and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ...durations.errors import quote
from ...durations.store.location import StoreUrl, parse_location
from ...durations.store.store_file import project_root, store_path
from ...durations.units import DURATION_HINT, SIZE_HINT, parse_bytes, parse_seconds

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = parse_seconds(value)
        if seconds is None:
            self.fail(f"{quote(value)} is no duration: {DURATION_HINT}", param, ctx)
        return seconds


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        size = parse_bytes(value)
        if size is None:
            self.fail(f"{quote(value)} is no size: {SIZE_HINT}", param, ctx)
        return size


class Location(click.Path):
    """A store's file or URL."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str):
            value = parse_location(value)
        return value if isinstance(value, StoreUrl) else super().convert(value, param, ctx)


store_option = click.option(
    "--store",
    type=Location(),
    metavar="FILE|URL",
    default=lambda: store_path(project_root()),
    help="The durations store.  [default: .shardctl/durations.json in the project]",
)
durations_option = click.option(
    "--durations", type=EXISTING_FILE, help="Read timings from this file instead of the store."
)
profile_option = click.option(
    "--profile", metavar="NAME", help="Whose timings to use.  [default: the store's default]"
)


def format_option(*choices: str) -> Callable[[F], F]:
    """``--format``, passed as `output`. The first choice is the default."""
    return click.option(
        "--format", "output", type=click.Choice(choices), default=choices[0], show_default=True
    )


def combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, in this order."""

    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


select_option = click.option(
    "--select", metavar="JOB/CONFIG", help="Which part of a PyTorch timing file to read."
)
logs_option = click.option(
    "--logs",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where run logs are kept.  [default: .shardctl/runs]",
)
debug_option = click.option("--debug", is_flag=True, help="Log each decision with its reason.")
junit_option = click.option("--junit", type=FILE, help="Write one JUnit XML file.")
run_id_option = click.option("--run-id", metavar="ID", help="The run.  [default: the CI system's]")
suite_option = click.option(
    "--suite", metavar="NAME", help="One of several suites that share a pipeline."
)
planning_options = combined(
    store_option,
    durations_option,
    select_option,
    click.option(
        "--keep", type=click.Choice(["class", "file"]), help="Never cut a class, or a file."
    ),
    click.option(
        "--lane", type=click.Choice(["fast", "slow"]), help="Only the fast or slow tests."
    ),
    click.option(
        "--slow-threshold",
        type=Duration(),
        default="60s",
        show_default=True,
        help="Where the slow lane begins.",
    ),
)
pytest_arguments = combined(
    click.option("--kernels", is_flag=True, help="Use the torch suite that comes with shardctl."),
    click.option(
        "--op-trace",
        "op_traces",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="With --kernels: replay the operator calls in this file or folder.",
    ),
    click.argument("arguments", nargs=-1, metavar="[-- PYTEST_ARGS]", type=click.UNPROCESSED),
)
worker_options = combined(
    click.option(
        "-j", "--jobs", metavar="N|auto", help="Workers on this machine.  [default: 1, or by GPU]"
    ),
    click.option("--gpus", metavar="auto|LIST", help="Pin the workers to these GPUs."),
    click.option(
        "--workers-per-gpu",
        type=click.IntRange(1, 256),
        metavar="N",
        help="With --gpus.  [default: 1]",
    ),
    click.option(
        "--memory",
        type=Size(),
        help="What the workers may hold together.  [default: what the machine or cgroup has free]",
    ),
)
