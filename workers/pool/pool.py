"""Running a job on supervised workers: one loop that listens to them and keeps them busy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from ...durations.errors import ShardctlError
from ...durations.history import History
from ...durations.units import show_count
from ...scheduler.engine.backlog import Backlog, Rulings
from ...scheduler.engine.dispatch import BATCH_SECONDS
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.planning.share import Share
from ...scheduler.results.events import (
    Collected,
    Finished,
    Problem,
    Result,
    Uncollected,
    is_failure,
)
from ...scheduler.results.progress import Observer, Progress
from ...scheduler.results.views import View
from ..clock import now
from ..exits import USAGE_ERROR
from ..protocol import Hello, Idle, RunTests, Warned
from ..runs.journal import Journal
from .intake import Intake
from .job import Job, Launcher
from .slot import Process, Slot
from .survey import refusal
from .tally import Tally
from .worker import Exited, Message, Worker


class WantsWorkers(Exception):
    """pytest's own options ask for this many xdist workers."""

    def __init__(self, count: int) -> None:
        self.count = count


class Pool:
    """Call `step` until `finished`, whenever a worker is readable or a moment has passed."""

    def __init__(
        self,
        job: Job,
        history: Callable[[], History],
        journal: Journal,
        observer: Observer,
        scratch: Path,
    ) -> None:
        self.launcher = Launcher(job, scratch)
        self.hello: Hello | None = None
        self.warnings: dict[str, None] = {}
        self.stopping = False
        self.disorderly = False
        """Some process died, so its own summary and reports are missing."""
        self._job, self._journal, self._observer = job, journal, observer
        self._slots = []
        for number in range(job.workers):
            home = job.home_of(number)
            profile = job.profile or (home.profile if home else "cpu")
            self._slots.append(Slot(str(number + 1), home, profile))
        self._share: Share | None = None
        self._intake: Intake | None = None
        self._unimportable: dict[str, set[str]] = {}
        """The files that kill their importer, with the slots in which they have."""
        self._tally = Tally(observer)
        self._load_history = history

    @property
    def workers(self) -> list[Worker]:
        return [slot.process.worker for slot in self._slots if slot.process]

    @property
    def finished(self) -> bool:
        return not self.workers

    def start(self) -> None:
        for slot in self._slots:
            self._start(slot, [slot.device] if slot.device else [])
        self._history = self._load_history()  # While pytest starts.

    def step(self, ready: Sequence[Worker]) -> None:
        for slot in self._slots:
            if slot.process and slot.process.worker in ready:
                for message in slot.process.worker.poll():
                    self._handle(slot, slot.process, message)
        # What one slot does can free another, as when it returns a task that it cannot run.
        while any([self._advance(slot) for slot in self._slots]) or self._unblock():  # noqa: C419
            pass

    def stop(self) -> None:
        """Interrupt the running tests, and start no more."""
        if not self.stopping:
            self.stopping = True
            for worker in self.workers:
                worker.stop() if worker.idle else worker.interrupt()

    def progress(self) -> Progress:
        backlog = self._intake.backlog if self._intake else None
        known = backlog is not None and not any(slot.planned for slot in self._slots)
        return Progress(
            now() - self._journal.started.time,
            len(backlog.order) if backlog is not None else 0,
            self._tally.counts(),
            self._backlog.dispatcher.seconds_left(now()) if known else None,
            [slot.state() for slot in self._slots],
        )

    @property
    def _backlog(self) -> Backlog:
        assert self._intake is not None
        return self._intake.backlog

    def _start(self, slot: Slot, devices: Sequence[Device]) -> None:
        launch = self.launcher.launch(self._slots.index(slot), devices)
        slot.process, slot.spent = Process(Worker(launch), devices), False

    def _advance(self, slot: Slot) -> bool:
        """Give a slot its next thing to do, and say whether it got any further."""
        process = slot.process
        if process is not None and not process.worker.idle:
            return False
        if slot.retired or self.stopping:
            slot.dismiss()
            return False
        if self._intake is None or slot.planned:
            if process is None:
                self._start(slot, [slot.device] if slot.device else [])
            else:
                self._collect(slot, process, slot.planned)
            return True
        if not slot.batch:
            limit = self._job.recycle_after or math.inf
            used = process.tests_run % limit if process else 0
            slot.batch = self._backlog.dispatcher.take(slot.name, now(), limit - used)
        if slot.batch:
            return self._hand_over(slot, process)
        more = self._backlog or any(s.planned or (s.batch and not s.running) for s in self._slots)
        if not more:
            slot.dismiss()
        return False

    def _unblock(self) -> bool:
        """A paused worker would wait for ever on a trial that no other can hold."""
        at_rest = self._intake is not None and all(worker.idle for worker in self.workers)
        return at_rest and self._backlog.drop_trial()

    def _collect(self, slot: Slot, process: Process, files: list[str]) -> None:
        assert self._share is not None
        if self._share.imports_all and not process.views:
            files = self._share.walk.files
        process.asked = files
        process.worker.collect([file for file in files if file not in self._unimportable])

    def _hand_over(self, slot: Slot, process: Process | None) -> bool:
        backlog, first = self._backlog, slot.batch[0]
        devices = backlog.admission.devices_for(slot.name, first.needs)
        if process is None:
            self._start(slot, devices)
            return True
        worn = process.tests_run >= (self._job.recycle_after or math.inf)
        mixed = process.tests_run > 0 and process.kind != first.process
        if slot.spent or worn or mixed or (self._job.pin and devices != process.devices):
            slot.dismiss()
            return False
        files = dict.fromkeys(file for task in slot.batch for file in task.files)
        if missing := [file for file in files if file not in process.views]:
            self._collect(slot, process, missing)
            return True
        alive = {s.process: s.name for s in self._slots if s.process and self._can_run_more(s)}
        slot.batch = backlog.verify(slot.batch, process.views, alive)
        if not slot.batch:
            backlog.dispatcher.finished(slot.name, {})
            return True
        if not backlog.admission.admit(slot.name, first.needs, max(t.memory for t in slot.batch)):
            return False
        process.kind, slot.running = first.process, True
        process.worker.run(self._command(slot))
        return True

    def _can_run_more(self, slot: Slot) -> bool:
        process = slot.process
        lasting = not (self._job.isolate or self._job.recycle_after or slot.spent or slot.retired)
        return lasting and process is not None and not process.stopping and process.kind is None

    def _command(self, slot: Slot) -> RunTests:
        backlog = self._backlog
        tasks = [list(task.tests) for task in slot.batch]
        refusals = {t: backlog.refusals[t] for task in tasks for t in task if t in backlog.refusals}
        if len(self._slots) > 1:
            return RunTests(tasks, BATCH_SECONDS, refusals=refusals)
        tests = sorted((test for task in tasks for test in task), key=backlog.order.__getitem__)
        # With one worker, the only reason for a further batch is that it needs another process.
        return RunTests([tests], last=True, refusals=refusals)

    def _handle(self, slot: Slot, process: Process, message: Message) -> None:
        if isinstance(message, Result):
            self._take_result(slot, process, message)
        elif isinstance(message, Hello):
            process.startup = now() - process.worker.since
            self._greet(message)
        elif isinstance(message, Collected):
            process.collections.append(message)
        elif isinstance(message, Idle):
            self._end_batch(slot) if process.asked is None else self._take_in(slot, message.order)
        elif isinstance(message, Warned):
            self.warnings[message.text] = None
        elif isinstance(message, Exited):
            self._take_exit(slot, process, message)
        else:
            slot.write(self._journal, message)
            if isinstance(message, Uncollected) and is_failure(message):
                self._tally.add_error(message)

    def _greet(self, hello: Hello) -> None:
        if self.hello is not None:
            return
        job = self._job
        if hello.xdist_workers > 1 and job.adopt_xdist:
            raise WantsWorkers(hello.xdist_workers)
        if job.resumes not in (None, hello.walk.selection):
            raise ShardctlError(
                f"the run to resume selected other tests: {job.resumes}",
                hint="give the same pytest arguments, or none",
            )
        self.hello = hello
        self._share = share = Share(job.sharding, self._history, hello.walk)
        for slot in self._slots if share.imports_all else ():
            slot.planned = share.walk.files
        if not share.must_collect:
            self._settle(share, [])

    def _settle(self, share: Share, collections: list[Collected]) -> None:
        share.settle(collections)
        assert self.hello is not None
        self._intake = Intake(self._job, share, self._slots, self._journal, keep=self.hello.keep)
        if share.sharding.count > 1 or share.plan.rules.lane or share.reason_for_all:
            self._observer.note(share.describe())
        for slot in self._slots:
            if slot.retired:
                self._retire(slot)

    def _take_in(self, slot: Slot, order: list[str]) -> None:
        process, share = slot.process, self._share
        assert process is not None
        assert share is not None
        asked, process.asked = process.asked or [], None
        collections, process.collections = process.collections, []
        collections += [Collected(file=file) for file in asked if file in self._unimportable]
        if self._intake is None:
            self._settle(share, collections)
        assert self._intake is not None
        views = [View(self._intake.divide(collected), process) for collected in collections]
        slot.write(self._journal, *(view.collected for view in views))
        process.views |= {file: View(Collected(file=file), process) for file in asked}
        process.views |= {view.collected.file: view for view in views}
        slot.planned = [file for file in slot.planned if file not in process.views]
        if not slot.retired:
            self._intake.add(slot, views, order)
        self._check_maxfail()

    def _take_result(self, slot: Slot, process: Process, result: Result) -> None:
        self._backlog.note(result)
        if self._job.quarantined is not None:
            result.quarantined = self._job.quarantined(result.test)
        slot.write(self._journal, result)
        slot.add_result(result)
        process.tests_run += 1
        self._tally.add_result(result, process)

    def _end_batch(self, slot: Slot) -> None:
        assert slot.process is not None
        if slot.retired or not (slot.running or slot.results):
            return
        results, slot.results = slot.results, {}
        batch, slot.batch = (slot.batch, []) if slot.running else ([], slot.batch)
        slot.running = False
        self._apply(
            self._backlog.end_batch(slot.name, batch, results, slot.process.worker.unstarted)
        )
        self._check_maxfail()

    def _apply(self, rulings: Rulings) -> None:
        for result, reason in rulings.voided:
            self._tally.void(result, reason)
            if rulings.broken is None:
                self._observer.note(f"{result.test} will run again, alone: {reason}")
        for slot in (slot for slot in self._slots if slot.name == rulings.broken):
            # One that used to pass tests may only have been spoiled by one of them.
            slot.spent = bool(self._backlog.health.passes.pop(slot.name, 0))
            fate = "its process is replaced" if slot.spent else "it is stopped"
            self._observer.warn(
                f"worker {slot.name} failed {len(rulings.voided)} tests in a row, and one of them "
                f"passes elsewhere: {fate}, and they run again"
            )
            if not slot.spent:
                self._retire(slot)

    def _check_maxfail(self) -> None:
        failures = len(self._tally.errors) + (len(self._backlog.failed) if self._intake else 0)
        if self.hello and 0 < self.hello.maxfail <= failures and not self.stopping:
            self._observer.note(f"stopping after {show_count(failures, 'failure')}")
            self.stop()

    def _take_exit(self, slot: Slot, process: Process, end: Exited) -> None:
        worker = process.worker
        under_way = self.stopping or any(each.done for each in self._slots)
        if end.code == USAGE_ERROR and not (end.unimportable or under_way):
            if not (worker.leaving and worker.leaving.collection_failed):
                raise refusal(worker)
            problem = Problem(message="a conftest.py could not be imported", detail=worker.output)
            end = Exited(end.code, died=False, go_on=False, problem=problem)
        self.disorderly |= end.died
        if end.unimportable:
            killed = self._unimportable.setdefault(end.unimportable, set())
            if slot.name in killed:  # pytest imports a file unasked if an argument names its tests.
                slot.deaths.append(None)
            killed.add(slot.name)
        if self._intake is not None:
            self._end_batch(slot)
        self._check_maxfail()
        if end.died and end.problem:
            slot.deaths.append(None)
        giving_up = slot.keeps_dying() and not self.stopping
        # A process that never ran a test has cost nothing, if another takes its place.
        if end.problem and (process.tests_run or not end.died):
            slot.write(self._journal, end.problem)
        if giving_up:
            self._give_up(slot, end)
        if not end.died:
            slot.write(self._journal, Finished(time=now()))
        self._journal.write(*(e for e in process.unlogged if not isinstance(e, Finished)))
        if process.log is not None:
            process.log.close()
            worker.save_output(process.log.path.with_suffix(".txt"))
        slot.process = None
        if self._intake is not None and not slot.retired:
            self._backlog.dispatcher.restarted(slot.name)
        if (
            not end.go_on
            and (worker.unstarted or not process.stopping)
            and not self._served(worker)
        ):
            self.stop()

    def _served(self, worker: Worker) -> bool:
        """Whether a lone worker has ended because its last batch was done."""
        return len(self._slots) == 1 and worker.has_run and not worker.unstarted

    def _give_up(self, slot: Slot, end: Exited) -> None:
        message = f"gave up on worker {slot.name}: it died {len(slot.deaths)} times in a row"
        self._observer.warn(message)
        self._retire(slot)
        if all(each.retired for each in self._slots):
            detail = f"{end.problem.message}\n{end.problem.detail}" if end.problem else ""
            slot.write(self._journal, Problem(message=message, detail=detail))

    def _retire(self, slot: Slot) -> None:
        slot.retired = True
        heir = next((each for each in self._slots if not each.retired), None)
        if heir is not None:
            heir.planned = list(dict.fromkeys([*heir.planned, *slot.planned]))
        slot.planned = []
        if self._intake is not None:
            self._backlog.dispatcher.add(slot.name, slot.batch, first=True)
            self._backlog.retire(slot.name)
        slot.batch = []
