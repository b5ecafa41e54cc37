"""A pytest plugin in xdist's controller that starts each worker's processes."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ...durations.errors import ShardctlError
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.engine.messages import StartProcess
from .. import WORKER_MARK
from ..compile_caches import cache_variables
from ..memory import spare_memory
from ..pool.job import Machine
from ..pool.os_process import hash_seed
from ..pool.process import Connection
from ..pool.starting import FirstRank
from ..ports import free_port, user_has_set_port
from ..system import usable_cores
from . import nodes
from .inheritance import honouring_python_path, variables_before_conftests
from .nodes import NodeConnection, WorkerProcess
from .process_sources import ProcessSources


class Launcher:
    """Starts each process, forked or new, and has xdist set it up as one of its workers.

    xdist sets the first processes up as it always does, but gets their gateways from
    `_make_gateway`. Later ones come through `start`.
    """

    def __init__(
        self,
        config: pytest.Config,
        machine_for: Callable[[int], Machine],
        scratch: Path,
        sources: ProcessSources,
        *,
        first_id: int = 0,
        sets_environment: bool = True,
        own_temp_folders: bool = False,
    ) -> None:
        self.unclaimed: dict[str, NodeConnection] = {}
        """By worker, the process that nobody follows yet."""
        self.connections: dict[Any, NodeConnection] = {}
        """By xdist's node."""
        self.deferred: list[str] = []
        """The workers that have no process yet, and wait to be copies of one that has collected."""
        self.sources = sources
        self._config = config
        self._machine_for = machine_for
        self._scratch = scratch
        self._rewrites_folder = Path(tempfile.mkdtemp(prefix="rewrites-", dir=scratch))
        self._first_id = first_id
        self._wants_tiers = False
        self._sets_environment = sets_environment
        self._own_temp_folders = own_temp_folders
        self._original_specs: dict[str, Any] = {}
        """By worker, execnet's spec as the user and other plugins have made it."""
        self._worker_by_spec: dict[int, str] = {}
        """By the `id` of a spec, since each process of a worker has a spec of its own."""
        self._process_by_spec: dict[int, WorkerProcess] = {}
        """By the `id` of a spec, the process that xdist has not configured yet."""
        self._ports: dict[str, int] = {}
        self._process_counts: Counter[str] = Counter()

    @property
    def session(self) -> Any:
        """xdist's `DSession`."""
        return self._config.pluginmanager.getplugin("dsession")

    def home_devices(self, worker: str) -> list[Device]:
        """The GPU that a worker uses unless a test asks for others."""
        home = self.machine.home_of(worker)
        return [home] if home else []

    def start(self, order: StartProcess, variables: Mapping[str, str]) -> NodeConnection:
        """Return a connection to a worker's next process.

        A worker's first process has mostly started already, and never needs `variables`.
        """
        worker = order.worker
        if worker not in self.unclaimed:
            # With its predecessor's id, so that what is numbered by worker stays within bounds.
            spec = nodes.copy_of(self._original_specs[worker])
            self._adopt_spec(worker, spec, order.devices)
            spec.env |= variables
            if variables and nodes.is_plain_popen(spec):
                env = variables_before_conftests(self._config) | self._variables(spec)
                self._process_by_spec[id(spec)] = self.sources.start_special(worker, env)
            self._spawn(spec, order)
            with honouring_python_path(variables):
                self.session.nodemanager.setup_node(spec, self.session.queue.put)
        return self.unclaimed.pop(worker)

    def ask_for_tiers(self) -> None:
        """Have each process say which tests of an ordered suite may change places."""
        self._wants_tiers = True

    def take_deferred(self) -> list[str]:
        """Return the deferred workers, which the caller is to start from now on."""
        deferred = self.deferred
        self.deferred = []
        return deferred

    def start_deferred(self) -> None:
        """Start every deferred worker now, since xdist's own loop needs all its workers."""
        while self.deferred:
            worker = self.deferred.pop(0)
            spec = nodes.copy_of(self._original_specs[worker])
            self._adopt_spec(worker, spec, self.home_devices(worker))
            node = self.session.nodemanager.setup_node(spec, self.session.queue.put)
            self.session._active_nodes.add(node)
        # xdist has got None for each node that `_keep_xdist_from_starting` has held back.
        self.session._active_nodes.discard(None)

    def first_rank(self, connection: Connection) -> FirstRank:
        """Describe a worker's process, so that its further ranks can be started like it."""
        assert isinstance(connection, NodeConnection)
        node = connection.node
        if connection.os_process is None:
            raise ShardctlError(
                f"worker {node.gateway.id} cannot have ranks, since xdist starts it elsewhere",
                hint="leave out --tx, or run the tests on several machines with --redis",
            )
        env = self._variables(node.gateway.spec)
        del env[WORKER_MARK]
        workerinput = {key: value for key, value in node.workerinput.items() if key != "shardctl"}
        arguments = [str(argument) for argument in self._config.invocation_params.args]
        return FirstRank(
            arguments, self._scratch, variables_before_conftests(self._config) | env, workerinput
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> Any:
        if self._first_id:
            for number, spec in enumerate(specs, self._first_id):
                spec.id = f"gw{number}"
        result = yield  # Other implementations may set variables, which then go before ours.
        machine = self._machine_for(len(specs))
        self.machine = replace(machine, memory=machine.memory or spare_memory())
        group = self.session.nodemanager.group
        self._make_foreign_gateway = group.makegateway
        group.makegateway = self._make_gateway
        patch = pytest.MonkeyPatch()
        patch.setenv("PYTHONHASHSEED", hash_seed())  # Too late in spec.env: Python has started.
        self._config.add_cleanup(patch.undo)
        for worker, spec in zip(self.machine.worker_names, specs, strict=True):
            self._original_specs[worker] = nodes.copy_of(spec)
            self._adopt_spec(worker, spec, self.home_devices(worker))
        first_wave = self._first_wave(specs)
        self.deferred = self.machine.worker_names[len(first_wave) :]
        if self.deferred:
            self.sources.expect_more_processes()
        for spec in first_wave:
            self._spawn(spec)  # All at once: xdist would wait for each Python to start.
        self._keep_xdist_from_starting(specs[len(first_wave) :])
        return result

    def _first_wave(self, specs: Sequence[Any]) -> Sequence[Any]:
        """The workers that start now. The others wait to be forked from one that has collected.

        While each has a core, workers collect side by side as fast as one would alone.
        """
        is_local = all(map(nodes.is_plain_popen, specs)) and not self.machine.in_fleet
        if is_local and self.sources.may_share(self._variables(specs[-1])):
            return specs[: usable_cores()]
        return specs

    def _keep_xdist_from_starting(self, specs: Sequence[Any]) -> None:
        manager = self.session.nodemanager
        set_up = manager.setup_node

        def stand_in(spec: Any, *arguments: Any) -> Any:
            if any(spec is deferred for deferred in specs):
                return None
            return set_up(spec, *arguments)

        manager.setup_node = stand_in

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        worker = self._worker_by_spec[id(spec)]
        process = self._process_by_spec.pop(id(spec), None)
        connection = NodeConnection(node, process, self.session.queue.put)
        self.unclaimed[worker] = connection
        self.connections[node] = connection
        # `XdistWorker` reads this.
        node.workerinput["shardctl"] = {
            "channel": connection.channel,
            "dist": self._config.option.dist,
            "rewrites": str(self._rewrites_folder),
            "replaces": self._process_counts[worker],
            "wants_tiers": self._wants_tiers,
        }
        self._process_counts[worker] += 1

    def _adopt_spec(self, worker: str, spec: Any, devices: Sequence[Device]) -> None:
        """Note whose spec this is, and add our variables to it. Those that it has already win."""
        self._worker_by_spec[id(spec)] = worker
        env = {WORKER_MARK: "1"}
        if self._sets_environment:
            env |= self.machine.identity_variables(worker)
        if self._sets_environment and spec.popen and not spec.via:
            env |= self.machine.hardware_variables(devices) | self._port_variable(worker)
        if self._own_temp_folders:
            folder = self._scratch / f"tmp{self.machine.number_of(worker)}"
            folder.mkdir(exist_ok=True)
            env |= {"TMPDIR": str(folder)} | cache_variables()
        spec.env = env | spec.env

    def _port_variable(self, worker: str) -> dict[str, str]:
        """A port for tests that start ranks themselves. All workers would use the same default."""
        has_neighbours = self.machine.workers > 1 or self.machine.in_fleet
        if not has_neighbours or user_has_set_port():
            return {}
        if worker not in self._ports:
            self._ports[worker] = free_port()
        return {"MASTER_PORT": str(self._ports[worker])}

    def _variables(self, spec: Any) -> dict[str, str]:
        """All that a process gets beyond the controller's. xdist would set its own a bit later."""
        manager = self.session.nodemanager
        env = {name: str(value) for name, value in spec.env.items()}
        env["PYTEST_XDIST_WORKER"] = spec.id
        env["PYTEST_XDIST_WORKER_COUNT"] = str(len(manager.specs))
        env["PYTEST_XDIST_TESTRUNUID"] = manager.testrunuid
        return env

    def _spawn(self, spec: Any, order: StartProcess | None = None) -> None:
        """Start the process for a spec, unless it has one or only xdist can start it."""
        if nodes.is_plain_popen(spec) and id(spec) not in self._process_by_spec:
            worker = self._worker_by_spec[id(spec)]
            self._process_by_spec[id(spec)] = self.sources.start(
                worker,
                self._variables(spec),
                is_first=not self._process_counts[worker],
                order=order,
            )

    def _make_gateway(self, spec: Any) -> Any:
        if not nodes.is_plain_popen(spec):
            return self._make_foreign_gateway(spec)
        self._spawn(spec)
        return self._process_by_spec[id(spec)].connect(self.session.nodemanager.group, spec)
