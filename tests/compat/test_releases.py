"""Today's code keeps the promises of docs/reference/stability.md to every release in this folder.

If one of these fails, change the code: the files stand for those in users' repositories and caches.
"""

import json
import os
import shutil

import msgspec
import pytest

from shardctl.durations.operators.names import load_names
from shardctl.durations.store.store_file import load_store
from shardctl.durations.trend.records import dump_trend, parse_trend
from shardctl.scheduler.planning.plan import load_plan
from shardctl.scheduler.results.runlog import read_log
from support.interface import interface
from support.release import RELEASES, unpack


@pytest.fixture(params=sorted(RELEASES.glob("[0-9]*")), ids=os.path.basename)
def release(request, project):
    unpack(request.param, project)
    return request.param


def read_json(path):
    return json.loads(path.read_bytes())


def lost(written, read, path="$"):
    """The places in the JSON whose value is not in what was read. That may have more fields."""
    if isinstance(read, msgspec.Struct):
        config = read.__struct_config__
        read = {config.tag_field: config.tag, **msgspec.structs.asdict(read)}
    if isinstance(written, dict) and isinstance(read, dict):
        return [p for k, v in written.items() for p in lost(v, read.get(k, ...), f"{path}.{k}")]
    if isinstance(read, set | frozenset):
        read = sorted(read)
    if isinstance(written, list) and isinstance(read, list | tuple) and len(written) == len(read):
        pairs = enumerate(zip(written, read, strict=True))
        return [p for at, pair in pairs for p in lost(*pair, f"{path}[{at}]")]
    return [] if written == read else [path]


def content(document):
    """A later release may read a file into its own, higher version."""
    return {key: value for key, value in document.items() if key != "version"}


@pytest.mark.parametrize(
    ("name", "load"), [("durations.json", load_store), ("plan.json", load_plan)]
)
def test_its_store_and_plan_are_read_whole(release, name, load):
    assert lost(content(read_json(release / name)), load(release / name)) == []


def stored(name):
    """That file of each release that has one."""
    paths = sorted(RELEASES.glob(f"*/{name}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


@stored("runners-plan.json")
def test_its_plan_for_unlike_runners_is_read_whole(path):
    assert lost(content(read_json(path)), load_plan(path)) == []


@stored("durations.trend")
def test_its_trend_is_read_whole(path):
    written_again = json.loads(dump_trend(parse_trend(path.read_bytes(), path)))
    assert lost(content(read_json(path)), written_again) == []


@stored("operator-names.json")
def test_its_operator_name_map_is_read_whole(path, project):
    project.write(".shardctl/operator-names.json", path.read_text())
    assert lost(content(read_json(path)), load_names(project.root)) == []


@stored("bucket")
def test_its_bucket_gives_the_same_store(path, project):
    bucket = shutil.copytree(path, project.aside / "bucket")
    project.shardctl("store", "copy", "--store", bucket.as_uri(), "copy.json")
    expected = content(read_json(path.with_suffix(".json")))
    assert lost(expected, load_store(project.root / "copy.json")) == []


def test_its_logs_are_read_whole(release):
    paths = sorted((release / "run").iterdir())
    written = [[content(json.loads(line)) for line in p.read_bytes().splitlines()] for p in paths]
    assert len(written) >= 2
    assert lost(written, [[log.started, *log.events] for log in map(read_log, paths)]) == []


def test_its_run_gets_the_same_verdict_and_adds_to_its_store(release, project):
    verdict = read_json(release / "verdict.json")
    assert lost(verdict, project.shardctl("merge", "--format=json", code=1).json) == []
    tests = load_store(project.store).profiles["cpu"].tests
    for test, old in read_json(release / "durations.json")["profiles"]["cpu"]["tests"].items():
        assert tests[test].seconds[: len(old["seconds"])] == old["seconds"]
        assert len(tests[test].seconds) > len(old["seconds"])


def test_its_plan_gives_each_shard_the_same_tests(release, project):
    for shard in read_json(release / "plan.json")["shards"]:
        arguments = f"--shard={shard['index']}/2", "--plan", release / "plan.json", "--format=json"
        (suite,) = project.shardctl("run", *arguments, code=None).json["suites"]
        assert sorted(suite["results"]) == sorted(shard["tests"])


def test_its_commands_flags_fields_and_names_are_all_still_there(release, project):
    released = (release / "interface.txt").read_text().splitlines()
    assert sorted(set(released) - interface(project)) == []
