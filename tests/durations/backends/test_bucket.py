"""A store in a bucket: writers, compaction and snapshots, against a real S3 server."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shardctl.durations.backends import compaction, open_store
from shardctl.durations.backends.base import SharedRun
from shardctl.durations.backends.bucket import SETTLING_SECONDS, BucketStore
from shardctl.durations.backends.objects import ObjectClient
from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.location import StoreUnavailable, StoreUrl, parse_location
from shardctl.durations.updates.changes import (
    AddRun,
    DropProfile,
    DropTests,
    ExpectSuites,
    Import,
    Rename,
)
from shardctl.durations.updates.imported import ImportedFile
from support.measured_runs import add, measured_run


class Killed(BaseException):
    pass


@pytest.fixture
def url(s3, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_GENERATIONS", 3)
    return parse_location(s3.new_url())


@pytest.fixture
def folder_url(tmp_path, monkeypatch):
    """For the tests that make thousands of requests."""
    monkeypatch.setattr(compaction, "MAX_GENERATIONS", 3)
    return parse_location((tmp_path / "a folder").as_uri())


def run(number, test="a.py::t"):
    return measured_run(str(number), {test: number}, day=number)


def samples(store):
    return {test: timing.seconds for test, timing in store.profile("cpu").tests.items()}


def before_request(monkeypatch, backend, number, action):
    """Returns a list that has an entry once the action has been taken."""
    requests, ask, taken = itertools.count(), backend._objects._ask, []

    def interrupted(*arguments):
        if next(requests) == number:
            taken.append(True)
            action()
        return ask(*arguments)

    monkeypatch.setattr(backend._objects, "_ask", interrupted)
    return taken


def test_fifty_writers_at_once_lose_no_sample_while_they_compact_and_are_killed(s3):
    command = [sys.executable, "-m", "support.many_writers", s3.new_url(), "50", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (report["wrong"], report["errors"], report["summaries"]) == ([], 0, 50), done.stderr
    assert report["kills"] > 5


def test_every_change_gives_what_it_gives_in_a_file_and_a_run_counts_once(url, tmp_path):
    changes = [
        run(1),
        run(2, "b.py::t"),
        run(1),
        Import(
            "gpu", 5.0, [ImportedFile("old.json", "import:1", {"c.py::t": 3}, {"c.py::t": "f"})]
        ),
        run(9),
        Rename("a.py", "moved/a.py"),
        ExpectSuites({"one": 1.0, "two": 2.0}, []),
        DropTests({"cpu": ["b.py::t"]}),
        DropProfile("gpu"),
    ]
    path = tmp_path / "store.json"
    for change in changes:
        add(url, change)
        add(path, change)
        assert BucketStore(url).read_with_trend() == open_store(path).read_with_trend()
    assert samples(BucketStore(url).read()) == {"moved/a.py::t": [1, 9]}


def test_an_edit_and_a_writer_with_an_older_view_both_count(url):
    add(url, measured_run("1", {"old.py::t": 1, "gone.py::t": 1, "b.py::t": 1}))
    with BucketStore(url).editing(pytest.fail) as writer:
        add(url, DropTests({"cpu": ["gone.py::t"]}))
        with BucketStore(url).editing(pytest.fail) as renamer:
            add(url, run(2, "old.py::t"))
            renamer.apply(Rename("old.py", "new.py"))
        writer.apply(AddRun(run(3, "b.py::t")))
    assert samples(BucketStore(url).read()) == {"new.py::t": [1, 2], "b.py::t": [1, 3]}


def test_a_writer_that_is_killed_at_any_request_leaves_a_whole_store(url, s3, monkeypatch):
    def kill():
        raise Killed

    saved = {}
    for step in itertools.count():
        add(url, run(1 + step, f"a.py::before_{step}"))
        saved[f"a.py::before_{step}"] = [1 + step]
        writer, change = BucketStore(url), AddRun(measured_run(f"k{step}", {f"a.py::k{step}": 1}))
        was_killed = before_request(monkeypatch, writer, step, kill)
        try:
            with writer.editing(pytest.fail) as edit:
                edit.apply(change)
        except Killed:
            found = samples(BucketStore(url).read())
            assert found in (saved, saved | {f"a.py::k{step}": [1]})
            saved = found
        if not was_killed:
            break
    assert step > 20
    for number in range(3):
        add(url, run(100 + number))
    folders = [name.partition("/")[0] for name in s3.objects(str(url))]
    assert [folders.count(each) for each in ("heads", "bases", "changes", "trends")] == [3, 3, 3, 2]


@pytest.mark.parametrize("others", [1, 5])
def test_a_writer_that_stalls_at_any_request_while_others_go_on_loses_nothing(
    folder_url, monkeypatch, others
):
    numbers, expected = itertools.count(1), {}

    def next_run():
        number = next(numbers)
        expected[f"a.py::t{number}"] = [number]
        return run(number, f"a.py::t{number}")

    def others_write():
        for _ in range(others):
            add(folder_url, next_run())

    for step in itertools.count():
        writer = BucketStore(folder_url)
        has_stalled = before_request(monkeypatch, writer, step, others_write)
        known = dict(expected)
        with writer.editing(pytest.fail) as edit:
            assert samples(edit.store).items() >= known.items()
            edit.apply(AddRun(next_run()))
        store, trend = BucketStore(folder_url).read_with_trend()
        assert (samples(store), len(trend.runs)) == (expected, len(expected))
        if not has_stalled:
            break
    assert step > 20


def test_a_head_whose_creation_is_sent_twice_keeps_its_base(url, monkeypatch):
    create = ObjectClient.create
    monkeypatch.setattr(ObjectClient, "create", lambda *given: create(*given) or create(*given))
    add(url, run(1))
    assert samples(BucketStore(url).read()) == {"a.py::t": [1]}


def test_old_generations_go_when_they_outgrow_their_room(url, s3, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_GENERATIONS", 200)
    monkeypatch.setattr(compaction, "MAX_KEPT_BYTES", 5000)
    for number in range(1, 11):
        add(url, run(number))
    kept = s3.objects(str(url))
    assert sum(kept[name]["Size"] for name in kept if name.startswith(("bases", "changes"))) < 5800
    assert 3 < sum(name.startswith("heads") for name in kept) < 10


class TestSnapshots:
    def fetched(self, url, run_id="7", committed=None, may_write=True, is_retry=False):
        shared = SharedRun(run_id, "commit", committed, may_write, is_retry)
        return samples(BucketStore(url).fetch(shared, pytest.fail).read())

    def test_the_first_job_of_a_run_chooses_for_all_until_that_snapshot_is_gone(self, url):
        add(url, run(1))
        assert self.fetched(url) == {"a.py::t": [1]}
        add(url, run(2))
        assert self.fetched(url) == {"a.py::t": [1]}
        assert self.fetched(url, run_id="8") == {"a.py::t": [1, 2]}
        add(url, run(3))
        add(url, run(4))
        with pytest.raises(StoreUnavailable, match="no longer has the snapshot"):
            self.fetched(url)

    def test_jobs_that_may_not_write_take_the_store_as_it_was_at_their_commit(
        self, url, s3, monkeypatch
    ):
        def as_pull_request():
            with monkeypatch.context() as patch:
                patch.setenv("AWS_SKIP_SIGNATURE", "true")
                return self.fetched(url, committed=committed, may_write=False)

        add(url, run(1))
        listed = [ObjectClient(url).list(folder) for folder in ("heads", "changes")]
        committed = max(each.modified for (each,) in listed) + SETTLING_SECONDS
        for number in (2, 3):
            assert as_pull_request() == {"a.py::t": [1]}
            add(url, run(number))
        assert not any(name.startswith("pins") for name in s3.objects(str(url)))

        add(url, run(4))
        with pytest.raises(StoreUnavailable, match="no longer has the snapshot"):
            as_pull_request()

    def test_a_retry_whose_pin_may_be_gone_does_not_choose_anew(self, folder_url, monkeypatch):
        monkeypatch.setattr(compaction, "MAX_PINS", 1)
        add(folder_url, run(1))
        assert self.fetched(folder_url, is_retry=True) == {"a.py::t": [1]}
        with pytest.raises(StoreUnavailable, match="no longer has the snapshot"):
            self.fetched(folder_url, run_id="6", is_retry=True)

    def test_a_commit_that_is_dated_ahead_has_no_snapshot_yet(self, folder_url):
        add(folder_url, run(1))
        with pytest.raises(StoreUnavailable, match="dated ahead"):
            self.fetched(folder_url, run_id=None, committed=time.time() + 3600)

    def test_a_job_that_is_refused_its_pin_does_not_go_by_the_commit(self, url, monkeypatch):
        add(url, run(1))
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        with pytest.raises(StoreUnavailable, match="SHARDCTL_NO_UPDATE"):
            self.fetched(url, committed=time.time())

    @pytest.mark.parametrize("folder", ["bases", "changes", "pins"])
    def test_a_damaged_snapshot_is_refused_when_it_is_fetched(self, folder_url, folder):
        add(folder_url, run(1))
        root = Path("/", folder_url.folder)
        if folder == "changes":  # Only one that no base holds yet is read.
            (root / "heads" / "000000000001.json").unlink()
        self.fetched(folder_url)
        (damaged,) = (root / folder).iterdir()
        damaged.write_text("<html>")
        with pytest.raises(StoreUnavailable, match=damaged.name):
            BucketStore(folder_url).fetch(SharedRun("7", "commit", None, True), pytest.fail)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "is no URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:hunter2", "is no URL"),
        ("AWS_ACCESS_KEY_ID", "hunter2\n", "has a line break"),
        ("AWS_SESSION_TOKEN", "hunter2\r\n", "has a line break"),
    ],
)
def test_a_variable_that_makes_no_request_is_named_without_a_panic(
    url, monkeypatch, capfd, name, value, complaint
):
    monkeypatch.setenv(name, value)
    with pytest.raises(StoreUnavailable, match=f"{name} {complaint}") as raised:
        BucketStore(url).read()
    assert "hunter2" not in str(raised.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("folder", ["heads", "bases"])
def test_a_damaged_object_is_named_and_its_remedy_loses_nothing(folder_url, folder):
    add(folder_url, run(1))
    add(folder_url, run(2))
    root = Path("/", folder_url.folder)
    (root / "changes" / ".DS_Store").write_text("none of ours")
    damaged = max((root / folder).iterdir())
    damaged.write_bytes(damaged.read_bytes()[:30])
    with pytest.raises(StoreUnavailable, match=damaged.name):
        BucketStore(folder_url).read()
    (root / "heads" / "000000000002.json").unlink()
    store, trend = BucketStore(folder_url).read_with_trend()
    assert (samples(store), len(trend.runs)) == ({"a.py::t": [1, 2]}, 2)


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("S3://team.ci//a/b/", StoreUrl("s3", "team.ci", "a/b")),
        (" s3://team/a\n", StoreUrl("s3", "team", "a")),
        ("./s3:/team", Path("s3:/team")),
        ("gs://team", StoreUrl("gs", "team", "")),
        ("file:///mnt/a%20b", StoreUrl("file", "", "mnt/a b")),
        ("file://localhost/mnt/store.json", Path("/mnt/store.json")),
        ("store.json", Path("store.json")),
    ],
)
def test_a_location_is_read_as_people_write_it(text, location):
    assert parse_location(text) == location


@pytest.mark.parametrize(
    "text",
    [
        "s3://me:hunter2@team/a",
        "s3://me:hunter2/x@team/a",
        "s3://team/a?X-Amz-Signature=hunter2",
        "https://me:hunter2@team/a",
        "file://me:hunter2@host/a",
        "s3://hunter2:9000/a",
        "s3://team/../hunter2",
        "s3://",
        "s3:/hunter2/a",
        "s3:hunter2",
        "gs//hunter2",
        "file:/hunter2",
        "'s3://hunter2/a'",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(text):
    with pytest.raises(ShardctlError, match="hint: ") as raised:
        parse_location(text)
    assert "hunter2" not in str(raised.value)
