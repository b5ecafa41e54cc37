"""Whatever befalls `merge` or `import`, the store is the old one or the new one."""

import json
import os
import resource
import shutil
import subprocess
import time

import pytest

from shardctl.durations.store.store_file import load_store
from support import killer
from support.fuzz import seeds
from support.project import BIN
from support.redis_fleet import fleet  # noqa: F401

COMMANDS = {"merge": ["merge", "run.jsonl"], "import": ["import", "times.json"]}
each_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)

OLD = seeds.store_bytes()


@pytest.fixture
def project(project):
    project.write(".shardctl/.gitignore", "*\n")
    project.store.write_bytes(OLD)
    (project.root / "run.jsonl").write_bytes(seeds.log_bytes(seeds.log()))
    project.write("times.json", json.dumps(dict.fromkeys(seeds.TESTS, 7)))
    return project


@pytest.fixture
def read_only(project):
    """Starts shardctl so that the checkout refuses its writes. Root has to give up a privilege."""
    launcher = ["env"]
    if os.geteuid() == 0:
        launcher = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]
    project.write("test_a.py", "def test_a(): pass")
    subprocess.run(["chmod", "-R", "a-w", project.root], check=True)
    if not works(*launcher, "sh", "-c", '! touch "$0/probe"', project.root):
        pytest.skip("nothing here keeps this user from writing")
    yield lambda *args, **options: through(project, launcher, *args, **options)
    subprocess.run(["chmod", "-R", "u+rwX", project.root], check=True)


def works(program, *args):
    found = shutil.which(program)
    return found and subprocess.run([found, *args], capture_output=True).returncode == 0


def through(project, launcher, *args, **options):
    program, *words = launcher
    return project.call(shutil.which(program), *words, BIN / "shardctl", *args, **options)


def scratch_files(folder):
    return list(folder.glob("*.tmp"))


def samples(path):
    """All but the list of runs, where an import notes the time of day."""
    return load_store(path).profiles


@each_command
def test_a_kill_at_any_step_leaves_the_old_store_or_the_new(project, command):
    tries = project.aside / "tries"
    project.call("python", "-P", killer.__file__, project.store, tries, *command)
    *killed, unharmed = sorted(tries.iterdir())
    new = samples(unharmed / "durations.json")
    stores = [folder / "durations.json" for folder in killed]
    changed = [store for store in stores if store.read_bytes() != OLD]
    assert 0 < len(changed) < len(stores)
    assert all(samples(store) == new for store in changed)

    # The worst case holds the lock, and has written a whole store beside the old one.
    worst = [folder for folder in killed if scratch_files(folder)][-1] / "durations.json"
    for store in worst, changed[0]:
        project.shardctl(*command, "--store", store)
        assert samples(store) == new
        assert scratch_files(store.parent) == []


@each_command
def test_a_write_that_stops_halfway_leaves_the_old_store(project, command):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(OLD) // 2, len(OLD) // 2))

    options = {"preexec_fn": limit_files, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    assert "durations.json: cannot be written" in project.shardctl(*command, code=2, **options).err
    assert project.store.read_bytes() == OLD
    assert scratch_files(project.store.parent) == []


@each_command
def test_a_full_disk_leaves_the_old_store(project, command):
    """On a small file system that only this command can see."""
    (project.root / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=256k tmpfs "$0"'
    if not works(*private, mount, project.root / "disk"):
        pytest.skip("this user may not mount a private file system")
    script = f"""{mount} || exit 9
        cp .shardctl/durations.json disk; cat /dev/zero >disk/filler
        "$@"; code=$?; cp -R disk left; exit $code"""
    done = through(
        project, [*private, script, "disk"], *command, "--store=disk/durations.json", code=2
    )
    assert "durations.json: cannot be written: No space left on device" in done.err
    assert (project.root / "left" / "durations.json").read_bytes() == OLD
    assert scratch_files(project.root / "left") == []


def test_sixteen_merges_at_once_keep_every_run_once(project):
    """Twelve runs, four of them merged twice. Each has a test of its own."""
    for number in range(12):
        log = seeds.log_bytes(seeds.log(f"run-{number}", 1.7e9 + number))
        (project.root / f"{number}.jsonl").write_bytes(log.replace(b"[a]", b"[%d]" % number))
    merges = [project.start("shardctl", "merge", f"{n % 12}.jsonl") for n in range(16)]
    while any(merge.poll() is None for merge in merges):
        assert len(load_store(project.store).runs) >= 3  # A reader takes no lock.
        time.sleep(0.01)
    said = [merge.communicate()[1] for merge in merges]
    assert [merge.returncode for merge in merges] == [0] * 16, said
    assert sum(text.startswith("0 new samples") for text in said) == 4
    store = load_store(project.store)
    assert [run.id for run in store.runs[3:]] == [f"run-{number}" for number in range(12)]
    assert store.profiles["cpu"].startup.runs == [run.serial for run in store.runs[-10:]]


@each_command
def test_a_read_only_checkout_is_named_with_the_way_out(project, read_only, command):
    err = read_only(*command, code=2).err
    assert "durations.json: cannot be written: Permission denied" in err
    assert "--store" in err
    assert project.store.read_bytes() == OLD
    read_only(*command, "--store", project.aside / "store.json")
    assert seeds.A in samples(project.aside / "store.json")["cpu"].tests


def test_a_read_only_checkout_still_gives_plans_verdicts_and_reports(project, read_only):
    assert "PASSED" in read_only("merge", "run.jsonl", code=2).out
    assert "PASSED" in read_only("merge", "run.jsonl", "--no-update").out
    assert "1 test on 2 shards" in read_only("plan", "--shards=2").out
    assert seeds.A in read_only("slow").out
    read_only("dashboard", "--out", project.aside / "page.html")


def test_a_run_starts_only_where_it_can_keep_its_log(project, read_only):
    assert "cannot be written: Permission denied" in read_only("run", code=2).err
    assert project.ran() == []
    assert "timings were not saved" in read_only("run", "--logs", project.aside / "logs").err
    assert project.ran() == ["test_a.py::test_a"]


@pytest.mark.parametrize(
    "command",
    ["plan --shards=2", "merge", "import times.json", "slow", "ops", "dashboard", "run --resume"],
)
def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(project, read_only, command):
    project.store.parent.chmod(0)
    assert "Permission denied" in read_only(*command.split(), code=2).err


@pytest.mark.parametrize("mode", [0o000, 0o400])
def test_logs_beside_a_folder_that_cannot_be_read_get_no_verdict(project, read_only, mode):
    logs = project.aside / "logs"
    for attempt in ("first", "second"):
        (logs / attempt).mkdir(parents=True)
        shutil.copy(project.root / "run.jsonl", logs / attempt)
    (logs / "second").chmod(mode)
    done = read_only("merge", logs, "--no-update", code=2)
    (logs / "second").chmod(0o700)
    assert str(logs / "second") in done.err
    assert "cannot be read: Permission denied" in done.err
    assert not done.out


def test_a_read_only_checkout_can_run_on_a_fleet(project, read_only, fleet):  # noqa: F811
    run = ("run", "--redis", fleet.server.url, "--join", "--run-id=r")
    assert "--logs" in read_only(*run, code=2).err
    assert project.ran() == []
    assert "1 passed" in read_only(*run, "--logs", project.aside / "logs").out


def test_a_current_folder_that_was_deleted_is_an_error(project):
    (gone := project.root / "gone").mkdir()
    done = project.shardctl("slow", code=2, cwd=gone, preexec_fn=gone.rmdir)
    assert "the current folder cannot be found" in done.err


@pytest.mark.parametrize(
    ("command", "kibibytes"),
    [
        ("shardctl run", 0),
        ("shardctl run", 40),
        ("shardctl run -j2", 20),
        ("pytest --shardctl", 20),
    ],
)
def test_a_run_on_a_full_disk_ends_with_a_message_and_blames_no_test(project, command, kibibytes):
    cases = '@pytest.mark.parametrize("n", range(400))\ndef test_n(n): pass'
    project.write("test_a.py", f"import pytest\n{cases}")
    limit = (kibibytes * 1024,) * 2
    done = project.call(
        *command.split(),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        code=None,
    )
    assert done.code in (2, 3), done.text
    assert "cannot be written" in done.text or "disk is full" in done.text
    assert "Traceback" not in done.text
