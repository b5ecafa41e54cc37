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
    """A process sends this once, when it has left a template or has found that it must not."""

    obstacle: str | None = None
    """Why there is no template, or None if there is one."""
    variables: dict[str, str] = {}
    """The variables that a copy must not change, each with a phrase that says who used it."""


class ForkRequest(Struct):
    """Asks for a copy.

    Descriptors come with the message: a pipe for the copy's id and exit code, those of its
    `SupervisorPipes`, and then those that `TemplateParent.leave_template` returns in the copy.
    """

    stack_file: bytes
    mark: str
    variables: dict[bytes, bytes | None]
    """The variables that differ from the template's. None unsets one."""
