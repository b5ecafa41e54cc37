"""The commands, the plugin and the API with a store under a URL."""

import gzip
import http.server
import json
import os
import socket
import threading
import time

import pytest

from shardctl import api
from shardctl.durations.backends import open_store
from shardctl.durations.operators.records import Benchmark, OpRow
from shardctl.durations.operators.storage import load_benchmarks, save_benchmark
from shardctl.durations.store.location import parse_location
from shardctl.durations.updates.changes import ExpectSuites
from support.measured_runs import add, measured_run
from support.s3_server import KEY_ID, SECRET, variables_for

TESTS = [f"test_{name}.py::test_it" for name in "abcd"]
DENIED = {"AWS_SECRET_ACCESS_KEY": "a-wrong-Secret-123"}


@pytest.fixture
def url(project, s3):
    """The project's store. It gives the first shard test_a, and the second the others."""
    for name in "abcd":
        project.write(
            f"test_{name}.py",
            f"import os\ndef test_it(): assert os.environ.get('BROKEN') != '{name}'",
        )
    project.env["SHARDCTL_STORE"] = s3.new_url()
    url = parse_location(project.env["SHARDCTL_STORE"])
    add(url, measured_run("first", dict(zip(TESTS, [30, 10, 10, 10], strict=True))))
    return url


def add_runs_that_change_the_plan(url):
    for name in "xy":
        add(url, measured_run(name, dict(zip(TESTS, [1, 1, 1, 50], strict=True)), day=1))


@pytest.mark.parametrize("may_write", [True, False])
def test_shards_without_a_plan_job_agree_while_others_write(project, url, s3, may_write):
    project.env["SHARDCTL_RUN_ID"] = "7"
    if not may_write:
        project.env |= {"AWS_SKIP_SIGNATURE": "true", "SHARDCTL_NO_UPDATE": "true"}
        with pytest.MonkeyPatch.context() as patch:
            moment = int(time.time()) + 1
            patch.setenv("GIT_COMMITTER_DATE", f"{moment + 60} +0000")
            project.commit()
        time.sleep(max(moment + 1.1 - time.time(), 0))
    assert "warning" not in project.shardctl("run", "--shard", "1/2").err
    first = project.ran()
    add_runs_that_change_the_plan(url)
    project.pytest("--shardctl-shard", "2/2")
    assert (len(first), sorted(first + project.ran())) == (1, TESTS)
    objects = s3.objects(str(url))
    merged = project.shardctl("merge", env={"SHARDCTL_NO_UPDATE": "false"})
    assert merged.err.count("access is denied") == (not may_write)
    assert (s3.objects(str(url)) != objects) == may_write


@pytest.mark.parametrize("cut_off", [[1], [2], [1, 2]])
def test_a_shard_that_cannot_read_the_store_runs_every_test(project, url, cut_off):
    project.write(
        "test_b.py", "import pytest\n@pytest.mark.shardctl(group='g')\ndef test_it(): pass"
    )
    project.env["SHARDCTL_RUN_ID"] = "7"
    for index in (1, 2):
        env = DENIED if index in cut_off else {}
        done = project.shardctl("run", "--shard", f"{index}/2", env=env)
        assert done.text.count("this shard runs every test") == (index in cut_off)
        assert (project.ran() == TESTS) == (index in cut_off)
    assert "4 passed" in project.shardctl("merge").out
    store, trend = open_store(url).read_with_trend()
    assert [len(timing.seconds) for timing in store.profile("cpu").tests.values()] == [2] * 4
    assert [summary.tests for summary in trend.runs] == [4, 4]


def test_resuming_a_shard_that_ran_every_test_repeats_a_failure_outside_its_share(project, url):
    project.env["SHARDCTL_RUN_ID"] = "7"
    project.shardctl("run", "--shard", "1/2")
    project.shardctl("run", "--shard", "2/2", env={**DENIED, "BROKEN": "a"}, code=1)
    project.ran()
    resume = "run", "--shard", "2/2", "--resume"
    project.shardctl(*resume, env={"BROKEN": "a"}, code=1)
    project.shardctl("merge", "--no-update", code=1)
    project.shardctl(*resume)
    assert project.ran() == [TESTS[0]] * 2
    assert "4 passed" in project.shardctl("merge").out


def test_no_command_writes_to_a_store_that_is_not_to_be_updated(project, url, s3):
    row = json.dumps({"operator": "exp", "inputs": "x", "forward_ms": 1})
    project.write(
        "test_a.py", f"def test_it(record_property): record_property('op_measurement', '{row}')"
    )
    objects = s3.objects(str(url))
    project.pytest("--shardctl", "--shardctl-no-update")
    project.env["SHARDCTL_NO_UPDATE"] = "true"
    project.pytest("--shardctl")
    project.shardctl("run")
    project.shardctl("run", "--shard", "1/1", "--lane", "fast", "--run-id", "7")
    project.shardctl("merge", "--run-id", "7")
    assert s3.objects(str(url)) == objects


def test_a_shard_without_the_store_hides_no_failure_and_no_missing_shard(project, url):
    project.commit()
    project.pytest("--shardctl-shard", "2/2", env={**DENIED, "BROKEN": "a"}, code=1)
    assert "shard 1/2 is missing" in project.shardctl("merge", "--no-update", code=1).out
    project.shardctl("run", "--shard", "1/2")
    merged = project.shardctl("merge", env=DENIED, code=1)
    assert "FAILED test_a.py::test_it" in merged.out
    assert "missing" not in merged.out


def test_a_shard_with_a_plan_and_a_mangled_key_runs_its_share_and_imports_every_file(project, url):
    project.shardctl("plan", "--shards", "2", "--no-collect", "--out", "plan.json")
    mangled = {"AWS_ACCESS_KEY_ID": f"{KEY_ID}\n"}
    done = project.shardctl("run", "--shard", "2/2", "--plan", "plan.json", env=mangled)
    assert "AWS_ACCESS_KEY_ID has a line break" in done.err
    assert KEY_ID not in done.text
    assert "4 of 4 files" in done.err
    assert project.ran() == TESTS[1:]


def test_a_lane_without_the_store_still_fits_the_other(project, url):
    lane = "run", "--run-id", "7", "--slow-threshold", "20s", "--lane"
    project.shardctl(*lane, "slow")
    project.shardctl(*lane, "fast", env=DENIED)
    project.shardctl("merge", "--both-lanes", "--run-id", "7")
    assert project.ran() == [TESTS[0], *TESTS]


def test_named_suites_are_not_green_while_the_store_that_lists_them_is_unknown(project, url):
    project.shardctl("run", "--shard", "1/1", "--suite", "one", env=DENIED)
    assert "--expect-suite" in project.shardctl("merge", env=DENIED, code=3).out
    project.shardctl("merge", "--expect-suite", "one", env=DENIED)


@pytest.mark.parametrize("reader", ["shard", "plan"])
def test_a_job_that_read_the_store_tells_merge_which_suites_to_expect(project, url, reader):
    add(url, ExpectSuites({"one": 1.0, "two": 1.0}, []))
    run, env = ["run", "--shard", "1/1", "--run-id", "7"], {}
    if reader == "plan":
        project.shardctl("plan", "--shards", "1", "--no-collect", "--out", "plan.json")
        run, env = [*run, "--plan", "plan.json"], DENIED
    merge = "merge", "--run-id", "7"
    project.shardctl(*run, "--suite", "one", env=env)
    assert 'the suite "two" is missing' in project.shardctl(*merge, env=DENIED, code=3).out
    project.shardctl(*run, "--suite", "two", env=DENIED)
    project.shardctl(*merge, env=DENIED)
    other_store = project.shardctl(*merge, "--store", f"{url}-other", env=DENIED, code=3)
    assert "unknown which suites" in other_store.out


def test_a_silent_bucket_is_asked_once_and_costs_only_commands_that_are_about_it(project, url):
    project.commit()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        project.env |= {**variables_for(endpoint), "SHARDCTL_STORE_TIMEOUT": "0.5s"}
        plan = ["plan", "--shards", "2", "--no-collect"]
        for command in (["run"], ["merge", "--format", "markdown"], plan):
            assert project.shardctl(*command).err.count("no answer within") == 1
        for command in (["slow"], ["plan", "--shard", "1/2", "--format", "list"]):
            assert f"error: {url}: cannot be read" in project.shardctl(*command, code=2).err


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_what_a_server_answers_is_never_passed_on(project, scheme):
    class Echo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            body = f"<Error><Code>AccessDenied</Code>{self.headers}</Error>".encode()
            self.send_response(403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    heard, token = [], "session-Token-0123456789"
    project.write("test_a.py", "def test_it(): pass")
    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        project.env |= variables_for(endpoint) | {"AWS_SESSION_TOKEN": token}
        project.env |= {"GOOGLE_BASE_URL": endpoint, "GOOGLE_BEARER_TOKEN": token}
        done = project.shardctl("run", "--store", f"{scheme}://team/timings")
        server.shutdown()
    assert token in heard[0]
    assert "access is denied (AccessDenied)" in done.err
    for text in (done.text, *(log.read_text() for log in project.logs())):
        assert token not in text
        assert KEY_ID not in text


def test_the_plugin_ignores_a_conftests_credentials_and_no_secret_reaches_the_bucket(
    project, url, s3
):
    project.write("conftest.py", "import os\nos.environ['AWS_SECRET_ACCESS_KEY'] = 'testing'")
    del project.env["SHARDCTL_STORE"]
    project.pytest("--shardctl", "--shardctl-store", url)
    assert len(open_store(url).read().runs) == 2
    project.write("old.json", json.dumps({f"test_a.py::test_it[{SECRET}]": 1}))
    project.shardctl("import", "old.json", "--store", url)
    assert "test_a.py::test_it[***]" in open_store(url).read().tests()
    for name, entry in s3.objects(str(url)).items():
        data = s3.read(entry)
        assert SECRET.encode() not in (gzip.decompress(data) if name.endswith(".gz") else data)
    assert not project.store.exists()


def test_the_setting_serves_the_commands_and_the_api_with_a_laptops_profile(
    project, url, monkeypatch
):
    del project.env["SHARDCTL_STORE"]
    project.write("pyproject.toml", f"[tool.shardctl]\nstore = '{url}'")
    (project.root / "test_d.py").unlink()
    assert "dropped 1 test" in project.shardctl("store", "prune").out
    project.shardctl("dashboard", "--out", "page.html")
    keys = f"[default]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}"
    project.env["AWS_SHARED_CREDENTIALS_FILE"] = str(project.write("aws/credentials", keys))
    project.env["AWS_CONFIG_FILE"] = os.devnull
    del project.env["AWS_ACCESS_KEY_ID"], project.env["AWS_SECRET_ACCESS_KEY"]
    project.shardctl("store", "rename", "test_c.py", "test_e.py")
    monkeypatch.chdir(project.root)
    assert list(api.load_store().estimates()) == [*TESTS[:2], "test_e.py::test_it"]
    assert api.load_store(path=str(url)).profiles == ("cpu",)


def test_a_store_is_copied_to_a_url_and_back_whole(project, s3):
    for week in range(3):
        add(project.store, measured_run(f"run-{week}", {"a.py::t": week + 1}, day=7 * week))
    save_benchmark(project.store, Benchmark("run-1", [OpRow("add", "f32[2]")], "cpu", 1.0))
    url, back = s3.new_url(), project.root / "back" / "durations.json"
    for _ in range(2):
        assert "1 test from 3 runs" in project.shardctl("store", "copy", url).out
    project.shardctl("store", "copy", "--store", url, back)
    for name in ("durations.json", "durations.trend"):
        assert back.with_name(name).read_bytes() == project.store.with_name(name).read_bytes()
    assert load_benchmarks(back, pytest.fail) == load_benchmarks(project.store, pytest.fail) != []


def test_a_run_on_a_file_needs_no_obstore_and_a_url_names_the_extra(project):
    project.write("test_a.py", "def test_it(): pass")
    (project.aside / "obstore.py").write_text("raise ImportError")
    assert "warning" not in project.shardctl("run").err
    assert "[cloud]" in project.shardctl("run", "--store", "s3://team/a", code=2).err
