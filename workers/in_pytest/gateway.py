"""A worker's end of execnet. Unlike execnet's own, a copy of the process can exchange it.

This is imported before pytest is, so that the controller need not wait for that.
"""

from __future__ import annotations

import contextlib
import os
import queue
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from execnet import gateway_base

from ..forking.template import TemplateParent
from .pipes import WorkerPipes

EXECUTION_MODEL = "main_thread_only"


class Welcome(NamedTuple):
    """What xdist's controller sends to a new worker."""

    channel: Any
    workerinput: dict[str, Any]
    basetemp: str | None


class Gateway(gateway_base.WorkerGateway):
    """It receives in a thread of its own, and leaves all execution to the main thread."""

    def __init__(self, commands: int, replies: int, bell: int) -> None:
        self.descriptors = (commands, replies, bell)
        self.origin: TemplateParent | None = None
        self.link: int | None = None
        """Both are set if the process is to leave a template."""
        self.successor: Gateway | None = None
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._has_session = False
        self._executetask_complete = None
        model = gateway_base.get_execmodel(EXECUTION_MODEL)
        self.pipes = WorkerPipes(commands, replies, bell, model)
        pipes: Any = self.pipes
        super().__init__(pipes, id="worker", _startcount=2)
        self._initreceive()

    def run_until_session(self) -> Any:
        """Returns the task that is xdist's script. None if the controller has left before that."""
        while (task := self._tasks.get()) is not None and not _is_session(task):
            self.executetask(task)
        return task

    def exchange(self, descriptors: Sequence[int]) -> Welcome:
        """In a copy whose session is under way: connect to the controller as another worker."""
        # The thread that did not survive the fork holds this gateway for ever. Through its
        # callbacks it would hold the whole session, and Python's exit could free none of that.
        self._channelfactory._callbacks.clear()
        self.successor = Gateway(*descriptors)
        with contextlib.suppress(EOFError):
            if task := self.successor.run_until_session():
                channel = task[0]
                workerinput, _, options, _ = channel.receive()
                return Welcome(channel, workerinput, options.get("basetemp"))
        os._exit(0)

    def _local_schedulexec(self, channel: Any, sourcetask: bytes) -> None:
        if self._has_session:  # The main thread is taken. This is execnet's own answer.
            channel.close(gateway_base.MAIN_THREAD_ONLY_DEADLOCK_TEXT)
            return
        task = channel, gateway_base.loads_internal(sourcetask)
        self._has_session = _is_session(task)
        self._tasks.put(task)

    def _terminate_execution(self) -> None:
        self._tasks.put(None)


def _is_session(task: Any) -> bool:
    """xdist sends a whole module. Plugins ask their questions with a function or some text."""
    _, (source, file_name, function_name, _) = task
    return file_name is not None and function_name is None and "workerinput" in source


def serve(descriptors: Sequence[int], origin: TemplateParent | None) -> None:
    """Be a worker until the controller ends that. A fourth descriptor is a template's link."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    commands, replies, bell, *link = descriptors
    gateway = Gateway(commands, replies, bell)
    if link:
        gateway.origin, gateway.link = origin or TemplateParent(), link[0]
    elif origin is not None:
        origin.watch.stop()
    with contextlib.suppress(KeyboardInterrupt):
        # execnet ends with a goodbye, and the controller may have hung up before that.
        with contextlib.suppress(OSError):
            if task := gateway.run_until_session():
                gateway.executetask(task)
        (gateway.successor or gateway).join()


def main() -> None:
    descriptors = [int(argument) for argument in sys.argv[1:]]
    del sys.argv[1:]
    serve(descriptors, None)
