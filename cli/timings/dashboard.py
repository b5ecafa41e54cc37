"""``shardctl dashboard``: the report as one HTML file, or served on loopback."""

from __future__ import annotations

import dataclasses
import functools
import gc
import threading
import webbrowser
from pathlib import Path
from typing import get_args

import click

from ...dashboard.checkout_stamp import CheckoutStamp
from ...dashboard.liveness import Liveness
from ...dashboard.page import render
from ...dashboard.planning_payload import PlanRequest
from ...dashboard.report import Report
from ...dashboard.run_source import RunSource
from ...dashboard.scaling import PlanOptions
from ...durations.backends import open_store
from ...durations.errors import ShardctlError, Warn
from ...durations.files import as_unicode, write_atomic
from ...durations.settings.lookup import CommandSettings
from ...durations.store.location import StoreLocation
from ...durations.store.store_file import FOLDER, project_root
from ...durations.units import show_bytes
from ...scheduler.planning.plan import Keep
from ...scheduler.planning.planner import SLOW_SECONDS
from ...scheduler.results.events import MAX_SHARDS, Lane
from ...scheduler.results.runlog import runs_folder
from ...scheduler.results.verdict import Verdict
from ...workers.runs.ci import find_pipeline
from ...workers.runs.judging import RunQuery, check_suites_and_lanes, judge_run
from ...workers.runs.workspace import Workspace
from ..options import FILE, logs_option
from ..options.timings import read_source, source_options
from ..output.terminal import note, warn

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
    question = RunQuery(root=root, store=store, logs=logs, paths=paths, run_id=run_id)
    merge = _Merge(question, warn_once)
    runs = RunSource(
        paths=list(paths) or ([] if durations else [runs_folder(root, logs)]),
        given=bool(paths),
        run_id=merge.run_id,
        merge=merge,
        checkout=CheckoutStamp(merge.look_at_checkout) if serve else None,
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
        target = _write(report, out or _DEFAULT_FILE, own_logs=not paths)
        if browse and not serve:
            _open(target.resolve().as_uri())
    if serve:
        _serve(report, port, browse)


def _project_of(store: StoreLocation) -> Path:
    """A store in another project's ``.shardctl`` has that project's logs beside it."""
    if isinstance(store, Path) and store.resolve().parent.name == FOLDER:
        return store.resolve().parents[1]
    return project_root()


class _Merge:
    """``merge``, with the project's settings for it."""

    def __init__(self, question: RunQuery, warn: Warn) -> None:
        settings = CommandSettings(question.root, "merge")
        self._warn = warn
        self._suites: tuple[object, dict[str, float]] | None = None
        self._question = dataclasses.replace(
            question,
            run_id=question.run_id or settings.text("run-id"),
            expected_suites=settings.texts("expect-suite"),
            both_lanes=settings.switch("both-lanes"),
            read_suites=self._read_suites,
        )

    @property
    def run_id(self) -> str | None:
        pipeline = find_pipeline()
        return self._question.run_id or (pipeline.run_id if pipeline else None)

    def judge(self, run_id: str | None) -> list[Verdict]:
        question = dataclasses.replace(self._question, run_id=self._question.run_id or run_id)
        return judge_run(question, self._warn)

    def check_suites_and_lanes(self, verdicts: list[Verdict]) -> None:
        check_suites_and_lanes(verdicts, self._question, self._warn)

    def look_at_checkout(self) -> str:
        question = self._question
        code = Workspace(question.root, question.logs, [question.store]).look()
        return f"{code.commit} {code.version and code.version.digest}"

    def _read_suites(self) -> dict[str, float]:
        """Once for each state of the store, which may be large, and not for each run."""
        backend = open_store(self._question.store)
        stamp = backend.stamp()
        if self._suites is None or self._suites[0] != stamp:
            self._suites = stamp, backend.read_suites()
        return self._suites[1]


def _plan_options(root: Path) -> PlanOptions:
    settings = CommandSettings(root, "plan")
    threshold = settings.seconds("slow-threshold")
    return PlanOptions(
        keep=settings.choice("keep", get_args(Keep)),
        lane=settings.choice("lane", get_args(Lane)),
        slow_threshold=SLOW_SECONDS if threshold is None else threshold,
    )


def _write(report: Report, out: Path, *, own_logs: bool) -> Path:
    sources = open_store(report.timings).local_files()
    if out.resolve() in (file.resolve() for file in (*sources, *report.runs.files())):
        raise ShardctlError(f"{out}: is a file to report on", hint="give --out another path")
    gc.disable()  # A large store is many objects and no cycles.
    sections = report.sections()
    page = render(sections)
    gc.enable()
    if not (own_logs or sections["runs"]):
        warn(f"{', '.join(map(str, report.runs.paths))}: holds no run log")
    if not sections["names"]:
        warn("there are no timings yet: `shardctl run` or `shardctl import FILE` records some")
    if str(out) == "-":
        click.echo(page, nl=False)
    else:
        write_atomic(out, page)
        note(f"wrote {out} ({show_bytes(len(page))})")
    return out


def _serve(report: Report, port: int, browse: bool) -> None:
    from ...dashboard.server import DashboardServer

    report.runs.liveness = Liveness()
    report.sections()  # Bad input is an error here, not in the browser.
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
