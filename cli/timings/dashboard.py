"""``shardctl dashboard``: the report as one HTML file, or served on loopback."""

from __future__ import annotations

import functools
import gc
import threading
import webbrowser
from pathlib import Path
from typing import get_args

import click

from ...dashboard.checkout_stamp import CheckoutStamp
from ...dashboard.page import render
from ...dashboard.planning_payload import PlanRequest
from ...dashboard.report import Report
from ...dashboard.run_source import RunSource
from ...dashboard.scaling import PlanOptions
from ...durations.backends import open_store
from ...durations.errors import ShardctlError
from ...durations.files import as_unicode
from ...durations.project import FOLDER, project_root
from ...durations.settings.lookup import CommandSettings
from ...durations.store.location import StoreLocation
from ...durations.units import show_bytes
from ...durations.writing import write_atomic
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.planner import SLOW_SECONDS
from ...scheduler.results.events import MAX_SHARDS, Lane
from ...scheduler.results.runlog import runs_folder
from ...workers.runs.judging import RunQuery
from ..options import FILE, logs_option
from ..output.terminal import note, warn
from .dashboard_merge import ProjectMerge
from .sources import read_source, source_options

_DEFAULT_FILE = Path("shardctl-report.html")


@click.command()
@click.argument(
    "paths", nargs=-1, metavar="[PATH]...", type=click.Path(exists=True, path_type=Path)
)
@click.option("--out", type=FILE, help=f"Write the page to this file.  [default: {_DEFAULT_FILE}]")
@click.option(
    "--serve",
    is_flag=True,
    help="Serve the page to this machine only, and update it while tests run.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="With --serve, listen on this port.  [default: a free port]",
)
@click.option("--open", "browse", is_flag=True, help="Open the page in a browser.")
@click.option(
    "--shards",
    type=click.IntRange(1, MAX_SHARDS),
    metavar="N",
    help="Base the predictions and the advice on this number of shards.  "
    "[default: the number of workers in the last run]",
)
@click.option(
    "--run-id",
    metavar="ID",
    help="Show this run in the overview.  "
    "[default: the run of this CI pipeline, or the latest run]",
)
@logs_option
@source_options
def command(
    paths: tuple[Path, ...],
    logs: Path | None,
    out: Path | None,
    serve: bool,
    port: int,
    browse: bool,
    shards: int | None,
    run_id: str | None,
    profile: str | None,
    durations: Path | None,
    select: str | None,
    store: StoreLocation,
) -> None:
    """Show why CI is slow, what got slower, and what to fix first.

    The dashboard is one HTML page, made from the store and the run logs. PATH is a run log, or a
    folder that holds run logs. Without a PATH, the command reads the folder of --logs.

    \b
    Example:
      shardctl dashboard --out report.html
      shardctl dashboard --durations .test_durations --open
      shardctl dashboard --serve --open
    """
    root = _project_of(store)
    warn_once = functools.cache(warn)  # A server reads the logs again and again.
    query = RunQuery(root=root, store=store, logs=logs, paths=paths, run_id=run_id)
    merge = ProjectMerge(query, warn_once)
    log_paths = list(paths)
    if not paths and durations is None:  # A timing file has nothing to do with the project's logs.
        log_paths = [runs_folder(root, logs)]
    runs = RunSource(
        paths=log_paths,
        user_named_paths=bool(paths),
        run_id=merge.run_id,
        merge=merge,
        checkout=CheckoutStamp(merge.read_checkout_version) if serve else None,
    )
    report = Report(
        title=as_unicode((durations or root).name),
        timings=durations or store,
        load=functools.partial(read_source, store, durations, select, profile),
        runs=runs,
        warn=warn_once,
        profile=profile,
        request=PlanRequest(_plan_options(root), shards),
        store=store,
    )
    if out is not None or not serve:
        target = out or _DEFAULT_FILE
        _write(report, target)
        if browse and not serve:
            _open(target.resolve().as_uri())
    if serve:
        _serve(report, port, browse)


def _project_of(store: StoreLocation) -> Path:
    """Return the root of the project whose ``.shardctl`` holds the store, and so its logs too."""
    if isinstance(store, Path) and store.resolve().parent.name == FOLDER:
        return store.resolve().parents[1]
    return project_root()


def _plan_options(root: Path) -> PlanOptions:
    settings = CommandSettings(root, "plan")
    threshold = settings.seconds("slow-threshold")
    return PlanOptions(
        keep=settings.choice("keep", get_args(Keep)),
        lane=settings.choice("lane", get_args(Lane)),
        slow_threshold=SLOW_SECONDS if threshold is None else threshold,
    )


def _write(report: Report, out: Path) -> None:
    sources = [*open_store(report.timings).local_files(), *report.runs.files()]
    if any(source.resolve() == out.resolve() for source in sources):
        raise ShardctlError(f"{out}: is a file to report on", hint="give --out another path")
    gc.disable()  # A large store is many objects and no cycles.
    sections = report.sections()
    page = render(sections)
    gc.enable()
    if report.runs.user_named_paths and not sections["runs"]:
        warn(f"{', '.join(map(str, report.runs.paths))}: holds no run log")
    if not sections["names"]:
        warn("there are no timings yet: `shardctl run` or `shardctl import FILE` records some")
    if str(out) == "-":
        click.echo(page, nl=False)
    else:
        write_atomic(out, page)
        note(f"wrote {out} ({show_bytes(len(page))})")


def _serve(report: Report, port: int, browse: bool) -> None:
    from ...dashboard.server import DashboardServer

    report.runs.follow_live_runs()
    report.sections()  # Read everything once, so that bad input is an error in the terminal.
    with DashboardServer(report, port) as server:
        click.echo(server.url)
        note("following the store and the run logs; Ctrl-C ends it")
        if browse:
            # A text browser does not return until it is closed, and needs the server meanwhile.
            threading.Thread(target=_open, args=(server.url,), daemon=True).start()
        server.serve_forever()


def _open(url: str) -> None:
    if not webbrowser.open(url):
        warn(f"found no browser; open {url} in yours")
