"""What a fleet's worker command and its xdist controller say to each other. Needs no Redis."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from ...scheduler.engine.batches import Batch
from ...scheduler.engine.shared_queue import Outbox
from ..protocol import SessionDone
from .coverage_data import FileMeasurement
from .records import StreamEntry


class _ExchangeMessage(Struct, tag_field="event", omit_defaults=True):
    pass


# From the worker command.


class WorkerOffer(_ExchangeMessage):
    """The run may use this worker from now on."""

    worker: str


class Recall(_ExchangeMessage):
    """Another run needs this worker."""

    worker: str


class AssignedBatch(_ExchangeMessage):
    """The answer to a `BatchRequest`. It has no batch if the queues had none for the worker."""

    worker: str
    job: str = ""
    batch: Batch | None = None


class MakeWay(_ExchangeMessage):
    """A dead worker's tests are waiting, and should not wait for the end of a long batch."""


class EndSession(_ExchangeMessage):
    """Start no further test."""


# From the controller.


class ControllerUpdate(_ExchangeMessage):
    """All that has happened on a machine since its last update. It is stored in one step."""

    entries: list[StreamEntry] = []
    views: dict[str, StreamEntry] = {}
    """What processes have collected, by a digest. Each is stored only if the run lacks it."""
    collected_on: list[str] = []
    """Workers whose tests are now all known to the run."""
    reports: list[str] = []
    outbox: Outbox = msgspec.field(default_factory=Outbox)
    new_failures: int = 0
    halt: bool = False
    retired: dict[str, str | None] = {}
    """Workers that have left, each with its fault if it had one."""
    notes: list[str] = []
    coverage: list[FileMeasurement] | None = None


Instruction = WorkerOffer | Recall | AssignedBatch | MakeWay | EndSession

decode_instruction = msgspec.json.Decoder(Instruction).decode
decode_update = msgspec.json.Decoder(ControllerUpdate | SessionDone).decode
