"""``shardctl run --redis``."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...durations.backends import open_store
from ...durations.errors import ShardctlError, quote
from ...durations.files import read_text
from ...durations.quarantine import Quarantine
from ...durations.store.store_file import project_root
from ...durations.units import show_seconds
from ...scheduler.results.runs import SuiteRun, prune_local_runs
from ...scheduler.results.verdict import ExitCode, judge
from ...workers.fleet.following import Follower
from ...workers.fleet.host import HostOptions, WorkerHost
from ...workers.fleet.kinds import describe_workers
from ...workers.fleet.link import Link
from ...workers.fleet.log_reader import LogReader, check_folder, read_attempts, save
from ...workers.fleet.records import AttemptStatus, Order
from ...workers.fleet.replaying import replay
from ...workers.fleet.run_state import RunState
from ...workers.fleet.submitting import Submission, SubmitRequest
from ...workers.fleet.worker_threads import WorkerThreads
from ...workers.pool.job import Machine
from ...workers.runs.journal import Identity
from ...workers.runs.timings import history_or_none
from ...workers.runs.workspace import Code
from ...workers.system import catching_signals, locked
from ...workers.text import clean
from ..fleet.connection import connect, named_run, refuse_flags
from ..fleet.live import Display
from ..output.terminal import note, warn
from ..verdicts.reporting import report
from .run_options import RunOptions

_LEAST_PATIENCE = 10.0


def run_on_fleet(asked: RunOptions, url: str, logs: Path | None) -> int:
    _check(asked)
    root = project_root()
    machine = asked.machine() if asked.join else None
    link = connect(url, max(asked.wait, _LEAST_PATIENCE))
    with asked.running_tests(root, logs) as code:  # It runs none itself: workers take their own.
        request = _request(asked, root, logs, link, code)
    if machine is not None:
        kinds = frozenset(worker.kind for worker in describe_workers(machine).values())
        request = replace(request, kinds=kinds)
    submission = Submission(link, request, note)
    runs = request.identity.runs
    check_folder(runs)
    # The second round is for a job of a further kind that arrives just as the run ends.
    for _ in range(2):
        chain = submission.attempts()
        reader = LogReader(chain[-1], runs)
        standing, interrupted = _follow(asked, request, reader, machine)
        if interrupted or not submission.comes_too_late(chain):
            break
    run, readers = read_attempts(chain[:-1], reader, standing)
    shown = not interrupted and _show_reports(asked, request, readers, run)
    for attempt in run.attempts:
        save(attempt)
    verdict = judge(run)
    if not asked.join:
        asked.save_timings(verdict)
    asked.save_traces(request.identity, run.logs)
    if logs is None:  # Nothing is deleted from a folder of the user's.
        prune_local_runs(runs)
    asked.save_measurements(verdict)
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
        refuse_flags(
            reason, "jobs", "workers_per_gpu", "memory", *["gpus"] * (asked.gpus != "auto")
        )


def _request(
    asked: RunOptions, root: Path, logs: Path | None, link: Link, code: Code
) -> SubmitRequest:
    store_files = open_store(asked.store).local_files()
    order = Order(
        arguments=[_portable(argument, root) for argument in asked.arguments],
        kernels=asked.kernels,
        op_traces=[_portable(str(path), root) for path in asked.op_traces],
        folder=os.path.relpath(Path.cwd(), root),
        maxfail=asked.most_failures,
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
        store=clean(os.path.relpath(store_files[0], root)) if store_files else "",
    )
    identity = Identity(
        root,
        run_id=asked.run_id,
        suite=asked.suite or "",
        profile=asked.profile or "cpu",
        arguments=[link.hide(argument) for argument in asked.pytest_arguments()],
        logs=logs,
        code=code,
        flags=asked.flags(root),
    )
    fetched = asked.fetch_timings(asked.whole(), identity)
    history = partial(
        history_or_none, fetched.store, asked.durations, asked.profile, select=asked.select
    )
    request = SubmitRequest(order, identity, fetched.sharding, history, asked.join, asked.resume)
    return replace(request, weigh_risks=asked.risk_weigher(identity))


def _portable(argument: str, root: Path) -> str:
    """A worker's checkout lies elsewhere, so a path into this one is made relative."""
    option = argument[: argument.find("=") + 1] if argument.startswith("--") else ""
    path, mark, test = argument.removeprefix(option).partition("::")
    if os.path.isabs(path) and Path(path).is_relative_to(root):
        return option + os.path.relpath(path) + mark + test
    return argument


def _follow(
    asked: RunOptions, request: SubmitRequest, reader: LogReader, machine: Machine | None
) -> tuple[AttemptStatus, bool]:
    """How the run stands in the end, and whether a signal ended the wait."""
    state = reader.state
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(catching_signals())
        state.link.is_closing = lambda: bool(signals)
        display = stack.enter_context(Display(shows_tracebacks=asked.failures_first))
        threads = None
        if machine is not None:
            options = HostOptions(
                lease=asked.lease,
                debug=asked.debug,
                logs=request.identity.logs,
                bound_to=state.attempt,
                own_order=request.order,
            )
            host = WorkerHost(state.link, machine, request.identity.root, display.note, options)
            threads = stack.enter_context(WorkerThreads(host, most_idle=0))

        def leave() -> bool:
            if threads is not None:
                threads.raise_errors()
            return bool(signals)

        follower = Follower(reader, display, asked.lease)
        standing = follower.follow(asked.wait, leave)
    if standing.phase in ("running", "closing"):
        _give_up(asked, state, follower.obstacle or _why_no_worker(asked, standing), signals)
        standing = state.standing()
    return standing, bool(signals)


def _why_no_worker(asked: RunOptions, standing: AttemptStatus) -> str:
    reasons = sorted(set(standing.refusals.values()))
    remedy = "; ".join(reasons) or "start `shardctl worker` in a checkout, or pass --join"
    return f"no worker served the run for {show_seconds(asked.wait)}: {remedy}"


def _give_up(asked: RunOptions, state: RunState, obstacle: str, signals: list[int]) -> None:
    if not signals:
        state.end(obstacle)
    elif signal.SIGINT in signals and not asked.join:
        state.end("the run was cancelled with Ctrl-C")
    else:
        note(f"the run goes on; --run-id {state.spec.lead.run} attaches again")


def _show_reports(
    asked: RunOptions, request: SubmitRequest, readers: list[LogReader], run: SuiteRun
) -> bool:
    """Says whether pytest has shown the failures."""
    attempt, is_complete = run.attempts[-1], judge(run).complete
    # Jobs that share a folder would write the same report files at once.
    with locked(request.identity.runs / ".reports.lock"):
        end = replay(request.order, readers, attempt, asked.console, warn, is_complete=is_complete)
    if end is None:
        return False
    if end.problem is not None:
        attempt.logs[0].events.append(end.problem)
        if end.problem.failure and attempt.finished:  # Or `merge` would pass what this job fails.
            readers[-1].state.remark(end.problem)
    return end.done is not None
