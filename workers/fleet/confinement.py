"""Keeping a submitted run within a standing worker's checkout.

pytest acts on some arguments as it reads them, and plugins add their own. So they are checked as
text, before pytest starts: whatever could be a path must lie inside, and so must each module that
an option is known to import.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ...durations.errors import quote
from ...durations.secrets import Secrets
from ..arguments import is_inside, module_of_warning_filter, split_arguments

_TEXT_OPTIONS = {"-k", "-m"}
_MODULE_OPTIONS = {"-p", "--pdbcls", "--ds"}
_WARNING_OPTIONS = {"-W", "--pythonwarnings"}
_OVERRIDE_OPTIONS = {"-o", "--override-ini"}
_REMOTE_OPTIONS = {"--tx", "--px"}
_OPTIONS_WITH_VALUE = (
    _TEXT_OPTIONS
    | _MODULE_OPTIONS
    | _WARNING_OPTIONS
    | _OVERRIDE_OPTIONS
    | _REMOTE_OPTIONS
    | {"--basetemp"}
)
_CONFIG_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_REMOTE_URL = re.compile(r"\b(?!file:)[a-z][a-z0-9+]*://[^/\s]\S*", re.IGNORECASE)
_PARAMETERS = re.compile(r"::\w+\[.*\]$", re.DOTALL)
_SEPARATORS = re.compile(r"""[\s=:,;@'"]+""")


class Confinement:
    """Each ``_in_...`` method yields, in words, what a part of the arguments reaches outside."""

    def __init__(self, root: Path, cwd: Path, allowed: Sequence[Path]) -> None:
        """`cwd` is where pytest starts."""
        self._root = root
        self._cwd = cwd
        self._names_modules = False
        """With ``--pyargs``, a word that stands alone may be a module."""
        self._allowed = [Path(os.path.realpath(path)) for path in (root, *allowed)]

    def find_violation(self, arguments: Sequence[str]) -> str | None:
        """In words, the first thing outside that the arguments reach."""
        if any(path == Path(path.anchor) for path in self._allowed):  # --allow /
            return None
        self._names_modules = self._has_pyargs(arguments)
        reached = next(self._in_arguments(arguments), None)
        if reached is None:
            return None
        return Secrets.of_process(arguments).in_text(reached)

    def _has_pyargs(self, arguments: Sequence[str]) -> bool:
        texts = [*arguments, os.environ.get("PYTEST_ADDOPTS", "")]
        for folder in (self._cwd, self._root):
            for name in _CONFIG_FILES:
                if (folder / name).is_file():
                    texts.append((folder / name).read_text(errors="replace"))
        return any("--pyargs" in text for text in texts)

    def _would_delete_files(self, basetemp: Path) -> bool:
        """pytest empties that folder, which might be the checkout's ``.git`` or its tests."""
        real = Path(os.path.realpath(basetemp))
        if not (os.path.isdir(real) and real.is_relative_to(self._allowed[0])):
            return False
        # What the workers of an earlier run have left there may go.
        return not all(entry.name.startswith(("popen-gw", "process-")) for entry in real.iterdir())

    def _in_arguments(self, arguments: Sequence[str]) -> Iterator[str]:
        pairs = list(_options_and_values(arguments))
        for word in arguments:
            if word.startswith("@"):  # pytest reads further arguments from it, wherever it stands.
                yield from self._in_paths(word, self._cwd)
        for option, value in pairs:
            if option in _TEXT_OPTIONS:
                continue
            if option in _REMOTE_OPTIONS and not re.fullmatch(r"(\d+\*)?popen", value):
                yield f"the programs of {option}"
            elif option == "--pastebin":
                yield "the server of --pastebin"
            elif option == "--basetemp" and self._would_delete_files(self._cwd / value):
                yield f"the files that --basetemp would delete in {quote(value)}"
            elif option in _MODULE_OPTIONS:
                yield from self._in_module(value)
            elif option in _WARNING_OPTIONS:
                yield from self._in_warning_filter(value)
            elif option in _OVERRIDE_OPTIONS:
                yield from self._in_override(value)
            else:
                yield from self._in_paths(value, self._cwd)
                if self._names_modules and not option:
                    yield from self._in_module(value)

    def _in_override(self, override: str) -> Iterator[str]:
        name, _, value = override.partition("=")
        if name == "addopts":
            yield from self._in_arguments(_words(value))
        elif name == "filterwarnings":
            for line in value.splitlines():
                yield from self._in_warning_filter(line)
        elif name == "DJANGO_SETTINGS_MODULE":
            yield from self._in_module(value)
        else:
            # Some settings are split like a command line, and most paths start at the project.
            for text in {value, *_words(value)}:
                yield from self._in_paths(text, self._cwd)
                yield from self._in_paths(text, self._root)
                if name == "testpaths" and self._names_modules:
                    yield from self._in_module(text)

    def _in_paths(self, value: str, start: Path) -> Iterator[str]:
        # A test's parameters follow its file, and may look like anything.
        local = _REMOTE_URL.sub("", _PARAMETERS.sub("", value))
        for text in {value, *_SEPARATORS.split(local)}:
            for path in {text, os.path.expanduser(os.path.expandvars(text))}:
                if "\0" not in path and not self._is_inside(start / path):
                    yield f"the path {quote(path)}"

    def _in_warning_filter(self, text: str) -> Iterator[str]:
        if module := module_of_warning_filter(text):
            yield from self._in_module(module)

    def _in_module(self, text: str) -> Iterator[str]:
        module = text.strip().partition(":")[0]
        package = module.partition(".")[0]
        if text.startswith("no:") or module in _plugins() or not package.isidentifier():
            return
        specs = [PathFinder.find_spec(package, [str(self._cwd)])]
        with contextlib.suppress(ValueError):  # As for __main__.
            specs.append(importlib.util.find_spec(package))
        for spec in filter(None, specs):
            places = list(spec.submodule_search_locations or [spec.origin or ""])
            if not all(os.path.isabs(place) and self._is_inside(Path(place)) for place in places):
                yield f"the module {quote(module)}"

    def _is_inside(self, path: Path) -> bool:
        return is_inside(path, self._allowed)


def _options_and_values(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for argument in split_arguments(arguments, _OPTIONS_WITH_VALUE):
        yield argument.option, argument.value
    if "--" in arguments:  # What follows may be a path, whatever it looks like.
        for word in arguments[arguments.index("--") + 1 :]:
            yield "", word


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


@functools.cache
def _plugins() -> set[str]:
    """pytest's own modules and the installed plugins, which it would load unasked."""
    points = importlib.metadata.entry_points(group="pytest11")
    own = {"pytest", "builtins", "shardctl.workers.plugin"}
    return own | {point.name for point in points} | {point.module for point in points}
