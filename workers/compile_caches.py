"""Keeping torch.compile's caches where plain pytest has them, for a worker with its own TMPDIR.

Inductor's cache, and Triton's within it, are in the temporary folder unless the user says
otherwise. Each worker of each run would therefore compile afresh.
"""

from __future__ import annotations

import getpass
import importlib.machinery
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from types import ModuleType

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
DEFAULT_FOLDER_VARIABLE = "SHARDCTL_INDUCTOR_DEFAULT"
"""The variable that tells a worker where plain pytest has Inductor's default folder."""
_CACHE_DIR_MODULE = "torch._inductor.runtime.cache_dir_utils"


def default_inductor_folder() -> str:
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):  # A container may run as a user who has no name.
        user = f"uid_{os.getuid()}"
    return os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")


def cache_variables() -> dict[str, str]:
    """The variables for a process that gets another temporary folder than this process has."""
    default = default_inductor_folder()
    return {
        DEFAULT_FOLDER_VARIABLE: default,
        _CACHE_VARIABLE: os.environ.get(_CACHE_VARIABLE, default),
    }


def restore_default_folder() -> None:
    """In a process with `cache_variables`, restore Inductor's default. Call before torch's import.

    Inductor keeps precompiled headers in its default folder whatever its variable says, and they
    take longer to make than most kernels do.
    """
    if folder := os.environ.pop(DEFAULT_FOLDER_VARIABLE, None):
        sys.meta_path.insert(0, _DefaultFolderFinder(folder))


class _DefaultFolderFinder:
    """An import hook that replaces Inductor's ``default_cache_dir`` as its module is loaded."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != _CACHE_DIR_MODULE:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        folder = self._folder

        class Loader(importlib.machinery.SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                vars(module)["default_cache_dir"] = lambda: folder

        spec.loader = Loader(name, spec.loader.path)
        return spec
