import pytest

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
