"""Turning the options of ``shardctl run --redis`` into what is submitted to the fleet."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...durations.backends import open_store
from ...durations.files import read_text
from ...workers.fleet.link import RedisLink
from ...workers.fleet.records import SubmittedOptions
from ...workers.fleet.submitting import SubmitRequest
from ...workers.runs.attempt_logs import RunIdentity
from ...workers.runs.timings import load_history_or_warn
from ...workers.runs.workspace import CodeState
from ...workers.text import clean
from ..options.command_line import was_started_as_module
from .run_options import RunOptions


def make_request(
    options: RunOptions, root: Path, logs: Path | None, link: RedisLink, code: CodeState
) -> SubmitRequest:
    order = _order_for_workers(options, root)
    identity = RunIdentity(
        root,
        run_id=options.run_id,
        suite=options.suite or "",
        profile=options.profile or "cpu",
        arguments=[link.hide(argument) for argument in options.pytest_arguments()],
        logs=logs,
        code=code,
        flags=options.flags(root),
    )
    fetched = options.fetch_timings(options.unsharded(), identity)
    load_history = partial(
        load_history_or_warn,
        fetched.store,
        options.durations,
        options.profile,
        select=options.select,
    )
    request = SubmitRequest(
        order, identity, fetched.sharding, load_history, options.join, options.resume
    )
    return replace(request, weigh_risks=options.risk_weigher(identity))


def _order_for_workers(options: RunOptions, root: Path) -> SubmittedOptions:
    store_files = open_store(options.store).local_files()
    return SubmittedOptions(
        arguments=[_with_relative_path(argument, root) for argument in options.arguments],
        kernels=options.kernels,
        op_traces=[_with_relative_path(str(path), root) for path in options.op_traces],
        folder=os.path.relpath(Path.cwd(), root),
        maxfail=options.most_failures,
        retries=options.retries,
        timeout=options.timeout or None,
        isolate=options.isolate,
        recycle_after=options.recycle_after,
        keep=options.keep,
        collect_all=options.collect == "all",
        quarantine=read_text(options.quarantine) if options.quarantine else "",
        profile=options.profile,
        needs_gpu=options.gpus is not None,
        cwd_first=was_started_as_module(),
        store=clean(os.path.relpath(store_files[0], root)) if store_files else "",
    )


def _with_relative_path(argument: str, root: Path) -> str:
    """Make an absolute path into this checkout relative, since a worker's checkout is elsewhere.

    The argument may be a path, a test id or ``--option=PATH``.
    """
    prefix = ""
    if argument.startswith("--") and "=" in argument:
        prefix = argument.partition("=")[0] + "="
    path, separator, test = argument.removeprefix(prefix).partition("::")
    if os.path.isabs(path) and Path(path).is_relative_to(root):
        return prefix + os.path.relpath(path) + separator + test
    return argument
