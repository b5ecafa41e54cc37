"""Real projects as git checkouts, each with the source files that its selected tests are about."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ._checkout import Checkout
from ._installs import installed, unpacked
from ._suites import networkx_part, sympy
from .harness import Bench


@dataclass(frozen=True)
class Project:
    checkout: Checkout
    sources: list[Path]


MakeProject = Callable[[Bench, Path], Project]


def _networkx(bench: Bench, folder: Path) -> Project:
    checkout = networkx_part(bench, folder)
    return _committed(checkout, checkout.selection)


def _sympy(bench: Bench, folder: Path) -> Project:
    checkout = sympy(bench, folder)
    parts = ["sympy/logic", "sympy/sets"]
    options = [word for word in checkout.selection if not word.startswith("sympy/")]
    return _committed(replace(checkout, selection=[*parts, *options]), parts)


def _marshmallow(bench: Bench, folder: Path) -> Project:
    """Tests of about a millisecond, most of which go through the same functions."""
    shutil.copytree(unpacked("marshmallow==4.4.0"), folder)
    checkout = Checkout(bench, folder, ["tests"], [folder / "src", installed("simplejson==4.3.0")])
    checkout.cache_bytecode()
    return _committed(checkout, ["src"])


PROJECTS = {"networkx": _networkx, "marshmallow": _marshmallow, "sympy": _sympy}


def _committed(checkout: Checkout, source_folders: Sequence[str]) -> Project:
    folder = checkout.folder
    (folder / ".gitignore").write_text("__pycache__\n.*\n")
    who = "-c", "user.name=bench", "-c", "user.email=bench@example.org"
    for words in (["init"], ["add", "-A"], [*who, "commit", "-m", "start"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    files = [path for name in source_folders for path in (folder / name).rglob("*.py")]
    sources = [path for path in files if "tests" not in path.relative_to(folder).parts]
    return Project(checkout, sources)
