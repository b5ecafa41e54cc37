"""``python -m support.release``: keep this version's files and interface in tests/compat."""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from .interface import interface
from .project import Project

RELEASES = Path(__file__).parents[1] / "compat"

SUITE = {
    "tests/test_io.py": """
        import time, pytest

        @pytest.fixture(scope="session")
        def database():
            time.sleep(0.02)

        @pytest.mark.parametrize("name", ["a", "b c", "d"])
        def test_read(name, database):
            time.sleep(0.3)

        class TestWrite:
            def test_café(self, record_property):
                record_property("rows", 3)

            @pytest.mark.skip(reason="no disk")
            def test_skipped(self): pass
        """,
    "tests/test_net.py": """
        import pytest

        @pytest.mark.shardctl(group="port")
        def test_open(): pass

        @pytest.mark.shardctl(group="port")
        def test_close(): pass

        @pytest.mark.xfail(reason="known")
        def test_known(): assert False

        def test_broken(): assert False

        def test_listed(): assert False

        def test_flaky(request):
            mark = request.config.rootpath / "tried"
            if not mark.exists():
                mark.touch()
                assert False
        """,
    "tests/test_optional.py": "import pytest\npytest.skip('absent', allow_module_level=True)",
}

RUNNERS = """
    [tool.shardctl.runners.small]
    price = 1

    [tool.shardctl.runners.large]
    workers = 2
    price = 2
    """


def write_suite(project):
    for name, text in SUITE.items():
        project.write(name, text)


def unpack(release, project):
    """Make `project` the checkout in which that release's run has just ended."""
    write_suite(project)
    shutil.copytree(release / "run", project.store.parent / "runs" / "second")
    shutil.copy(release / "durations.json", project.store)


def record(release, scratch):
    project = Project(scratch / "first")
    write_suite(project)
    project.write("quarantine.txt", "test_listed")
    project.shardctl("run", "--run-id=first", code=1)
    (project.root / "tried").unlink()
    project.shardctl("plan", "--shards=2", "--out", release / "plan.json")
    options = "--run-id=second", "--retries=1", "--quarantine=quarantine.txt"
    project.run_shards(2, "--plan", release / "plan.json", *options, code=None)
    shutil.copy(project.store, release)
    (release / "run").mkdir()
    for log in (log for log in project.logs() if log.parent.name == "second"):
        first, rest = log.read_bytes().split(b"\n", 1)
        # Nothing of the machine that made the release belongs in the repository.
        started = {**json.loads(first), "host": "runner", "root": "/project"}
        first = json.dumps(started, separators=(",", ":"))
        (release / "run" / log.name).write_bytes(first.encode() + b"\n" + rest)
    verdict = project.shardctl("merge", "--no-update", "--format=json", code=1).out
    (release / "verdict.json").write_text(verdict, encoding="utf-8")
    record_further_files(release, project)
    unpack(release, project := Project(scratch / "second"))
    (release / "interface.txt").write_text("".join(f"{f}\n" for f in sorted(interface(project))))


def record_further_files(release, project):
    """The trend, a plan for unlike runners, a store in a bucket, and an operator name map."""
    shutil.copy(project.store.with_suffix(".trend"), release)
    project.write("pyproject.toml", RUNNERS)
    project.shardctl("plan", "--runners=small=1,large=1", "--out", release / "runners-plan.json")
    bucket = (release / "bucket").as_uri()
    project.shardctl("store", "copy", bucket)
    project.shardctl("merge", "--run-id=second", "--store", bucket, code=1)
    project.shardctl("store", "copy", "--store", bucket, "bucket.json")
    shutil.copy(project.root / "bucket.json", release)
    project.write("names.yaml", "elementwise_add: add\nreduce_sum: sum\n")
    project.shardctl("import", "names.yaml")
    shutil.copy(project.store.with_name("operator-names.json"), release)


if __name__ == "__main__":
    folder = RELEASES / version("shardctl")
    folder.mkdir()  # What a release has written is never replaced.
    with tempfile.TemporaryDirectory() as name:
        record(folder, Path(name))
