"""Working out the commands that install a project and what its tests need."""

from __future__ import annotations

import ast
import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ...durations.errors import quote
from ...durations.files import read_text
from ...durations.secrets import Secrets
from ..output.terminal import warn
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
    """Each runs in the layout's folder, and installs into the active virtual environment."""
    commands: list[str] = []
    # A folder of tests may have a requirements.txt of its own, below the package that it tests.
    for folder in layout.folders_up_to_root():
        own_commands = _commands_in(folder, layout)
        if own_commands and folder != layout.folder:
            way_up = os.path.relpath(folder, layout.folder)
            own_commands = [f"(cd {way_up} && {' && '.join(own_commands)})"]
        commands = own_commands + commands
        if _is_package(folder, read_pyproject(folder)):
            break
    return commands


def _commands_in(folder: Path, layout: ProjectLayout) -> list[str]:
    pyproject = read_pyproject(folder)
    needed = _test_dependencies(folder, pyproject)

    # A member of a uv workspace has its lock file in a folder above it.
    is_below_uv_lock = any((each / "uv.lock").is_file() for each in layout.folders_upwards())
    if (folder / "uv.lock").is_file() or (is_below_uv_lock and "project" in pyproject):
        return _with_uv(pyproject, needed)
    if (folder / "poetry.lock").is_file() or table_at(pyproject, "tool", "poetry"):
        return _with_poetry(needed)
    if (folder / "Pipfile").is_file():
        return _with_pipenv(folder, pyproject)
    return _with_pip(folder, pyproject, needed)


def _is_package(folder: Path, pyproject: dict[str, Any]) -> bool:
    return "project" in pyproject or "build-system" in pyproject or (folder / "setup.py").is_file()


def _test_dependencies(root: Path, pyproject: dict[str, Any]) -> Dependencies:
    tox = tox_dependencies(root)
    # A build backend may add extras that no file declares, so tox's count in any case.
    extras = _declared_extras(root, pyproject)
    extras += [extra for extra in tox.extras if re.fullmatch(r"[\w.-]+", extra)]
    groups = [*table_at(pyproject, "dependency-groups")]
    groups += table_at(pyproject, "tool", "poetry", "group")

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
    return replace(needed, constraints=tox.constraints, left_out=tox.left_out)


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


def _with_uv(pyproject: dict[str, Any], needed: Dependencies) -> list[str]:
    # Without --inexact uv would remove pip, and without --python it might replace the environment.
    sync = "uv sync --locked --active --inexact --python python"
    if table_at(pyproject, "tool", "uv", "workspace"):
        sync += " --all-packages"
    options = _repeated("--extra", needed.extras) + _repeated("--group", needed.groups)
    return [f"{_PIP} uv", sync + options]


def _with_poetry(needed: Dependencies) -> list[str]:
    # pipx keeps Poetry's own dependencies apart from the project's.
    options = _repeated("--extras", needed.extras) + _repeated("--with", needed.groups)
    return [f"{_PIP} pipx", f"pipx run poetry install{options}"]


def _with_pipenv(folder: Path, pyproject: dict[str, Any]) -> list[str]:
    # --deploy fails on a lock file that is out of date, where Pipenv would choose new versions.
    options = " --deploy" if (folder / "Pipfile.lock").is_file() else ""
    commands = [f"{_PIP} pipx", f"pipx run pipenv install --dev{options}"]
    if _is_package(folder, pyproject):
        commands.append(f"{_PIP} --editable .")
    return commands


def _with_pip(root: Path, pyproject: dict[str, Any], needed: Dependencies) -> list[str]:
    for line in needed.left_out:
        shown = quote(Secrets({}, [line]).in_text(line))
        warn(f"the pipeline does not install tox's {shown}; if the tests need it, give --install")

    pip = _PIP + _repeated("-c", needed.constraints)
    commands = []
    if needed.groups:
        commands.append(f"{_PIP} --upgrade pip")  # --group came with pip 25.1.

    # Files get a command of their own, since pip refuses --editable beside a file with hashes.
    files = needed.files
    if (root / "requirements.txt").is_file() and "requirements.txt" not in files:
        files = ["requirements.txt", *files]
    if files:
        commands.append(pip + _repeated("-r", files))

    words = []
    if _is_package(root, pyproject):
        extras = f"[{','.join(needed.extras)}]" if needed.extras else ""
        words += ["--editable", f".{extras}"]
    for group in needed.groups:
        words += ["--group", group]
    words += needed.packages
    if words:
        commands.append(f"{pip} {shlex.join(words)}")
    return commands


def _repeated(option: str, values: Iterable[str]) -> str:
    return "".join(f" {option} {shlex.quote(value)}" for value in values)
