"""Reading what a checkout holds: by git where that can answer, and else from the folders."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from ...durations.project import FOLDER
from ...scheduler.digest import digest
from ..installed import INSTALL_FOLDERS
from ..text import clean
from .git_trust import is_trusted, nearest_repository

MOST_FILES = 200_000
"""A folder without git that holds more is no project, and takes too long to read for each run."""

# Among files that git does not track, only the name tells source code from a test's output.
_SOURCE_SUFFIXES = (
    ".py", ".pyi", ".pyx", ".pxd", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".rs", ".go",
    ".toml", ".ini", ".cfg",
)  # fmt: skip
_FOREIGN_FOLDERS = {"__pycache__", "node_modules", *INSTALL_FOLDERS}
CACHE_MARK = "CACHEDIR.TAG"
_FOREIGN_MARKERS = {"pyvenv.cfg", "conda-meta", CACHE_MARK}
"""A folder that holds one of these is an environment or a cache, whatever its name."""
_IGNORED = "!!"
_UNTRACKED = "??"
"""Two codes of ``git status --porcelain``. All others stand for a change to a tracked file."""
_GIT_SECONDS = 120
_BLOCK_BYTES = 1 << 16


class CheckoutState(Struct):
    """A checkout at one moment. Each table gives a file's state by its path."""

    commit: str | None = None
    compared: dict[str, str] = {}
    """What all machines of a run must agree on: the tracked files that differ from the commit
    or, without git, all source files."""
    local: dict[str, str] = {}
    """What may differ between machines, but not change on one: untracked source files or, without
    git, all other files."""
    complete: bool = True
    """False if there were more than `MOST_FILES`."""


def is_source(path: str) -> bool:
    return path.endswith(_SOURCE_SUFFIXES)


def take_snapshot(root: Path, own_files: Collection[Path] = ()) -> CheckoutState:
    """The checkout's state now, without `own_files`.

    Those are the files that shardctl itself writes, such as a store that is committed.
    """
    left_out = {os.path.realpath(path) for path in own_files}
    root = Path(os.path.realpath(root))
    return _from_git(root, left_out) or _from_folders(root, left_out)


def top_of_checkout(folder: Path) -> Path:
    """The top folder of the git checkout around a project's folder, or else that folder."""
    folder = Path(os.path.realpath(folder))
    repository = nearest_repository(folder)
    if repository is None:
        return folder
    # Callers run git in the result, so a stranger's repository must not pass for the project.
    # Git still reads one that the user's own `safe.directory` names.
    if is_trusted(repository, folder) or git(folder, "rev-parse", "--git-dir") is not None:
        return repository
    return folder


def fingerprint(sources: Mapping[str, bytes]) -> str:
    """A digest of the test files that pytest has found, wherever they lie."""
    total = hashlib.sha256()
    for name in sorted(sources):
        source = sources[name].replace(b"\r\n", b"\n")  # Git may convert line ends on checkout.
        total.update(b"\0%s\0%s" % (name.encode(), source))
    return total.hexdigest()[:16]


def _from_git(root: Path, left_out: set[str]) -> CheckoutState | None:
    """None if git cannot tell the state of the project."""
    head = git(root, "rev-parse", "--show-toplevel", "HEAD")
    if head is None:
        return None
    top_folder, _, commit = head.rstrip("\n").rpartition("\n")
    options = "--untracked-files=all", "--ignored=matching", "--ignore-submodules=untracked"
    status = git(root, "status", "--porcelain", "-z", "--no-renames", *options)
    if status is None:
        return None
    state = CheckoutState(commit)
    for entry in filter(None, status.split("\0")):
        code = entry[:2]
        name = entry[3:]
        path = Path(top_folder, name)
        if code == _IGNORED:
            if root.is_relative_to(path):  # The repository around the project knows nothing of it.
                return None
        elif str(path) in left_out or FOLDER in name.split("/"):
            continue
        elif code != _UNTRACKED:
            state.compared[clean(name)] = _file_state(path)
        elif is_source(name) and _FOREIGN_FOLDERS.isdisjoint(name.split("/")):
            state.local[clean(name)] = _file_state(path)
    return state


def _from_folders(root: Path, left_out: set[str]) -> CheckoutState:
    state = CheckoutState()
    prefix = os.path.join(root, "")
    for count, path in enumerate(_project_paths(str(root))):
        if count == MOST_FILES:
            return CheckoutState(complete=False)
        if path in left_out:
            continue
        name = clean(path.removeprefix(prefix))
        if is_source(name):
            state.compared[name] = _file_state(path)
            continue
        # Data can be far too large to read, so its size and time stand for its contents.
        with contextlib.suppress(OSError):
            details = os.stat(path)
            state.local[name] = f"{details.st_size} {details.st_mtime_ns}"
    return state


def project_files(root: Path) -> Iterator[Path]:
    """The files under a folder, but for those that are hidden, cached or installed."""
    return map(Path, _project_paths(str(root)))


def _project_paths(root: str) -> Iterator[str]:
    """It yields strings: every run walks twice, and making a `Path` is slower than a file read."""
    for folder, folders, files in os.walk(root):
        if folder != root and not _FOREIGN_MARKERS.isdisjoint([*folders, *files]):
            folders.clear()
            continue
        folders[:] = [name for name in folders if _is_project_folder(name)]
        for name in files:
            if not name.startswith("."):
                yield os.path.join(folder, name)


def _is_project_folder(name: str) -> bool:
    return not name.startswith(".") and name not in _FOREIGN_FOLDERS


def _file_state(name: str | Path) -> str:
    """A digest of a file or a submodule, or else a word for why there is none."""
    try:
        if os.path.isfile(name):
            return _file_digest(name)
        path = Path(name)
        if path.is_symlink():
            return f"link to {clean(os.readlink(path))}"
        if not path.is_dir():
            return "absent"
        submodule = _from_git(path, set()) if (path / ".git").exists() else None
        return digest(submodule.commit, submodule.compared) if submodule else "folder"
    except OSError:
        return "unreadable"


def _file_digest(name: str | Path) -> str:
    # `hashlib.file_digest` would clear a buffer for each file that is far larger than most are.
    total = hashlib.sha256()
    with open(name, "rb", buffering=0) as stream:
        while block := stream.read(_BLOCK_BYTES):
            total.update(block)
    return total.hexdigest()[:16]


def git(folder: Path, *arguments: str) -> str | None:
    """Git's output in a project's folder, or None if git is missing or refuses."""
    settings = ["-c", "core.fsmonitor=false"]  # A file monitor could answer from an outdated state.
    folder = Path(os.path.realpath(folder))
    repository = nearest_repository(folder)
    if repository is not None and is_trusted(repository, folder):
        settings += ["-c", f"safe.directory={repository}"]
    command = ["git", "-C", str(folder), *settings, "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
