"""Turning what a controller reports into what its machine stores in Redis."""

from __future__ import annotations

from ...scheduler.results.events import Event, Problem, Started, TryResult, Uncollected
from .controller_messages import ControllerUpdate
from .host import WorkerHost
from .membership import Membership, MemberUpdate
from .records import StreamEntry, pack, pack_reports


def member_update(
    update: ControllerUpdate, host: WorkerHost, membership: Membership
) -> MemberUpdate:
    outbox = update.outbox
    entries = list(update.entries)
    for entry in entries:
        for event in entry.events:
            _complete(event, host)
    if update.reports or outbox.handed_back or update.coverage is not None:
        entries.append(_machine_entry(update, host, membership))
    return MemberUpdate(
        entries=entries,
        views=update.views,
        first=outbox.first,
        last=outbox.last,
        finished=outbox.finished,
        refusals={worker: fault for worker, fault in update.retired.items() if fault},
        collected_on=[host.workers[name] for name in update.collected_on],
        failures=update.new_failures,
        halt=update.halt,
    )


def _complete(event: Event, host: WorkerHost) -> None:
    """Do what the controller cannot: it knows neither Redis's password nor the workers' kinds."""
    if isinstance(event, TryResult | Uncollected | Problem):
        event.message = host.link.hide(event.message)
        event.detail = host.link.hide(event.detail)
    elif isinstance(event, Started) and event.worker is not None:
        event.kind = host.workers[event.worker].kind


def _machine_entry(
    update: ControllerUpdate, host: WorkerHost, membership: Membership
) -> StreamEntry:
    """The parts of an update that belong to no single process's log."""
    reports = [host.link.hide(line) for line in update.reports]
    return StreamEntry(
        membership.state.attempt,
        member=membership.id,
        reports=pack_reports(reports),
        handed_back=update.outbox.handed_back,
        coverage=b"" if update.coverage is None else pack(update.coverage),
    )
