"""Each reader with the code that uses what it has read. They work in the current folder."""

import contextlib
import io
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from shardctl.cli.main import main
from shardctl.durations.errors import ShardctlError
from shardctl.durations.estimates.history import History
from shardctl.durations.quarantine import Quarantine
from shardctl.durations.store.store_file import load_store
from shardctl.scheduler.digest import digest
from shardctl.scheduler.planning.plan import PlanRules, load_plan
from shardctl.scheduler.planning.share import Sharding, Share
from shardctl.scheduler.results.events import Collected, Needs, Walk

from . import seeds

INPUT, STORE = Path("input"), Path("store.json")
PLAN = ["plan", "--shards=3", "--no-collect", f"--store={STORE}"]
_GOOD_STORE, _GOOD_LOG = seeds.store_bytes(), seeds.log_bytes(seeds.log())


def shardctl(*arguments):
    """The command's output; None for a refusal, which must be clear and leave the store alone."""
    before = STORE.exists() and STORE.read_bytes()
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    sys.argv = ["shardctl", *map(str, arguments)]
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    errors = b"\n" + err.buffer.getvalue()
    if code == 2 or b"\nerror: " in errors:
        assert code in (2, 3), errors
        assert b"\nerror: " in errors, errors
        assert b"\nhint: " in errors, errors
        assert before == (STORE.exists() and STORE.read_bytes())
        return None
    assert code in (0, 1, 3)
    return out.buffer.getvalue()


def timings(data):
    INPUT.write_bytes(data)
    STORE.write_bytes(_GOOD_STORE)
    if shardctl("import", INPUT, "--select=job", f"--store={STORE}") is None:
        return False
    load_store(STORE)
    _check_plan("--durations", INPUT, "--select=job")
    return True


def store(data):
    STORE.write_bytes(data)
    INPUT.write_bytes(_GOOD_LOG)
    Path("names").write_text(seeds.NAMES)
    Path("other.json").write_bytes(_GOOD_STORE)
    read = _check_plan()
    _check_plan("--tests=names", "--lane=slow", "--keep=class")
    shardctl("slow", f"--store={STORE}")
    shardctl("dashboard", f"--store={STORE}", "--out=page.html")
    for command in ["merge", INPUT], ["store", "join", "other.json"]:
        STORE.write_bytes(data)
        if shardctl(*command, f"--store={STORE}") is not None:
            load_store(STORE)
    return read


def run_log(data):
    INPUT.write_bytes(data)
    STORE.write_bytes(_GOOD_STORE)
    out = shardctl("merge", INPUT, f"--store={STORE}", "--format=json", "--junit=junit.xml")
    if out is None:
        return False
    report = ElementTree.parse("junit.xml")
    green = report.find(".//failure") is None and report.find(".//error") is None
    assert green == (json.loads(out)["verdict"] == "passed")
    load_store(STORE)
    merged = STORE.read_bytes()
    for output in "text", "markdown", "trace":
        assert shardctl("merge", INPUT, f"--store={STORE}", f"--format={output}")
    assert STORE.read_bytes() == merged
    _check_plan()
    assert shardctl("dashboard", INPUT, f"--store={STORE}", "--out=-")
    return True


def plan(data):
    INPUT.write_bytes(_resealed(data))
    if (loaded := _read(load_plan)) is None:
        return False
    walk = Walk([seeds.FILE], [""], [], ".", "checkout", None)
    tests = [*seeds.TESTS, f"{seeds.FILE}::test_new"]
    collected = Collected(file=seeds.FILE, tests=tests, needs={seeds.C: Needs(group="disk")})
    placed = []
    for index in range(1, loaded.rules.count + 1):
        share = Share(Sharding(index, loaded.rules.count, loaded), History(), walk)
        share.settle()
        share.forecast(workers=2)
        placed += share.divide(collected).tests if share.files else []
    assert sorted(placed) == sorted(tests)
    return True


def names(data):
    INPUT.write_bytes(data)
    STORE.write_bytes(_GOOD_STORE)
    return _check_plan("--tests", INPUT)


def quarantine(data):
    INPUT.write_bytes(data)
    listed = _read(Quarantine)
    assert listed is None or "elsewhere/test_other.py::test_unlisted" not in listed
    return listed is not None


def settings(data):
    # Fuzzed paths are only read: flags overrule the settings that name something to write.
    Path("pyproject.toml").write_bytes(data)
    STORE.write_bytes(_GOOD_STORE)
    INPUT.write_bytes(_GOOD_LOG)
    shardctl("merge", INPUT, "--no-update", "--junit=junit.xml")
    return shardctl("plan", "--out=plan.json", "--no-collect") is not None


def _check_plan(*arguments):
    if shardctl(*PLAN, *arguments, "--out=plan.json") is None:
        return False
    tests = [test for shard in load_plan(Path("plan.json")).shards for test in shard.tests]
    assert len(tests) == len(set(tests))
    return True


def _read(reader):
    try:
        return reader(INPUT)
    except ShardctlError as error:
        assert str(INPUT) in error.message  # noqa: PT017
        assert error.hint  # noqa: PT017
        return None


def _resealed(data):
    """A plan with the digest of its changed rules, or few changes would get past that check."""
    try:
        content = json.loads(data)
        content["digest"] = digest(msgspec.convert(content["rules"], PlanRules))
    except (ValueError, RecursionError, TypeError, KeyError):
        return data
    return json.dumps(content).encode()


TARGETS = {
    **{name: (timings, text.encode()) for name, text in seeds.TIMINGS.items()},
    "store": (store, _GOOD_STORE),
    "run-log": (run_log, _GOOD_LOG),
    "plan": (plan, seeds.plan_bytes()),
    "names": (names, seeds.NAMES.encode()),
    "quarantine": (quarantine, seeds.QUARANTINE.encode()),
    "settings": (settings, seeds.SETTINGS.encode()),
}
"""Each target says whether the data was read, and raises if anything but a refusal came out."""
