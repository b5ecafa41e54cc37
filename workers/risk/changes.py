"""The files and functions in which a checkout differs from a commit."""

from __future__ import annotations

import ast
import importlib.util
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...durations.project import FOLDER
from ...durations.reach import OUTSIDE_FUNCTIONS
from ..runs.checkout import git, is_source

_MOST_PARSED_FILES = 40
"""Parsing both versions takes some 30 ms a file. In a larger change each file counts as a whole."""

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def changes_since(top: Path, commit: str) -> dict[str, set[str]]:
    """For each file that differs, committed or not, the names of its functions that do."""
    files = _changed_files(top, commit)
    changes = {file: {OUTSIDE_FUNCTIONS} for file in files}
    modules = [file for file in files if file.endswith(".py")]
    if len(modules) <= _MOST_PARSED_FILES:
        for file in modules:
            old = os.fsencode(git(top, "cat-file", "blob", f"{commit}:{file}") or "")
            try:
                new = (top / file).read_bytes()
            except OSError:  # A deleted file counts as an empty one.
                new = b""
            changes[file] = changed_functions(old, new)
    return {file: functions for file, functions in changes.items() if functions}


def _changed_files(top: Path, commit: str) -> list[str]:
    tracked = git(top, "diff", "--name-only", "-z", "--no-renames", commit, "--") or ""
    untracked = git(top, "ls-files", "-z", "--others", "--exclude-standard") or ""
    # Most untracked files that are no source code are the output of tests.
    names = [*tracked.split("\0"), *filter(is_source, untracked.split("\0"))]
    return [name for name in names if name and FOLDER not in name.split("/")]


def changed_functions(old: bytes, new: bytes) -> set[str]:
    """The functions that differ between two versions of a module.

    Blank lines, and comments on lines of their own, are no change.
    """
    try:
        before, after = _lines_by_function(old), _lines_by_function(new)
    except (SyntaxError, ValueError, LookupError, RecursionError):
        return {OUTSIDE_FUNCTIONS}
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def _lines_by_function(source: bytes) -> dict[str, list[str]]:
    """The lines of code of each outermost function, and those outside any."""
    text = importlib.util.decode_source(source)
    with warnings.catch_warnings(action="ignore"):  # Such as those about invalid escapes.
        module = ast.parse(text)
    lines = text.split("\n")
    owners = [OUTSIDE_FUNCTIONS] * len(lines)
    for name, function in _functions(module, ""):
        first = min(node.lineno for node in [function, *function.decorator_list]) - 1
        end = function.end_lineno or first
        owners[first:end] = [name] * (end - first)
    by_function = defaultdict(list)
    for owner, line in zip(owners, lines, strict=False):
        if line.strip() and not line.lstrip().startswith("#"):
            by_function[owner].append(line)
    return by_function


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Definition]]:
    """The outermost functions, each with the name that Python gives its code."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):  # An ``if`` or a ``try`` can hold definitions.
            yield from _functions(child, prefix)
