"""A worker's end of execnet. Unlike execnet's own, a copy of the process can replace it.

This module is imported before pytest is, so that the controller need not wait for that import.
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


class WorkerAssignment(NamedTuple):
    """What xdist's controller sends to a new worker."""

    channel: Any
    workerinput: dict[str, Any]
    basetemp: str | None


class ReplaceableGateway(gateway_base.WorkerGateway):
    """A gateway that receives in a thread of its own, and executes only in the main thread."""

    def __init__(self, commands: int, replies: int, bell: int) -> None:
        self.descriptors = (commands, replies, bell)
        self.template_parent: TemplateParent | None = None
        self.template_link: int | None = None
        """This and `template_parent` are set if the process is to leave a template."""
        self.successor: ReplaceableGateway | None = None
        """In a template's copy, the gateway that has taken this one's place."""
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._has_session = False
        self._executetask_complete = None
        model = gateway_base.get_execmodel(EXECUTION_MODEL)
        self.pipes = WorkerPipes(commands, replies, bell, model)
        pipes: Any = self.pipes
        super().__init__(pipes, id="worker", _startcount=2)
        self._initreceive()

    def run_until_session(self) -> Any:
        """Execute tasks until xdist's script comes, and return it. None if the controller left."""
        while True:
            task = self._tasks.get()
            if task is None or _is_session(task):
                return task
            self.executetask(task)

    def reconnect(self, descriptors: Sequence[int]) -> WorkerAssignment:
        """In a copy whose session is under way: connect to the controller as another worker."""
        # The thread that did not survive the fork holds this gateway for ever. Through its
        # callbacks it would hold the whole session, and Python's exit could free none of that.
        self._channelfactory._callbacks.clear()
        self.successor = ReplaceableGateway(*descriptors)
        with contextlib.suppress(EOFError):
            if task := self.successor.run_until_session():
                channel = task[0]
                workerinput, _, options, _ = channel.receive()
                return WorkerAssignment(channel, workerinput, options.get("basetemp"))
        os._exit(0)  # The controller has left, and wants this copy no longer.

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
    """Whether a task is xdist's script: a whole module, where plugins send a function or text."""
    _, (source, file_name, function_name, _) = task
    return file_name is not None and function_name is None and "workerinput" in source


def serve(descriptors: Sequence[int], template_parent: TemplateParent | None) -> None:
    """Be a worker until the controller ends that. A fourth descriptor is a template's link."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    commands, replies, bell, *links = descriptors
    gateway = ReplaceableGateway(commands, replies, bell)
    if links:
        gateway.template_parent = template_parent or TemplateParent()
        gateway.template_link = links[0]
    elif template_parent is not None:
        template_parent.watch.stop()
    with contextlib.suppress(KeyboardInterrupt):
        # execnet ends with a goodbye, and the controller may have hung up before that.
        with contextlib.suppress(OSError):
            if task := gateway.run_until_session():
                gateway.executetask(task)
        current_gateway = gateway.successor or gateway
        current_gateway.join()


def main() -> None:
    descriptors = [int(argument) for argument in sys.argv[1:]]
    del sys.argv[1:]
    serve(descriptors, None)
