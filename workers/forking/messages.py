"""What a template and the process that asks it for copies say to each other."""

from __future__ import annotations

from msgspec import Struct

LARGEST_MESSAGE = 1 << 17
MOST_DESCRIPTORS = 8
EVERY_VARIABLE = "*"

WORKER_NAME = "PYTEST_XDIST_WORKER"
WORKER_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "MASTER_PORT",
    "PYTEST_XDIST_TESTRUNUID",
    WORKER_NAME,
    "PYTEST_XDIST_WORKER_COUNT",
    "SHARDCTL_WORKER_COUNT",
    "SHARDCTL_WORKER_ID",
    "TMPDIR",
)
"""What tells workers apart. No compiled code reads these merely by being loaded."""


class TemplateOffer(Struct):
    """Sent once, by the process that has left a template or could not."""

    obstacle: str | None = None
    variables: dict[str, str] = {}
    """Those that it has used, each with a phrase that says where. A copy cannot have others."""


class ForkRequest(Struct):
    """With it come a pipe for the copy's id and exit code, its lifeline and mailbox, and more."""

    stack_file: bytes
    mark: str
    variables: dict[bytes, bytes | None]
    """Those that differ from the template's. None is unset."""
