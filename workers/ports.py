"""Ports on which ranks meet, and the variables that tell each rank its place."""

from __future__ import annotations

import os
import random
import socket
from collections import deque

from ..durations.errors import ShardctlError

_FIRST_PORT = 20_000
_LAST_PORT = 29_000
"""Below the ports that the system gives to outgoing connections, and torch's usual 29500."""

_TRIES = 200
_MOST_RESERVED = 256

_reservations: deque[int] = deque()
"""The reserving sockets, as bare descriptors: Python warns of sockets left open at its exit."""


def free_port() -> int:
    """A TCP port that nobody listens on, and that no other shardctl on this machine hands out."""
    generator = random.SystemRandom()  # A test or plugin may have seeded the usual generator.
    for _ in range(_TRIES):
        port = generator.randrange(_FIRST_PORT, _LAST_PORT)
        # The UDP port of the same number stands for the reservation, and leaves TCP free.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation.detach())
        if len(_reservations) > _MOST_RESERVED:
            os.close(_reservations.popleft())
        return port
    raise ShardctlError(
        f"no port from {_FIRST_PORT} to {_LAST_PORT} is free on 127.0.0.1",
        hint="bring the loopback interface up, or set MASTER_PORT",
    )


def user_has_set_port() -> bool:
    """Whether this process started with MASTER_PORT. A conftest.py's default does not count."""
    import psutil

    return "MASTER_PORT" in os.environ and "MASTER_PORT" in psutil.Process().environ()


def rank_variables(count: int) -> list[dict[str, str]]:
    """For each rank of a new group, what ``torchrun`` gives on one machine."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GROUP_RANK": "0"}
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"):
        shared[name] = str(count)
    rank_names = ("RANK", "LOCAL_RANK", "ROLE_RANK")
    return [shared | dict.fromkeys(rank_names, str(rank)) for rank in range(count)]
