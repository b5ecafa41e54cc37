"""What a project's tox configuration installs for its tests."""

from __future__ import annotations

import configparser
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ...durations.errors import ShardctlError
from ...durations.files import read_text
from .init_project import read_pyproject, table_at

# As in "unit-!pypy: pytest". A marker or a URL has other characters before its first colon.
_CONDITIONAL_LINE = re.compile(r"(?P<condition>[\w!,.{}-]+):\s+(?P<value>.*)")
_FILE_OPTION = re.compile(r"(?P<option>-r|-c|--requirement|--constraint)[\s=]*(?P<path>.+)")
_OWN_PROJECT = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[(?P<extras>[\w\s,.-]*)\])?")
_ROOT_FOLDER = re.compile(r"\{(?:toxinidir|tox_root)\}")


@dataclass
class Dependencies:
    """What the tests need beside the project's own dependencies."""

    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    """Files that limit versions, and install nothing."""
    left_out: list[str] = field(default_factory=list)
    """The lines that only tox can follow."""


def read_ini(path: Path) -> configparser.ConfigParser:
    """A missing file is an empty one."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    if path.is_file():
        try:
            parser.read_string(read_text(path), source=path.name)
        except configparser.Error as error:
            raise ShardctlError(
                f"{path}: is no valid INI file: {error.message.splitlines()[0]}",
                hint="correct it, or say how to install the project with --install",
            ) from error
    return parser


def tox_dependencies(root: Path) -> Dependencies:
    """Those of the base environment."""
    settings = _from_ini(root / "tox.ini") or _from_pyproject(root)
    found = Dependencies()
    for line in settings.get("extras", []):
        found.extras += line.replace(",", " ").split()
    for line in settings.get("dependency_groups", []):
        found.groups += line.replace(",", " ").split()
    for line in settings.get("deps", []):
        _add_dependency(found, line, root)
    for line in settings.get("constraints", []):
        _add_dependency(found, f"-c {line}", root)
    return found


def _add_dependency(found: Dependencies, line: str, root: Path) -> None:
    expanded = _ROOT_FOLDER.sub(".", line).replace("{/}", "/")
    file = _FILE_OPTION.fullmatch(expanded)
    if file and os.path.isfile(root / file["path"]):
        is_constraint = file["option"] in ("-c", "--constraint")
        files = found.constraints if is_constraint else found.files
        files.append(file["path"].removeprefix("./"))
    elif project := _OWN_PROJECT.fullmatch(expanded):
        found.extras += (project["extras"] or "").replace(",", " ").split()
    elif _is_plain_requirement(line):
        found.packages.append(line)
    else:
        found.left_out.append(line)


def _from_ini(path: Path) -> dict[str, list[str]]:
    parser = read_ini(path)
    if not parser.has_section("testenv"):
        return {}
    section = parser["testenv"]

    # Where only one factor's environments run pytest, the lines for that factor count too.
    test_factors: set[str] = set()
    for line in _lines(section.get("commands", "")):
        conditional = _CONDITIONAL_LINE.fullmatch(line)
        if conditional and "pytest" in conditional["value"]:
            test_factors.update(re.split("[-,]", conditional["condition"]))
            break

    settings: dict[str, list[str]] = {}
    for key in ("extras", "dependency_groups", "deps", "constraints"):
        settings[key] = []
        for line in _lines(section.get(key, "")):
            conditional = _CONDITIONAL_LINE.fullmatch(line)
            if conditional is None:
                settings[key].append(line)
            elif _holds(conditional["condition"], test_factors):
                settings[key].append(conditional["value"])
    return settings


def _from_pyproject(root: Path) -> dict[str, list[str]]:
    settings = {}
    for key, values in table_at(read_pyproject(root), "tool", "tox", "env_run_base").items():
        if isinstance(values, list):
            settings[key] = [value for value in values if isinstance(value, str)]
    return settings


def _lines(value: str) -> list[str]:
    without_comments = re.sub(r"\s#.*", "", value)
    return [line.strip() for line in without_comments.split("\n") if line.strip()]


def _holds(condition: str, factors: set[str]) -> bool:
    """In a condition of tox, "," means or, "-" means and, and "!" means not."""
    for alternative in condition.split(","):
        terms = alternative.split("-")
        required = {term for term in terms if not term.startswith("!")}
        excluded = {term[1:] for term in terms if term.startswith("!")}
        if required <= factors and excluded.isdisjoint(factors):
            return True
    return False


def _is_plain_requirement(line: str) -> bool:
    try:
        return Requirement(line).url is None  # A URL could hold a credential.
    except InvalidRequirement:
        return False
