"""No secret of a run's environment or arguments reaches a file that shardctl writes."""

import json

import pytest

from shardctl.durations.secrets import Secrets
from support.executors import EXECUTORS
from support.redis_server import RedisServer

TOKEN = "made-up-token-0123456789-abcdefghijklmnopqrstuvwxyz"
PASSWORD = "made-up-password"
DATABASE = f"--database=postgres://ci:{PASSWORD}@localhost/app"

SUITE = """
import os, pytest
def test_compares(): assert os.environ["DEPLOY_TOKEN"] == "other"
def test_prints(pytestconfig, record_property):
    record_property("used", os.environ["DEPLOY_TOKEN"])
    print(pytestconfig.option.database, os.environ["LATE_SECRET"])
    assert False
def test_crashes():
    print(os.environ["DEPLOY_TOKEN"], flush=True)
    os._exit(3)
@pytest.mark.parametrize("token", [os.environ["DEPLOY_TOKEN"]])
def test_by_token(token): pass
"""
CONFTEST = """
import os
os.environ["LATE_SECRET"] = "set-by-" + "conftest"
def pytest_addoption(parser): parser.addoption("--database")
"""
LEAKS = [TOKEN[:10], TOKEN[-10:], PASSWORD, "set-by-conftest"]


@pytest.fixture
def suite(project):
    project.env["DEPLOY_TOKEN"] = TOKEN
    project.write("pytest.ini", "[pytest]\nshardctl_selection_options = database")
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", SUITE)
    return project


def leaks_in(project):
    written = [*(project.root / ".shardctl").rglob("*"), *project.root.glob("report.*")]
    files = [path for path in written if path.is_file()]
    assert len(files) > 3
    return [(p.name, leak) for p in files for leak in LEAKS if leak.encode() in p.read_bytes()]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_no_file_holds_a_secret(suite, executor):
    done = EXECUTORS[executor](suite, [], [DATABASE])
    assert done.json["suites"][0]["results"]["test_a.py::test_by_token[***]"] == "passed"
    suite.shardctl("merge", "--junit=report.xml", code=1)
    suite.shardctl("dashboard", "--out=report.html")
    assert "postgres://ci:***@localhost/app" in (suite.root / "report.xml").read_text()
    assert leaks_in(suite) == []


def test_redis_keeps_no_secret_once_the_run_is_over(suite):
    with RedisServer("--rdbcompression", "no") as server:
        suite.shardctl("run", "--redis", server.url, "--join", "--run-id=1", "--", DATABASE, code=1)
        server.client.save()
        stored = (server.folder / "dump.rdb").read_bytes()
        assert b"test_compares" in stored
        assert [leak for leak in LEAKS if leak.encode() in stored] == []
        suite.shardctl("run", "--redis", server.url, "--join", "--run-id=1", "--", DATABASE, code=1)


def test_resume_and_replay_ask_for_the_secret_and_work_with_it(suite):
    selection = DATABASE, "-k", "compares or by_token"
    suite.shardctl("run", "--", *selection, code=1)
    log = next(log for log in suite.logs() if "worker" in log.name)
    for option, expected in ("--resume", 1), (f"--replay={log}", 2):
        assert "give the arguments again" in suite.shardctl("run", option, code=2).err
        suite.ran()
        suite.shardctl("run", option, "--", *selection, code=1)
        assert len(suite.ran()) == expected
    other_password = DATABASE.replace(PASSWORD, "another-password")
    refused = suite.shardctl("run", "--resume", "--", other_password, *selection[1:], code=2)
    assert "selected other tests" in refused.err


def test_an_option_from_pytests_settings_is_masked_too(project):
    project.write("pytest.ini", f"[pytest]\naddopts = --api-key={PASSWORD}")
    project.write("conftest.py", 'def pytest_addoption(parser): parser.addoption("--api-key")')
    project.write(
        "test_a.py", "def test_a(pytestconfig): raise OSError(pytestconfig.option.api_key)"
    )
    project.shardctl("run", "--junit=report.xml", code=1)
    assert leaks_in(project) == []


def test_an_earlier_releases_store_is_cleaned_at_its_next_write(suite):
    test = f"test_b.py::test_b[{TOKEN}]"
    selection = {"run": 1, "arguments": [DATABASE], "files": {"test_b.py": {"only": [test[11:]]}}}
    profile = {
        "selections": {f". {DATABASE[2:]}": selection},
        "tests": {test: {"seconds": [3], "runs": [1], "outcomes": "p"}},
    }
    store = {"format": "shardctl-durations", "version": 1, "runs": [{"serial": 1, "id": "old"}]}
    suite.write(".shardctl/durations.json", json.dumps({**store, "profiles": {"cpu": profile}}))
    suite.shardctl("import", suite.write("times.json", '{"c.py::test_c": 1}'))
    cleaned = suite.store.read_text()
    assert [leak for leak in LEAKS if leak in cleaned] == []
    assert json.loads(cleaned)["profiles"]["cpu"]["tests"]["test_b.py::test_b[***]"]["seconds"] == [
        3
    ]


@pytest.mark.parametrize(
    ("given", "masked"),
    [
        ("--api-key abc -x", "--api-key *** -x"),
        ("--db_password=x --authToken=y", "--db_password=*** --authToken=***"),
        ("--auth=me:pw --key=a --dbpass=b", "--auth=*** --key=*** --dbpass=***"),
        (
            "--env=API_TOKEN=a --dsn=host=h;Password=b;x=1",
            "--env=API_TOKEN=*** --dsn=host=h;Password=***;x=1",
        ),
        ("--url=amqp://u:a/b@host/", "--url=amqp://u:***@host/"),
        ("--url=http://host:80/a@b --bypass=cache", None),
        ("-o token=abc", "-o token=***"),
        ("--url=https://u:p@ss@host/a?sig=1&page=2", "--url=https://u:***@host/a?sig=***&page=2"),
        ("--repo=https://0123456789abcdef0123@host/", "--repo=https://***@host/"),
        ("--repo=ssh://git@host/ --max-tokens=4096 --token-file=a -k token", None),
        ("--use-token -x --no-token a --token .", None),
    ],
)
def test_arguments_are_masked_by_their_names_and_urls(given, masked):
    assert Secrets({}, given.split()).in_arguments(given.split()) == (masked or given).split()


def test_a_password_that_is_a_word_is_masked_in_output_but_not_in_paths_and_ids():
    secrets = Secrets({"PGPASSWORD": "postgres", "TOKENIZERS_PARALLELISM": "false"}, [])
    assert secrets.in_text("postgres is false") == "*** is false"
    assert secrets.in_arguments(["tests/postgres"]) == ["tests/postgres"]
    assert secrets.in_test_id("a.py::test[postgres]") == "a.py::test[postgres]"


def test_a_key_of_several_lines_is_masked_however_it_is_printed():
    key = "-----BEGIN MADE UP-----\nAAAAB3NzaC1yc2EAAAADAQAB\n-----END MADE UP-----"
    secrets = Secrets({"SIGNING_KEY": key}, [])
    for printed in key, repr(key), "\n".join(f"E  + {line}" for line in key.splitlines()):
        assert "AAAAB3" not in secrets.in_text(printed)
