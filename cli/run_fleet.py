"""``shardctl run --redis``."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from ..durations.errors import ShardctlError, quote
from ..durations.files import read_text
from ..durations.quarantine import Quarantine
from ..durations.storage import project_root
from ..durations.units import show_seconds
from ..scheduler.results.runs import Attempt, Run, prune_local_runs
from ..scheduler.results.verdict import ExitCode, judge
from ..workers.fleet.following import Follower
from ..workers.fleet.host import WorkerHost
from ..workers.fleet.link import Link
from ..workers.fleet.log_reader import LogReader, check_folder, save
from ..workers.fleet.records import Order, Standing
from ..workers.fleet.run_state import RunState
from ..workers.fleet.submitting import Request, Submission, read_run
from ..workers.fleet.worker_threads import WorkerThreads
from ..workers.pool.child import Launch
from ..workers.pool.job import Machine
from ..workers.pool.lone_worker import report_earlier
from ..workers.protocol import Settings
from ..workers.runs.journal import Identity
from ..workers.runs.timings import history_or_none, record_or_warn
from ..workers.runs.workspace import Code
from ..workers.system import catching_signals
from ..workers.text import clean
from .fleet import connect, named_run, refuse_flags
from .live import Display
from .reporting import report
from .run_options import RunOptions, machine_for
from .terminal import note, warn

_LEAST_PATIENCE = 10.0


def run_on_fleet(asked: RunOptions, url: str, logs: Path | None) -> int:
    _check(asked)
    root = project_root()
    machine = machine_for(asked.jobs, asked.gpus, asked.workers_per_gpu) if asked.join else None
    link = connect(url, max(asked.wait, _LEAST_PATIENCE))
    with asked.running_tests(root, logs) as code:  # It runs none itself: workers take their own.
        request = _request(asked, root, logs, link, code)
    submission = Submission(link, request, note)
    runs = request.identity.runs
    check_folder(runs)
    *earlier, state = submission.attempts()
    reader = LogReader(state, runs)
    standing, interrupted = _follow(asked, reader, machine, root, logs)
    run = Run([*read_run(earlier, runs).attempts, reader.attempt(standing)])
    shown = not interrupted and _show_reports(asked, request.order, reader, run.attempts[-1])
    for attempt in run.attempts:
        save(attempt)
    verdict = judge(run)
    if standing.phase == "gone":
        lost = link.lost_run()
        verdict.add_gap(lost.message, lost.hint or "")
    if not asked.join:
        record_or_warn(asked.store, verdict, warn)
    if logs is None:  # Nothing is deleted from a folder of the user's.
        prune_local_runs(runs)
    report([verdict], output=asked.output, junit=asked.junit, seen=shown, store=asked.store)
    return ExitCode.INTERRUPTED if interrupted else verdict.code


def _check(asked: RunOptions) -> None:
    refuse_flags("does not go with --redis, where workers share one queue", "shard", "plan")
    refuse_flags("runs on this machine; leave out --redis", "replay")
    for word in (*asked.arguments, asked.profile or ""):
        if clean(word) != word:
            raise ShardctlError(
                f"{quote(clean(word))} is not UTF-8", hint="only text can be sent to the workers"
            )
    if asked.quarantine:
        Quarantine(asked.quarantine)  # The workers would only know it as a nameless copy.
    if asked.join or asked.resume:
        named_run(asked.run_id)
    if not asked.join:
        reason = "needs --join; standing workers take it from `shardctl worker`"
        refuse_flags(reason, "jobs", "workers_per_gpu", *["gpus"] * (asked.gpus != "auto"))


def _request(asked: RunOptions, root: Path, logs: Path | None, link: Link, code: Code) -> Request:
    order = Order(
        arguments=[_portable(argument, root) for argument in asked.arguments],
        kernels=asked.kernels,
        op_traces=[_portable(str(path), root) for path in asked.op_traces],
        folder=os.path.relpath(Path.cwd(), root),
        stop_arguments=asked.stop_arguments(),
        retries=asked.retries,
        timeout=asked.timeout or None,
        isolate=asked.isolate,
        recycle_after=asked.recycle_after,
        keep=asked.keep,
        collect_all=asked.collect == "all",
        quarantine=read_text(asked.quarantine) if asked.quarantine else "",
        profile=asked.profile,
        needs_gpu=asked.gpus is not None,
        cwd_first=Path(sys.argv[0]).name == "__main__.py",
        store=clean(os.path.relpath(asked.store, root)),
    )
    identity = Identity(
        root,
        run_id=asked.run_id,
        suite=asked.suite or "",
        profile=asked.profile or "cpu",
        arguments=[link.hide(argument) for argument in asked.pytest_arguments()],
        logs=logs,
        code=code,
    )
    history = partial(
        history_or_none, asked.store, asked.durations, asked.profile, select=asked.select
    )
    return Request(order, identity, asked.whole(), history, asked.join, asked.resume)


def _portable(argument: str, root: Path) -> str:
    """A worker's checkout lies elsewhere, so a path into this one is made relative."""
    option = argument[: argument.find("=") + 1] if argument.startswith("--") else ""
    path, mark, test = argument.removeprefix(option).partition("::")
    if os.path.isabs(path) and Path(path).is_relative_to(root):
        return option + os.path.relpath(path) + mark + test
    return argument


def _follow(
    asked: RunOptions, reader: LogReader, machine: Machine | None, root: Path, logs: Path | None
) -> tuple[Standing, bool]:
    """How the run stands in the end, and whether a signal ended the wait."""
    state = reader.state
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(catching_signals())
        state.link.is_closing = lambda: bool(signals)
        display = stack.enter_context(Display())
        threads = None
        if machine is not None:
            host = WorkerHost(
                state.link,
                machine,
                root,
                display.note,
                lease=asked.lease,
                bound_to=state.attempt,
                debug=asked.debug,
                logs=logs,
            )
            threads = stack.enter_context(WorkerThreads(host, burst=True))

        def leave() -> bool:
            if threads is not None:
                threads.raise_errors()
            return bool(signals)

        standing = Follower(reader, display, asked.lease).follow(asked.wait, leave)
    if standing.phase in ("running", "closing"):
        _give_up(asked, state, standing, signals)
        standing = state.standing()
    return standing, bool(signals)


def _give_up(asked: RunOptions, state: RunState, standing: Standing, signals: list[int]) -> None:
    if not signals:
        reasons = sorted(set(standing.refusals.values()))
        remedy = "; ".join(reasons) or "start `shardctl worker` in a checkout, or pass --join"
        state.end(f"no worker served the run for {show_seconds(asked.wait)}: {remedy}")
    elif signal.SIGINT in signals and not asked.join:
        state.end("the run was cancelled with Ctrl-C")
    else:
        note(f"the run goes on; --run-id {state.spec.lead.run} attaches again")


def _show_reports(asked: RunOptions, order: Order, reader: LogReader, attempt: Attempt) -> bool:
    """Give the workers' reports to pytest here, whose plugins write their summaries and files."""
    with tempfile.TemporaryDirectory(prefix="shardctl-") as scratch, catching_signals() as signals:
        reports = Path(scratch, "reports.jsonl")
        if not reader.write_reports(reports):
            return False
        settings = Settings(
            cwd_first=order.cwd_first, reports=str(reports), continues=1, shows_replay=True
        )
        launch = Launch(order.pytest_arguments(), Path(scratch), settings, console=asked.console)
        end = report_earlier(launch, signals)
    if end.problem is not None:
        attempt.logs[0].events.append(end.problem)
    return end.done is not None
