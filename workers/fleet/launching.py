"""Starting xdist's controller for a run on one machine, unless the machine must refuse the run."""

from __future__ import annotations

import platform
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from ...durations.quarantine import Quarantine
from ...scheduler.planning.share import Sharding
from ..pool.child import ChildConnection
from ..pool.controller_job import ControllerJob
from ..pool.job import Job
from ..pool.os_process import HASH_SEED
from ..runs.attempt_logs import python_environment
from ..runs.workspace import CodeState
from .controller_messages import decode_update
from .host import WorkerHost
from .membership import Membership
from .records import SubmittedOptions
from .run_checks import check_arguments, check_code, check_contents, check_machine, check_walk
from .run_state import RunState


def start_controller(
    host: WorkerHost, membership: Membership, scratch: Path, code: CodeState
) -> ChildConnection:
    """Raises `CannotServe` if the machine must not serve the run."""
    state = membership.state
    spec = state.spec
    check_machine(spec, host.machine, host.root)
    check_code(spec, code)
    order = _unmasked_order(host, state)
    # Once the machine has served this attempt, the attempt's own tests may have changed files.
    if not (host.options.bound_to or host.has_accepted(state.attempt)):
        check_contents(spec, code)
    host.note_accepted(state.attempt)
    # Before pytest starts, or other kinds could finish the run while this one still collects.
    state.expect(worker.kind for worker in host.workers.values())
    (scratch / "quarantine").write_text(order.quarantine, encoding="utf-8")
    job = Job(
        arguments=order.pytest_arguments(),
        sharding=Sharding(plan=spec.lanes, collect_all=order.collect_all),
        machine=host.machine,
        check_walk=partial(check_walk, spec, code),
        retries=order.retries,
        timeout=order.timeout,
        isolate=order.isolate,
        recycle_after=order.recycle_after,
        quarantine=Quarantine(scratch / "quarantine"),
        cwd_first=order.cwd_first,
        debug=host.options.debug,
    )
    lead = structs.replace(
        spec.lead,
        host=platform.node(),
        environment=python_environment(),
        profile=order.profile or "",
    )
    first_id = membership.reserve_ids(host.root, host.machine.workers)
    launch = ControllerJob(job, lead, scratch, first_id).launch(console=None)
    env = {"PYTHONHASHSEED": spec.lead.hash_seed or HASH_SEED}
    if spec.measures_coverage:  # Jobs that share a folder would erase each other's data.
        env["COVERAGE_FILE"] = str(scratch / "coverage")
    return ChildConnection(replace(launch, env=env, cwd=host.root / order.folder), decode_update)


def _unmasked_order(host: WorkerHost, state: RunState) -> SubmittedOptions:
    """The run's order with its secrets: a CI job has them itself, others get them from Redis."""
    own = host.options.own_order
    if own is not None:
        return structs.replace(state.spec.order, arguments=own.arguments, op_traces=own.op_traces)
    order = state.order()
    check_arguments(order, host.root, host.options.allowed)
    return order
