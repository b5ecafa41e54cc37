"""What the controller knows of one xdist worker, and the channel by which it learns that."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from ..scheduler.engine.gpu_sharing import Device
from ..scheduler.results.events import Began, Collected, Event, Result
from ..scheduler.results.runlog import LogWriter
from .clock import now
from .protocol import Hello, Idle, Importing, Leaving, decode_reply


class Link:
    """A channel of our own, since reports say nothing of files, fixtures or a test that died."""

    def __init__(self, node: Any, slot: str, device: Device | None) -> None:
        self.slot, self.device = slot, device
        self.since, self.startup = now(), 0.0
        self.hello: Hello | None = None
        self.importing: str | None = None
        self.collections: list[Collected] = []
        self.order: list[str] = []
        """Our ids of the tests that xdist knows by their places."""
        self.running: Began | None = None
        self.begun: set[str] = set()
        self.retired = False
        """It has ended itself between two tests, to be replaced."""
        self.down = False
        self.log: LogWriter | None = None
        self.unlogged: list[Event] = []
        self._inbox: deque[tuple[float, bytes]] = deque()
        self._channel = node.workerinput["shardctl"] = node.gateway.newchannel()
        # This is called in the thread that receives xdist's own messages, and so before any later.
        self._channel.setcallback(lambda data: self._inbox.append((now(), data)))

    def receive(self) -> Iterator[Event]:
        """The events since the last call, other than `collections`."""
        while self._inbox:
            arrived, data = self._inbox.popleft()
            reply = decode_reply(data)
            if isinstance(reply, Hello):
                self.hello, self.startup = reply, arrived - self.since
            elif isinstance(reply, Importing):
                self.importing = reply.file
            elif isinstance(reply, Collected):
                self.collections.append(reply)
            elif isinstance(reply, Idle):
                self.order = reply.order
            elif isinstance(reply, Leaving):
                self.retired = True
            elif isinstance(reply, Event):
                self._follow(reply)
                yield reply

    def _follow(self, event: Event) -> None:
        if isinstance(event, Began):
            self.running = event
            self.begun.add(event.test)
        elif isinstance(event, Result):
            self.running = None
