"""A fixture that runs for every test is timed, and the advice names it."""

import pytest
from playwright.sync_api import expect

from shardctl.durations.store.contents import StoreContents
from shardctl.durations.store.store_file import load_store
from shardctl.scheduler.results import events
from shardctl.scheduler.results.runs import read_runs
from shardctl.scheduler.results.save_timings import add_verdict
from shardctl.scheduler.results.verdict import judge
from support.browser import data_of

_SUITE = """
    import time, pytest

    @pytest.fixture(scope="session")
    def server():
        time.sleep(0.1)

    @pytest.fixture
    def database():
        time.sleep(0.03)
        yield
        time.sleep(0.03)

    @pytest.fixture
    def client(request):
        request.getfixturevalue("server")
        request.getfixturevalue("database")

    @pytest.mark.parametrize("n", range(8))
    def test_query(client, n):
        pass
"""


@pytest.mark.parametrize(
    "command", [("shardctl", "run"), ("shardctl", "run", "-j", "2"), ("pytest", "--shardctl")]
)
def test_the_advice_names_the_fixture_and_its_time_stays_in_the_tests(project, command):
    project.write("test_a.py", _SUITE)
    project.call(*command)
    planning = data_of(project.shardctl("dashboard", "--out=-").out)["planning"]
    slowest = planning["perTestFixtures"][0]
    assert (slowest["name"], slowest["setups"]) == ("test_a.py::database", 8)
    assert slowest["seconds"] >= 8 * 0.06
    subjects = {each["action"]: each["subject"] for each in planning["advice"]}
    assert subjects["Halve the slowest per-test fixture"] == "test_a.py::database"
    profile = load_store(project.store).profiles["cpu"]
    assert list(profile.shared) == ["session:::server"]
    assert min(profile.estimates().values()) >= 0.06
    (run,) = read_runs(project.logs())
    assert all(len(list(log.all(events.PerTestFixtures))) <= 1 for log in run.logs)


def test_a_parameter_is_no_fixture_however_long_it_takes_to_hand_over(project):
    hook = """
        import time, pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_fixture_setup():
            time.sleep(0.03)
    """
    project.write("conftest.py", hook)
    project.write(
        "test_a.py",
        "import pytest\n@pytest.mark.parametrize('n', [1])\ndef test_it(n, cache): pass",
    )
    project.pytest("--shardctl")
    (run,) = read_runs(project.logs())
    (totals,) = run.attempts[0].all(events.PerTestFixtures)
    assert list(totals.fixtures) == ["cache"]


@pytest.fixture
def logged(tmp_path, made_up_log):
    """Logs a run of 1 s tests, of which a fixture takes `share`, and adds it to the store."""

    def logged(name, count, share, **fields):
        suite = [f"a.py::test_{n}" for n in range(40)]
        tests = suite[:count]
        log = made_up_log(tmp_path / "runs", name, **fields)
        log.write(events.Walked(files={"a.py": 1}, share=["a.py"], roots=[""]))
        log.write(events.Collected(file="a.py", tests=tests, deselected=suite[count:]))
        for test in tests:
            log.result(test)
        if share:
            use = events.FixtureUse(count, count * share)
            log.write(events.PerTestFixtures(fixtures={f"<b>{name}": {"a.py": use}}))
        log.finish()
        add_verdict(logged.store, judge(*read_runs([log.path])))

    logged.store = StoreContents()
    return logged


def test_a_named_fixture_replaces_the_guess_and_a_run_of_a_few_tests_changes_nothing(
    logged, show, tmp_path
):
    logged("whole", 40, 0.95, time=1000)
    logged("few", 2, 0.5, time=2000, selection="-k few", arguments=["-k", "few"])
    page = show(logged.store, logs=[tmp_path / "runs"])
    named = page.locator(".advice li", has_text="per-test fixture")
    expect(named).to_contain_text("<b>wholetakes 38.0 s in 40 set-ups, which is 95% of all")
    expect(page.locator(".advice")).not_to_contain_text("what every test repeats")
    named.locator("a").click()
    rows = page.locator("section[data-key='Per-test fixtures'] tbody tr")
    expect(rows).to_have_text(["<b>whole4038.0 s95.0%"])


def test_a_fixture_that_has_become_quick_is_no_longer_named(logged, show, tmp_path):
    logged("before", 40, 0.95, time=1000)
    logged("after", 40, 0, time=2000)
    page = show(logged.store, logs=[tmp_path / "runs"])
    expect(page.locator(".advice")).not_to_contain_text("per-test fixture")
