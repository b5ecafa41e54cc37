"""An engine with make-believe processes, which a test steps one batch at a time."""

from shardctl.durations.estimates.history import History
from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.scheduler.engine import messages as m
from shardctl.scheduler.engine.catalog import Catalog, GroupingRules
from shardctl.scheduler.engine.engine import Engine
from shardctl.scheduler.engine.local_queue import LocalQueue
from shardctl.scheduler.engine.policy import Policy, Shortage
from shardctl.scheduler.engine.process_view import ProcessView
from shardctl.scheduler.results.events import Collected, TryResult
from shardctl.workers.pool.job import Machine


class Stepper:
    """`outcome(worker, test, process)` says how a test ends; `process` lists earlier tests."""

    def __init__(self, seconds, *, workers=2, devices=(), needs=None, ordered=False, **policy):
        self.tests = list(seconds)
        self.outcome = lambda worker, test, process: "passed"
        self.collects = lambda worker: self.tests
        self.orders, self.log, self.processes = [], [], []
        self.now = 0.0
        self._needs, self._ordered = needs or {}, ordered
        self._pending, self._current = {}, {}
        machine = Machine(workers, devices, pin=bool(devices))
        queue = LocalQueue()
        queue.use(
            Catalog(
                EstimatedSuite(dict(seconds)), History(), GroupingRules(policy.pop("keep", None))
            )
        )
        self.engine = Engine(
            Policy(pin=machine.pin, **policy), queue, machine.gpu_sharing(), self.log.append
        )
        for name in machine.worker_names:
            self.tell(m.Offered(machine.info(name)))

    def tell(self, event):
        orders = self.engine.handle(event, self.now)
        self.orders += orders
        for order in orders:
            if isinstance(order, m.StartProcess | m.RunTasks | m.EndIdleProcess):
                # A process that is dismissed while it starts still collects first.
                self._pending.setdefault(order.worker, []).append(order)
            elif isinstance(order, m.StopAll):
                self._pending = {name: [m.EndIdleProcess(name)] for name in self._current}
        return orders

    def given(self, kind):
        return [order for order in self.orders if isinstance(order, kind)]

    def waiting(self, worker):
        return next(iter(self._pending.get(worker, ())), None)

    def recorded(self):
        results = (order.event for order in self.given(m.Record))
        return [(r.test, r.outcome) for r in results if isinstance(r, TryResult)]

    def step(self, worker):
        """Carry out a worker's next order."""
        order = self._pending[worker].pop(0)
        if isinstance(order, m.StartProcess):
            self._current[worker] = []
            self.processes.append(self._current[worker])
            tests = self.collects(worker)
            collected = Collected(file="t.py", tests=tests, needs=self._needs)
            view = ProcessView(
                worker, [collected], tests, ordered=self._ordered, log=f"log {worker}"
            )
            self.tell(m.Joined(worker, view))
        elif isinstance(order, m.RunTasks):
            self._run(worker, order)
        else:
            self.end(worker)

    def end(self, worker, unstarted=(), **how):
        self._current.pop(worker, None)
        self._pending.pop(worker, None)
        self.tell(m.Ended(worker, unstarted, **how))

    def finish(self):
        """Let the workers take turns until the run is over."""
        for _ in range(10_000):
            if self.engine.finished:
                return self
            for worker in list(self._pending):
                if self.waiting(worker):
                    self.step(worker)
            self.now += 0.1
            self.tell(m.Tick())
        raise AssertionError("the run does not end")

    def _run(self, worker, order):
        unstarted = [test for task in order.tasks for test in task]
        process = self._current[worker]
        while unstarted:
            test = unstarted.pop(0)
            outcome = self.outcome(worker, test, process)
            process.append(test)
            if outcome in ("failed", "starved"):
                self.tell(
                    m.FailureSeen(worker, test, Shortage.GPU if outcome == "starved" else None)
                )
            result = TryResult(test=test, outcome="failed" if outcome == "starved" else outcome)
            self.tell(m.Reported(worker, result))
            if outcome == "crashed":
                self.end(worker, unstarted, died=True)
                return
        if order.following is None:
            self.end(worker)
        else:
            self.tell(m.BatchDone(worker))
