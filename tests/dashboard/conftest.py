import platform
import signal
import time
import uuid

import pytest

from shardctl.dashboard.page import render
from shardctl.dashboard.planning_payload import PlanRequest
from shardctl.dashboard.report import Report
from shardctl.dashboard.run_source import RunSource
from shardctl.durations.operators.following import Renames
from shardctl.durations.store.contents import StoreContents
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runlog import LogWriter
from shardctl.scheduler.results.runs import read_runs
from shardctl.scheduler.results.verdict import judge
from support.browser import Tab, chromium
from support.project import Project

_EVENTFUL = """
    import os, pathlib, time, pytest

    @pytest.fixture(scope="module")
    def database():
        time.sleep(0.2)

    @pytest.mark.parametrize("n", range(3))
    def test_query(database, n):
        time.sleep(0.02)

    def test_flaky():
        if not pathlib.Path("tried").exists():
            pathlib.Path("tried").touch()
            raise ValueError("</script><img src=x onerror=alert(1)>")

    def test_crash():
        os._exit(3)
"""


class MadeUpLog:
    """A log that the test writes, line by line. A server takes it for alive until it is closed."""

    def __init__(self, folder, run, *, lead=None, **fields):
        writer = uuid.uuid4().hex[:12]
        usual = {"time": time.time(), "plan": "plan", "checkout": "code", "host": platform.node()}
        self.started = events.Started(
            format=events.FORMAT,
            version=events.VERSION,
            run=run,
            writer=writer,
            attempt=lead.started.writer if lead else writer,
            **usual | fields,
        )
        self.clock = self.started.time
        self._writer = LogWriter.begin(folder, self.started)
        self.write, self.close, self.path = (
            self._writer.write,
            self._writer.close,
            self._writer.path,
        )

    def collect(self, tests):
        """As the only shard, of tests that are all in a.py."""
        self.write(events.Walked(files={"a.py": 1}, share=["a.py"], roots=[""]))
        self.write(events.Collected(file="a.py", tests=list(tests)))
        return self

    def begin(self, test):
        self.write(events.Began(test=test, time=self.clock))

    def result(self, test, outcome="passed", seconds=1.0, **fields):
        self.write(
            events.TryResult(test=test, outcome=outcome, time=self.clock, seconds=seconds, **fields)
        )
        self.clock += seconds

    def finish(self, **fields):
        self.write(events.Finished(time=self.clock, **fields))
        self.close()


@pytest.fixture(scope="session")
def made_up_log():
    return MadeUpLog


@pytest.fixture(scope="session")
def eventful(tmp_path_factory):
    """A project after one real run on two workers, with a fixture, a flaky test and a crash."""
    project = Project(tmp_path_factory.mktemp("eventful") / "project")
    project.write("test_a.py", _EVENTFUL)
    project.shardctl("run", "-j", "2", "--retries", "1", code=1)
    return project


@pytest.fixture
def verdict(eventful):
    (run,) = read_runs(eventful.logs())
    return judge(run)


# Not for the session: playwright keeps an event loop running, which other tests would meet.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def tab(browser):
    opened = Tab(browser)
    yield opened
    opened.page.close()
    assert opened.errors == []


@pytest.fixture
def show(tab, tmp_path):
    """Open the written page of a store and of folders of logs."""

    def show(store=None, fragment="", *, logs=(), shards=None):
        report = Report(
            title="<b>suite</b>",
            timings=tmp_path / "store",
            load=lambda: (store or StoreContents(), Renames()),
            runs=RunSource(list(logs)),
            warn=pytest.fail,
            request=PlanRequest(shards=shards),
        )
        (tmp_path / "report.html").write_bytes(render(report.sections()))
        return tab.open((tmp_path / "report.html").as_uri() + fragment)

    return show


@pytest.fixture
def server(project):
    with project.start("shardctl", "dashboard", "--serve") as process:
        process.url = process.stdout.readline().strip()
        yield process
        process.send_signal(signal.SIGTERM)
