"""Deciding whether git may read a repository that belongs to another user.

Git refuses such a repository, because its configuration can run programs: a filter, a file monitor.
But a container job's checkout is usually another user's, and without git a run would not know its
commit. So shardctl lifts the refusal for one repository, if whoever owns it could also change the
project's tests. That user gains nothing from git that a conftest.py would not give them.
"""

from __future__ import annotations

import os
import stat
from pathlib import Path


def nearest_repository(folder: Path) -> Path | None:
    """The closest folder at or above this one that holds a ``.git``. `folder` is a real path."""
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


def is_trusted(repository: Path, project: Path) -> bool:
    """Whether the owner of the repository's ``.git`` already controls the project's folder."""
    try:
        if _owner_of(repository / ".git") in (os.geteuid(), _owner_of(project)):
            return True
        # Anyone can leave a .git in a folder such as /tmp, so its being there proves nothing.
        is_open_to_all = bool(project.stat().st_mode & stat.S_IWOTH)
    except OSError:
        return False
    # Only someone who may write in the project's own folder can have put a .git there.
    return repository == project and not is_open_to_all


def _owner_of(path: Path) -> int:
    # A link is not followed: whoever made it has chosen the repository that it leads to.
    return path.lstat().st_uid
