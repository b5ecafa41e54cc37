"""Reporting verdicts in the format that the user chose, the same way from every command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...durations.store.location import StoreLocation
from ...scheduler.results.verdict import Verdict
from ..output.terminal import print_json
from . import github
from .json_fields import verdicts_json
from .rerun_command import rerun_command
from .text import show_verdict

if TYPE_CHECKING:
    from ...dashboard.regressions import Regression


def report(
    verdicts: list[Verdict],
    *,
    output: str,
    junit: Path | None,
    failures_shown: bool = False,
    shards: bool = False,
    store: StoreLocation | None = None,
    publish: bool = False,
) -> None:
    """Print the verdicts in the format `output`, and write the `junit` file.

    `failures_shown` says that pytest has already printed the tracebacks. `shards` adds the table
    of shards and a ``rerun`` command to the text. With a `store`, Markdown lists the slow-downs.
    `publish` adds annotations and a job summary on GitHub Actions.
    """
    # Every run waits for this function, so each format imports its own modules.
    publish = publish and github.is_github()
    slowdowns: list[Regression] = []
    if store and (publish or output == "markdown"):
        from .slowdowns import slowed_down

        slowdowns = slowed_down(store, verdicts)
    if output == "json":
        print_json(verdicts_json(verdicts))
    elif output == "trace":
        from ...dashboard.trace import chrome_trace

        print_json(chrome_trace(verdicts))
    elif output == "markdown":
        from .markdown import markdown

        click.echo(markdown(verdicts, slowdowns).encode(), nl=False)
    elif output == "text":
        for verdict in verdicts:
            rerun = rerun_command(verdict) if shards else None
            show_verdict(verdict, failures_shown=failures_shown, shards=shards, rerun=rerun)
    if publish:
        github.publish(verdicts, slowdowns)
    if junit is not None:
        from ...scheduler.results.junit import write_junit

        write_junit(junit, verdicts)
