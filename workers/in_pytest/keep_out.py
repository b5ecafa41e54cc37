"""A pytest plugin that lets nothing be loaded from the folders that downloaded logs came in.

``--ignore`` is not enough: a project's hook can overrule it, ``testpaths`` can reach past it, and
pytest loads each ``test*/conftest.py`` before it looks at that option. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from importlib.machinery import FileFinder
from pathlib import Path

import pytest

from .compat import refuse_conftests

_FOLDERS = pytest.StashKey[tuple[str, ...]]()
"""The folders to keep out of. Each ends with a separator."""

_Collectors = list[pytest.Collector]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shardctl").addoption(
        "--shardctl-keep-out",
        action="append",
        default=[],
        metavar="DIR",
        help="Load nothing from this folder.",
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    given = early_config.known_args_namespace.shardctl_keep_out
    folders = tuple(os.path.join(folder, "") for folder in given)
    early_config.stash[_FOLDERS] = folders
    refuse_conftests(early_config, lambda folder: _is_in(folder, folders))
    _refuse_modules(folders)
    yield


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, bool | None, bool | None]:
    is_ignored = yield
    return _is_in(collection_path, config.stash[_FOLDERS]) or is_ignored


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, _Collectors, _Collectors]:
    """pytest never ignores a file that an argument or ``testpaths`` names."""
    collectors = yield
    return [] if _is_in(file_path, parent.config.stash[_FOLDERS]) else collectors


def _refuse_modules(folders: tuple[str, ...]) -> None:
    """Let Python import nothing from these folders, even if they are on ``sys.path``."""

    def finder_for(entry: str) -> FileFinder:
        if not _is_in(entry, folders):
            raise ImportError(entry)  # Python then asks its next hook.
        return FileFinder(entry)  # Without loaders, it finds no module.

    sys.path_hooks.insert(0, finder_for)
    for entry in list(sys.path_importer_cache):
        if _is_in(entry, folders):
            del sys.path_importer_cache[entry]


def _is_in(path: str | Path, folders: tuple[str, ...]) -> bool:
    readings = os.path.abspath(path), os.path.realpath(path)
    return any(os.path.join(reading, "").startswith(folders) for reading in readings)
