"""``shardctl cache``: what one job hands to the next, and above all what it does not."""

import importlib.metadata
import importlib.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from shardctl.cli.running.cache import command
from shardctl.workers.ci_cache import conditions
from shardctl.workers.ci_cache.archive import CacheArchive
from shardctl.workers.runs.checkout import take_snapshot
from support.in_process import command_runner

ARCHIVE = ".shardctl/cache/compiled.zip"
PYTEST_ENDING = f".{sys.implementation.cache_tag}-pytest-{pytest.__version__}.pyc"
KERNEL = ["ab/cab.main.cpp", "ab/cab.main.o"]
GRAPH = "aotautograd/a1/entry"

needs_hashes = pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="goes by times")


class Jobs:
    """One CI job after another. The command runs in this process, and pytest in its own."""

    def __init__(self, project, monkeypatch):
        self.project, self.monkeypatch = project, monkeypatch
        self.machine = project.aside / "machine"
        self.inductor, self.triton = self.machine / "inductor", self.machine / "triton"
        monkeypatch.chdir(project.root)
        monkeypatch.setattr("tempfile.tempdir", str(self.machine))
        monkeypatch.setattr(sys, "pycache_prefix", None)
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(self.inductor))
        monkeypatch.setenv("TRITON_CACHE_DIR", str(self.triton))
        monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
        # An environment with few packages is quick to read, and need not have torch.
        self.packages = project.aside / "site-packages"
        self.install("torch", "2.13")
        write(self.packages / "torch" / "__init__.py", "")
        found = importlib.metadata.distributions
        monkeypatch.setattr(
            importlib.metadata, "distributions", lambda: found(path=[str(self.packages)])
        )
        monkeypatch.syspath_prepend(self.packages)
        for name in ("torch", "triton"):
            monkeypatch.delitem(sys.modules, name, raising=False)

    def install(self, name, version):
        metadata = f"Name: {name}\nVersion: {version}\n"
        write(self.packages / f"{name}.dist-info" / "METADATA", metadata)

    def add_program(self, name, output):
        write(self.project.aside / "bin" / name, f"#!/bin/sh\necho {output}\n").chmod(0o755)
        self.monkeypatch.setenv("PATH", str(self.project.aside / "bin"), prepend=os.pathsep)

    def cache(self, *args):
        result = command_runner().invoke(command, args, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def next_job(self):
        """A checkout in another place and a new machine, with nothing but the archive."""
        root = self.project.root.with_name(f"{self.project.root.name}+")
        left_out = shutil.ignore_patterns("__pycache__", "restored.json")
        shutil.copytree(self.project.root, root, ignore=left_out, copy_function=shutil.copy)
        shutil.rmtree(self.machine, ignore_errors=True)
        self.project.root = root
        self.monkeypatch.chdir(root)

    def compile_and_save(self, *names):
        self.cache("restore")
        for name in names:
            write(self.inductor / name, name)
        self.cache("save")
        self.next_job()

    def saved(self):
        with zipfile.ZipFile(ARCHIVE) as archive:
            return sorted(name for name in archive.namelist() if "/" in name)


@pytest.fixture
def jobs(project, monkeypatch):
    return Jobs(project, monkeypatch)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def bytecode_times(project):
    return {path.name: path.stat().st_mtime_ns for path in project.root.rglob("*.pyc")}


@needs_hashes
def test_bytecode_serves_a_checkout_with_other_times_and_another_path(project, jobs):
    project.write("helper.py", "def where(): return where.__code__.co_filename, __file__")
    project.write(
        "test_a.py",
        """
        import helper
        def test_it():
            assert test_it.__code__.co_filename == __file__
            assert len(set(helper.where())) == 1
        """,
    )
    jobs.cache("restore")
    project.pytest()
    assert jobs.cache("save").stdout == "changed\n"
    jobs.next_job()
    jobs.cache("restore")
    restored = bytecode_times(project)
    assert len(restored) == 2
    project.pytest()
    assert bytecode_times(project) == restored
    assert jobs.cache("save").stdout == "unchanged\n"


def test_an_edit_that_keeps_size_and_time_never_runs_the_old_code(project, jobs):
    def edit(value):
        os.utime(project.write("helper.py", f"print({value})"), (1e9, 1e9))

    edit(1)
    jobs.cache("restore")
    project.call("python", "-c", "import helper")
    edit(2)  # Python's own bytecode is stale now, and Python cannot tell.
    jobs.cache("save")
    jobs.next_job()
    assert "1 bytecode file" in jobs.cache("restore").stderr
    assert project.call("python", "-c", "import helper").out == "2\n"
    edit(3)
    assert project.call("python", "-c", "import helper").out == "3\n"


def test_a_deleted_package_does_not_live_on(project, jobs):
    project.write("gone/__init__.py", "")
    jobs.cache("restore")
    project.call("python", "-c", "import gone")
    jobs.cache("save")
    jobs.next_job()
    shutil.rmtree("gone")
    assert "1 stale" in jobs.cache("restore").stderr
    assert not os.path.exists("gone")


def test_bytecode_that_pytest_checks_by_time_is_not_kept(project, jobs):
    project.write("test_a.py", "")
    jobs.cache("restore")
    write(Path("__pycache__", f"test_a{PYTEST_ENDING}"), importlib.util.MAGIC_NUMBER + bytes(20))
    assert jobs.cache("save").stdout == "unchanged\n"
    assert jobs.saved() == []


def test_a_file_that_warns_as_it_is_compiled_warns_in_every_job(project, jobs):
    project.write("helper.py", r"pattern = '\d'")
    project.write("test_a.py", "import helper\ndef test_it(): assert (False, 'always true')")
    jobs.cache("restore")
    project.pytest()
    jobs.cache("save")
    assert jobs.saved() == []


def test_bytecode_follows_a_pycache_prefix(project, jobs, monkeypatch):
    prefix = jobs.machine / "bytecode"
    monkeypatch.setattr(sys, "pycache_prefix", str(prefix))
    write(Path(importlib.util.cache_from_source(project.write("helper.py", ""))), "")
    jobs.compile_and_save()
    jobs.cache("restore")
    assert os.path.exists(importlib.util.cache_from_source(project.root / "helper.py"))
    assert not bytecode_times(project)


@needs_hashes
def test_turning_the_assertion_pass_hook_on_is_obeyed(project, jobs):
    project.write("conftest.py", "def pytest_assertion_pass(): print('hook called')")
    project.write("test_a.py", "def test_it(): assert True")
    jobs.cache("restore")
    project.pytest()
    jobs.cache("save")
    jobs.next_job()
    project.write("pytest.ini", "[pytest]\nenable_assertion_pass_hook = true")
    jobs.cache("restore")
    assert "hook called" in project.pytest("-s").out


def test_the_key_follows_the_hook_wherever_it_is_set_and_no_other_argument(
    project, jobs, monkeypatch
):
    def key(*args):
        return jobs.cache("key", "--bytecode-only", "--", *args).stdout

    setting = "enable_assertion_pass_hook=true"
    project.write("other.ini", f"[pytest]\n{setting}")
    plain = key()
    assert key("-k", "fast") == plain
    assert key("-o", setting) != plain
    assert key("--retries 1 -- -c 'other.ini'") != plain
    with monkeypatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", f"-o {setting}")
        assert key() != plain
    project.write("inner/tox.ini", f"[pytest]\n{setting}")
    assert key() != plain


def test_kernels_return_to_their_folders_without_locks_and_clangs_headers(jobs):
    headers = Path(conditions.kernel_folders()["headers"])
    jobs.cache("restore")
    for name in (*KERNEL, GRAPH, "locks/cab.lock", "ab/.1.2.tmp", "triton/0/H/k.cubin"):
        write(jobs.inductor / name, name)
    write(jobs.inductor / "ab/__pycache__/cab.pyc", "")
    for path in (jobs.triton / "H" / "k.cubin", headers / "c.h.gch", headers / "d.h.pch"):
        write(path, "content")
    jobs.cache("save")
    jobs.next_job()
    jobs.cache("restore")
    assert files_in(jobs.inductor) == sorted([*KERNEL, GRAPH, "triton/0/H/k.cubin"])
    assert (jobs.triton / "H" / "k.cubin").read_text() == "content"
    assert files_in(headers) == ["c.h.gch"]


@pytest.mark.parametrize(
    "change",
    [
        lambda jobs: jobs.project.write("operators.py", "backward = 2"),
        lambda jobs: jobs.install("operators", "2"),
    ],
    ids=["source", "package"],
)
def test_other_code_gets_the_kernels_but_not_the_graphs(jobs, change):
    key = jobs.cache("key").stdout
    jobs.compile_and_save(*KERNEL, GRAPH)
    change(jobs)
    assert jobs.cache("key").stdout == key
    jobs.cache("restore")
    assert files_in(jobs.inductor) == KERNEL


@pytest.mark.parametrize(
    "change",
    [
        lambda jobs: jobs.add_program("nvidia-smi", "H200, 999.1"),
        lambda jobs: jobs.add_program("gcc", "99.1"),
        lambda jobs: jobs.monkeypatch.setenv("CXX", "echo another"),
        lambda jobs: jobs.monkeypatch.setenv("ATEN_CPU_CAPABILITY", "another"),
        lambda jobs: jobs.monkeypatch.setattr(conditions, "_text", lambda path: "flags : another"),
        lambda jobs: jobs.install("torch", "2.14"),
    ],
    ids=["gpu", "cc", "cxx", "variable", "cpu", "torch"],
)
def test_another_machine_gets_no_kernels_even_if_it_is_handed_the_archive(jobs, change):
    key = jobs.cache("key").stdout
    jobs.compile_and_save(*KERNEL, GRAPH)
    change(jobs)
    assert jobs.cache("key").stdout != key
    jobs.cache("restore")
    assert files_in(jobs.inductor) == []


def test_bytecode_only_leaves_the_kernels_alone(jobs):
    jobs.compile_and_save(*KERNEL)
    jobs.cache("restore", "--bytecode-only")
    assert files_in(jobs.inductor) == []


def test_what_the_machine_had_before_the_job_is_neither_replaced_nor_saved(jobs):
    jobs.compile_and_save("ab/cab.py", "cd/ccd.py")
    for name in ("ab/cab.py", "ef/cef.py"):
        os.utime(write(jobs.inductor / name, "another branch's"), (1e9, 1e9))
    jobs.cache("restore")
    jobs.cache("save")
    assert (jobs.inductor / "ab/cab.py").read_text() == "another branch's"
    assert jobs.saved() == ["inductor/cd/ccd.py"]


def test_half_a_library_is_not_saved(jobs):
    whole = Path(importlib.util.find_spec("msgspec._core").origin).read_bytes()
    if not whole.startswith(b"\x7fELF"):
        pytest.skip("needs an ELF library")
    jobs.cache("restore")
    for name, content in {"ca": whole, "cb": whole[: len(whole) // 2], "cc": b""}.items():
        write(jobs.inductor / "ab" / f"{name}.so", content)
    jobs.cache("save")
    assert jobs.saved() == ["inductor/ab/ca.so"]


def test_the_least_recently_used_entry_goes_whole(jobs):
    jobs.cache("restore")
    for name in ("old/k.cubin", "old/k.json", "new/k.cubin", "new/k.json"):
        write(jobs.triton / name, bytes(100))
    later = (jobs.triton / "new/k.json").stat().st_mtime + 10
    os.utime(jobs.triton / "new/k.json", (later, later))
    jobs.cache("save")
    jobs.next_job()
    jobs.cache("restore")
    assert "1 over the limit" in jobs.cache("save", "--max-size=350").stderr
    assert jobs.saved() == ["triton/new/k.cubin", "triton/new/k.json"]

    read = write(jobs.triton / "old/k.json", bytes(100))
    os.utime(read, (later + 10, read.stat().st_mtime))
    jobs.cache("save", "--max-size=350")
    assert jobs.saved() == ["triton/old/k.cubin", "triton/old/k.json"]


def test_a_damaged_archive_gives_whole_entries_or_none(jobs):
    jobs.compile_and_save(*KERNEL)
    good = Path(ARCHIVE).read_bytes()
    archive = CacheArchive(jobs.project.root)
    current = conditions.read_conditions(jobs.project.root, [], bytecode_only=False)
    flipped = [good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :] for at in range(len(good))]
    for damaged in (b"", good[: len(good) // 2], *flipped[::5]):
        shutil.rmtree(jobs.inductor, ignore_errors=True)
        Path(ARCHIVE).write_bytes(damaged)
        archive.restore(current)
        found = {name: (jobs.inductor / name).read_text() for name in files_in(jobs.inductor)}
        assert found in ({}, dict(zip(KERNEL, KERNEL, strict=True)))
    Path(ARCHIVE).write_bytes(b"junk")
    assert "cannot be restored" in jobs.cache("restore").stderr
    write(jobs.inductor / "cd/ccd.py", "")
    assert jobs.cache("save").stdout == "changed\n"


def test_a_folder_that_cannot_be_made_and_a_save_without_a_restore_only_warn(jobs):
    assert "shardctl cache restore" in jobs.cache("save").stderr
    jobs.compile_and_save(*KERNEL)
    write(jobs.inductor, "a file")
    assert "warning" in jobs.cache("restore").stderr


@pytest.mark.parametrize("with_git", [True, False])
def test_a_cache_in_the_checkout_is_no_part_of_the_version(project, jobs, monkeypatch, with_git):
    if with_git:
        project.commit()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "kernels")
    before = take_snapshot(project.root)
    jobs.cache("restore")
    project.write("kernels/ab/cab.py", "")
    jobs.cache("save")
    assert jobs.saved() == ["inductor/ab/cab.py"]
    assert take_snapshot(project.root) == before


def test_the_project_itself_is_never_taken_for_a_cache(project, jobs, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", ".")
    jobs.cache("restore")
    project.write("output.txt", "")
    jobs.cache("save")
    assert jobs.saved() == []
