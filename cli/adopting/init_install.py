"""Working out the commands that install a project and what its tests need."""

from __future__ import annotations

import ast
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ...durations.files import read_text
from .init_project import ProjectLayout, read_pyproject, table_at
from .init_tox import Dependencies, read_ini, tox_dependencies

_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "development")
"""These often hold linters and more, so they count only where nothing is named for the tests."""

_REQUIREMENTS_FILES = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements/{}.txt",
    "{}/requirements.txt",
)
_PIP = "python -m pip install"


def install_commands(layout: ProjectLayout) -> list[str]:
    """Each runs in the project's root, and installs into the active virtual environment."""
    pyproject = read_pyproject(layout.root)
    needed = _test_dependencies(layout.root, pyproject)

    # A member of a uv workspace has its lock file in a folder above it.
    has_uv_lock = any((folder / "uv.lock").is_file() for folder in layout.folders_upwards())
    if has_uv_lock and "project" in pyproject:
        return _with_uv(needed)
    if (layout.root / "poetry.lock").is_file() or table_at(pyproject, "tool", "poetry"):
        return _with_poetry(needed)
    return _with_pip(layout.root, pyproject, needed)


def _test_dependencies(root: Path, pyproject: dict[str, Any]) -> Dependencies:
    extras = _declared_extras(root, pyproject)
    groups = [*table_at(pyproject, "dependency-groups")]
    groups += table_at(pyproject, "tool", "poetry", "group")
    tox = tox_dependencies(root)

    for names in (_TEST_NAMES, _DEVELOPMENT_NAMES):
        files = list(tox.files)
        for name in names:
            files += [pattern.format(name) for pattern in _REQUIREMENTS_FILES]
        needed = Dependencies(
            extras=_named(extras, [*names, *tox.extras]),
            groups=_named(groups, [*names, *tox.groups]),
            files=[file for file in dict.fromkeys(files) if (root / file).is_file()],
            packages=tox.packages,
        )
        if needed != Dependencies():
            break
    return needed


def _named(declared: Iterable[str], wanted: Collection[str]) -> list[str]:
    wanted = {canonicalize_name(name) for name in wanted}
    return [name for name in dict.fromkeys(declared) if canonicalize_name(name) in wanted]


def _declared_extras(root: Path, pyproject: dict[str, Any]) -> list[str]:
    extras = [
        *table_at(pyproject, "project", "optional-dependencies"),
        *table_at(pyproject, "tool", "poetry", "extras"),
        *table_at(pyproject, "tool", "setuptools", "dynamic", "optional-dependencies"),
    ]
    setup_cfg = read_ini(root / "setup.cfg")
    if setup_cfg.has_section("options.extras_require"):
        extras += setup_cfg.options("options.extras_require")
    return extras + _extras_in_setup_py(root / "setup.py")


def _extras_in_setup_py(path: Path) -> list[str]:
    """The file is not run, so any key of a dictionary in it is taken for a possible extra.

    A wrong guess costs nothing: pip only warns of an extra that does not exist.
    """
    source = read_text(path) if path.is_file() else ""
    if "extras_require" not in source:
        return []
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            names += [str(key.value) for key in node.keys if isinstance(key, ast.Constant)]
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            names.append(str(node.slice.value))
        elif isinstance(node, ast.keyword) and node.arg:
            names.append(node.arg)
    return names


def _with_uv(needed: Dependencies) -> list[str]:
    # Without --inexact uv would remove pip, and without --python it might replace the environment.
    sync = "uv sync --locked --active --inexact --python python"
    options = _repeated("--extra", needed.extras) + _repeated("--group", needed.groups)
    return [f"{_PIP} uv", sync + options]


def _with_poetry(needed: Dependencies) -> list[str]:
    # pipx keeps Poetry's own dependencies apart from the project's.
    options = _repeated("--extras", needed.extras) + _repeated("--with", needed.groups)
    return [f"{_PIP} pipx", f"pipx run poetry install{options}"]


def _with_pip(root: Path, pyproject: dict[str, Any], needed: Dependencies) -> list[str]:
    commands = []
    if needed.groups:
        commands.append(f"{_PIP} --upgrade pip")  # --group came with pip 25.1.

    # Files get a command of their own, since pip refuses --editable beside a file with hashes.
    files = needed.files
    if (root / "requirements.txt").is_file() and "requirements.txt" not in files:
        files = ["requirements.txt", *files]
    if files:
        commands.append(_PIP + _repeated("-r", files))

    words = []
    if "project" in pyproject or "build-system" in pyproject or (root / "setup.py").is_file():
        extras = f"[{','.join(needed.extras)}]" if needed.extras else ""
        words += ["--editable", f".{extras}"]
    for group in needed.groups:
        words += ["--group", group]
    words += needed.packages
    if words:
        commands.append(f"{_PIP} {shlex.join(words)}")
    return commands


def _repeated(option: str, values: Iterable[str]) -> str:
    return "".join(f" {option} {shlex.quote(value)}" for value in values)
