"""``shardctl run --redis``."""

from __future__ import annotations

import contextlib
import signal
from dataclasses import replace
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.project import project_root
from ...durations.quarantine import Quarantine
from ...durations.units import show_seconds
from ...scheduler.results.runs import SuiteRun
from ...scheduler.results.verdict import judge
from ...workers.fleet.following import RunFollower
from ...workers.fleet.host import HostOptions, WorkerHost
from ...workers.fleet.kinds import describe_workers
from ...workers.fleet.log_reader import LogReader, check_folder, read_attempts, save
from ...workers.fleet.records import AttemptStatus
from ...workers.fleet.replaying import replay
from ...workers.fleet.run_state import RunState
from ...workers.fleet.submitting import Submission, SubmitRequest
from ...workers.fleet.worker_threads import WorkerThreads
from ...workers.pool.job import Machine
from ...workers.system import catching_signals, locked
from ...workers.text import clean
from ..fleet.connection import connect, named_run
from ..fleet.live import FleetDisplay
from ..options.command_line import refuse_flags
from ..output.terminal import note, warn
from .run_ending import prune_logs, report_run, save_timings, save_traces
from .run_fleet_request import make_request
from .run_options import RunOptions

_LEAST_RECONNECT_SECONDS = 10.0


def run_on_fleet(options: RunOptions, url: str, logs: Path | None) -> int:
    """Submit the run or attach to it, follow it to its end, and return the exit code."""
    _check_options(options)
    root = project_root()
    machine = options.machine() if options.join else None
    link = connect(url, max(options.wait, _LEAST_RECONNECT_SECONDS))
    # No test runs in this context. It only gives the version of the code, for workers to compare.
    with options.running_tests(root, logs) as code:
        request = make_request(options, root, logs, link, code)
    if machine is not None:
        kinds = frozenset(worker.kind for worker in describe_workers(machine).values())
        request = replace(request, kinds=kinds)
    submission = Submission(link, request, note)
    identity = request.identity
    check_folder(identity.runs)
    # A job with a new kind of worker may arrive just as the run ends. The second round then
    # starts another attempt, in which that kind tries the skipped tests.
    for _ in range(2):
        attempts = submission.attempts()
        reader = LogReader(attempts[-1], identity.runs)
        status, interrupted = _follow(options, request, reader, machine)
        if interrupted or not submission.comes_too_late(attempts):
            break
    run, readers = read_attempts(attempts[:-1], reader, status)
    failures_shown = False
    if not interrupted:
        failures_shown = _show_reports(options, request, readers, run)
    for attempt in run.attempts:
        save(attempt)
    verdict = judge(run)
    if not options.join:  # `merge` saves the timings of CI jobs that share a run.
        save_timings(options, verdict)
    save_traces(options, identity, run.logs)
    prune_logs(identity)
    return report_run(options, verdict, failures_shown=failures_shown, interrupted=interrupted)


def _check_options(options: RunOptions) -> None:
    refuse_flags("does not go with --redis, where workers share one queue", "shard", "plan")
    refuse_flags("runs on this machine; leave out --redis", "replay")
    for word in (*options.arguments, options.profile or ""):
        if clean(word) != word:
            raise ShardctlError(
                f"{quote(clean(word))} is not UTF-8", hint="only text can be sent to the workers"
            )
    if options.quarantine:
        # Check the file here. Workers get only its text, so their error could not name it.
        Quarantine(options.quarantine)
    if options.join or options.resume:
        named_run(options.run_id)
    if not options.join:
        reason = "needs --join; standing workers take it from `shardctl worker`"
        worker_flags = ["jobs", "workers_per_gpu", "memory"]
        if options.gpus != "auto":  # `--gpus auto` only asks for workers that have a GPU.
            worker_flags.append("gpus")
        refuse_flags(reason, *worker_flags)


def _follow(
    options: RunOptions, request: SubmitRequest, reader: LogReader, machine: Machine | None
) -> tuple[AttemptStatus, bool]:
    """Show the attempt's progress until it ends, and work on it if there is a `machine`.

    Return the attempt's last status, and whether a signal ended the wait.
    """
    state = reader.state
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(catching_signals())
        state.link.is_closing = lambda: bool(signals)
        display = stack.enter_context(FleetDisplay(shows_tracebacks=options.failures_first))
        threads = None
        if machine is not None:
            host_options = HostOptions(
                lease=options.lease,
                debug=options.debug,
                logs=request.identity.logs,
                bound_to=state.attempt,
                own_order=request.order,
            )
            root = request.identity.root
            host = WorkerHost(state.link, machine, root, display.note, host_options)
            threads = stack.enter_context(WorkerThreads(host, most_idle=0))

        def should_leave() -> bool:
            if threads is not None:
                threads.raise_errors()
            return bool(signals)

        follower = RunFollower(reader, display, options.lease)
        status = follower.follow(options.wait, should_leave)
    if status.phase in ("running", "closing"):
        reason = follower.obstacle or _why_no_worker(options, status)
        _give_up(options, state, reason, signals)
        status = state.status()
    return status, bool(signals)


def _why_no_worker(options: RunOptions, status: AttemptStatus) -> str:
    reasons = sorted(set(status.refusals.values()))
    remedy = "; ".join(reasons) or "start `shardctl worker` in a checkout, or pass --join"
    return f"no worker served the run for {show_seconds(options.wait)}: {remedy}"


def _give_up(options: RunOptions, state: RunState, obstacle: str, signals: list[int]) -> None:
    """Stop following a run that has not ended. End it too, unless others may still finish it."""
    if not signals:
        state.end(obstacle)
    elif signal.SIGINT in signals and not options.join:
        state.end("the run was cancelled with Ctrl-C")
    else:
        note(f"the run goes on; --run-id {state.spec.lead.run} attaches again")


def _show_reports(
    options: RunOptions, request: SubmitRequest, readers: list[LogReader], run: SuiteRun
) -> bool:
    """Replay the results to a local pytest, which writes its summary and its plugins' reports.

    Return whether that pytest has shown the failures.
    """
    attempt = run.attempts[-1]
    is_complete = judge(run).complete
    # Jobs that share a folder would write the same report files at once.
    with locked(request.identity.runs / ".reports.lock"):
        end = replay(
            request.order, readers, attempt, options.console, warn, is_complete=is_complete
        )
    if end is None:
        return False
    if end.problem is not None:
        attempt.logs[0].events.append(end.problem)
        if end.problem.failure and attempt.finished:
            # Record the failure in Redis too, or `merge` would pass a run that this job fails.
            readers[-1].state.remark(end.problem)
    return end.done is not None
