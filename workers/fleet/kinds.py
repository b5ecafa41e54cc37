"""Telling apart the workers that may skip different tests."""

from __future__ import annotations

import platform
import sys
from pathlib import Path

from ...scheduler.digest import digest
from ...scheduler.engine.workers import WorkerInfo
from ..pool.job import Machine
from ..runs.attempt_logs import python_environment
from ..text import clean


def describe_workers(machine: Machine) -> dict[str, WorkerInfo]:
    """A machine's workers by name, each with its kind."""
    software = digest(python_environment(), platform.machine(), _installed_packages())
    workers = {}
    for name in machine.worker_names:
        worker = machine.info(name)
        details = digest(worker.place.hardware, sorted(worker.gpus), machine.pin, software)
        worker.kind = f"{clean(worker.place.profile)} ({details[:6]})"
        workers[name] = worker
    return workers


def _installed_packages() -> list[str]:
    """The packages' names alone. With versions, few machines that are kept by hand are alike."""
    names = set()
    for entry in sys.path:
        folder = Path(entry)
        if folder.absolute() == Path.cwd():
            continue
        for metadata in folder.glob("*.*-info"):  # Such as numpy-2.1.0.dist-info.
            name = metadata.stem.partition("-")[0]
            names.add(clean(name.lower()))
    return sorted(names)
