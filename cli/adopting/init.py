"""``shardctl init``."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from ...durations.errors import ShardctlError
from ...durations.files import as_unicode
from ...durations.store.location import StoreLocation, StoreUrl
from .. import options
from ..output.terminal import printable
from . import init_buildkite, init_github, init_gitlab
from .init_copy import PLACEHOLDER, ShardctlCopy, installed_copy, parse_copy
from .init_credentials import refuse_credentials
from .init_install import install_commands
from .init_pipeline import GeneratedPipeline, PipelineChoices
from .init_project import check_python, choose_python, find_layout
from .init_timings import bring_timings
from .init_writing import current_content, written_unless_error

_GENERATORS = {
    "github": init_github.generate,
    "gitlab": init_gitlab.generate,
    "buildkite": init_buildkite.generate,
}

_MOST_SHARDS = 256
"""GitHub's limit for a matrix."""


@click.command("init")
@click.argument("system", type=click.Choice(list(_GENERATORS), case_sensitive=False))
@click.option(
    "--copy",
    metavar="OWNER/REPO[@REF]|URL",
    help="Where CI gets your copy of shardctl.  [default: where you installed it from]",
)
@click.option(
    "--shards",
    type=click.IntRange(1, _MOST_SHARDS),
    default=4,
    show_default=True,
    metavar="N",
    help="How many jobs run tests.",
)
@click.option(
    "--install",
    metavar="COMMAND",
    help="Install the project and its tests' needs this way.  [default: by the project's files]",
)
@click.option("--python", metavar="VERSION", help="The jobs' Python.  [default: the project's]")
@click.option(
    "--timings",
    type=options.EXISTING_FILE,
    help="Import this timing file.  [default: .test_durations or the like, if there is one]",
)
@options.store_option
@click.option("--force", is_flag=True, help="Replace the pipeline's file if it exists.")
@click.argument("arguments", nargs=-1, metavar="[-- PYTEST_ARGS]", type=click.UNPROCESSED)
def command(
    system: str,
    copy: str | None,
    shards: int,
    install: str | None,
    python: str | None,
    timings: Path | None,
    store: StoreLocation,
    force: bool,
    arguments: tuple[str, ...],
) -> None:
    """Write a CI pipeline for this project, and say what is left to do.

    The pipeline plans the shards, runs them side by side and merges their results. A timing file
    that the project has is imported, so that the first run is balanced too.

    \b
    Example:
      shardctl init github --copy my-org/shardctl@main
      shardctl init gitlab --shards 8 -- -m "not gpu"
      shardctl init buildkite --store s3://bucket/timings
    """
    refuse_credentials(install or "", arguments)
    layout = find_layout()
    choices = PipelineChoices(
        layout=layout,
        copy=_choose_copy(system, copy),
        python=check_python(python) if python else choose_python(layout),
        install=[as_unicode(install)] if install else install_commands(layout),
        shards=shards,
        store=store if isinstance(store, StoreUrl) else None,
        pytest_arguments=tuple(as_unicode(argument) for argument in arguments),
    )
    pipeline = _GENERATORS[system](choices)

    existing = current_content(pipeline.path)
    if existing not in (None, pipeline.text.encode()) and not force:
        raise ShardctlError(
            f"{os.path.relpath(pipeline.path)}: exists already, and differs from the new pipeline",
            hint="give --force to replace it",
        )
    texts = {pipeline.path: pipeline.text, **pipeline.additions}
    with written_unless_error(texts):
        store_steps = bring_timings(layout, timings, store)
    _report(system, choices, pipeline, store_steps)


def _choose_copy(system: str, given: str | None) -> ShardctlCopy:
    if given:
        return parse_copy(given)
    installed = installed_copy()
    if installed is None or (system == "github" and installed.on_github() is None):
        return PLACEHOLDER
    return installed


def _report(
    system: str, choices: PipelineChoices, pipeline: GeneratedPipeline, store_steps: list[str]
) -> None:
    path = os.path.relpath(pipeline.path)
    extended = [os.path.relpath(each) for each in pipeline.additions]
    install = " && ".join(choices.install) or "nothing but shardctl"
    lines = [
        f"Wrote {path}",
        f"  folder:   {choices.layout.subfolder or 'the top of the repository'}",
        f"  tests:    {shlex.join(['pytest', *choices.pytest_arguments])}",
        f"  shards:   {choices.shards}",
        f"  Python:   {choices.python}",
        f"  installs: {install}",
        f"  shardctl: {choices.copy.pip_url}",
        *(f"Included it in {each}" for each in extended),
    ]

    steps = []
    if choices.copy.is_placeholder:
        where = "on GitHub" if system == "github" else "where CI can reach it"
        value = "OWNER/REPO@REF" if system == "github" else "URL"
        steps.append(
            f"The pipeline cannot run yet: YOUR-ORG/shardctl is a placeholder. Put your copy of "
            f"shardctl {where}, and run this command again with --force --copy {value}"
        )
    if not choices.install:
        steps.append(
            "No file says how to install this project. If its tests need any package, "
            "run this command again with --force --install COMMAND"
        )
    steps += store_steps
    steps.append(f"Commit the pipeline and push it: git add {shlex.join([path, *extended])}")
    steps += pipeline.steps
    lines += ["", "Left to do:"]
    lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    click.echo(printable("\n".join(lines)))
