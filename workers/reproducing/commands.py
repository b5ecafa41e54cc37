"""The plain pytest commands that may repeat a probe, for people to paste."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...durations.ids import file_of, function_name
from ...durations.secrets import Secrets
from .probe_protocol import KEEP_ORDER_PLUGIN, ProbePaths
from .suspects import ProbeFiles, Suspect, tests_among

_TIME_LIMIT_PLUGIN = "shardctl.workers.in_pytest.time_limit"


@dataclass(frozen=True)
class PytestCommand:
    """A plain pytest command."""

    arguments: Sequence[str]
    as_module: bool = False
    """Whether it is ``python -m pytest``, which puts the current folder on ``sys.path``."""

    def with_time_limit(self, test: str, seconds: float) -> PytestCommand:
        """Add a time limit for a test that hangs, for which plain pytest would wait for ever."""
        limit = f"--shardctl-time-limit={function_name(test)}={seconds:g}"
        return replace(self, arguments=["-p", _TIME_LIMIT_PLUGIN, limit, *self.arguments])

    def text(self, folder: Path, variables: Mapping[str, str]) -> str:
        """The command as typed into a shell in the current folder, with secrets masked."""
        settings = [f"{name}={value}" for name, value in variables.items()]
        secrets = Secrets.of_process([*settings, *self.arguments])
        words = []
        if folder != Path.cwd():
            words += ["cd", shlex.quote(relative_word(folder, Path.cwd())), "&&"]
        if not all(name.isidentifier() and name.isascii() for name in variables):
            words.append("env")  # A shell assigns only to names that are identifiers.
        for setting in secrets.in_arguments(settings):
            name, _, value = setting.partition("=")
            words.append(f"{shlex.quote(name)}={shlex.quote(value)}")
        words.append("python -m pytest" if self.as_module else "pytest")
        return " ".join([*words, shlex.join(secrets.in_arguments(self.arguments))])


class CommandBuilder:
    """Builds pytest arguments that keep a run's options and select other tests."""

    def __init__(
        self, arguments: Sequence[str], layout: ProbePaths, files: ProbeFiles, folder: Path
    ) -> None:
        """`layout` is what pytest has made of the run's `arguments`, in `folder`."""
        self._files = files
        self._folder = folder
        self._root = Path(os.fsdecode(layout.root))
        self._options = [*_without_paths(arguments, layout), *layout.flags]
        # pytest finds its rootdir and settings from the paths among its arguments. A probe has
        # other paths than the run, so both are spelled out.
        self._settings = [f"--rootdir={relative_word(self._root, folder)}"]
        if layout.settings_file is not None:
            settings_file = Path(os.fsdecode(layout.settings_file))
            self._settings += ["-c", relative_word(settings_file, folder)]

    def naming_files(self, names: Sequence[str]) -> list[str]:
        """Arguments with which pytest imports just these files, under the run's settings."""
        return [*self._options, *self._settings, *map(self._argument_for, names)]

    def candidates(
        self, suspects: Sequence[Suspect], target: str, *, is_reordered: bool
    ) -> Iterator[PytestCommand]:
        """Commands for `target` after `suspects`, plainest first. Only a run shows which works."""
        selections = [self._naming_tests(suspects, target)]
        if len(self._files.imported(suspects)) > 1:
            selections.append(self._naming_whole_files(suspects, target))

        keep_order = ["-p", KEEP_ORDER_PLUGIN]
        additions: list[list[str]]
        if not tests_among(suspects):
            additions = [[]]
        elif is_reordered:  # A shuffle could give the right order by chance.
            additions = [keep_order]
        else:
            additions = [[], keep_order]
        additions.append(additions[-1] + self._settings)

        combinations = itertools.product(additions, (False, True), selections)
        for addition, as_module, selection in combinations:
            yield PytestCommand([*self._options, *addition, *selection], as_module)

    def _naming_tests(self, suspects: Sequence[Suspect], target: str) -> list[str]:
        """Arguments that name each test by its id, and each further import by its file."""
        imports = [suspect.name for suspect in suspects if suspect.is_import]
        tests = [*tests_among(suspects), target]
        # pytest imports in the order of its arguments.
        import_order = self._files.imported(suspects)
        first_test_position = import_order.index(file_of(tests[0]))
        early = [file for file in imports if import_order.index(file) < first_test_position]
        late = [file for file in imports if file not in early]
        words = [self._argument_for(name) for name in (*early, *tests, *late)]
        return [*words, *self._deselecting(imports)]

    def _naming_whole_files(self, suspects: Sequence[Suspect], target: str) -> list[str]:
        """Arguments that name only files, and select the tests with ``-k``.

        pytest imports a file first if an argument names a test in it, which changes the order.
        """
        tests = [*tests_among(suspects), target]
        files = self._files.imported(suspects)
        with_tests = set(map(file_of, tests))
        words = list(map(self._argument_for, files))
        words += self._deselecting([file for file in files if file not in with_tests])
        functions = list(dict.fromkeys(map(function_name, tests)))
        if all(function.isidentifier() for function in functions):
            words += ["-k", " or ".join(functions)]
        return words

    def _deselecting(self, files: Sequence[str]) -> list[str]:
        """Arguments with which these files are imported, but none of their tests run."""
        paths = [path for path in map(self._files.path, files) if path.name != "conftest.py"]
        return [f"--deselect={os.path.relpath(path, self._root)}::" for path in paths]

    def _argument_for(self, name: str) -> str:
        """Turn a log's name for a test or a file into an argument for pytest."""
        file, separator, rest = name.partition("::")
        return relative_word(self._files.path(file), self._folder) + separator + rest


def relative_word(path: Path, start: Path) -> str:
    """A path that no program takes for an option, or for a file of arguments."""
    word = os.path.relpath(path, start)
    if word.startswith(os.path.join(os.pardir, os.pardir, os.pardir)):
        return os.path.abspath(path)  # That far up, the absolute path is easier to read.
    return f"./{word}" if word.startswith(("-", "@")) else word


def _without_paths(arguments: Sequence[str], layout: ProbePaths) -> list[str]:
    """Remove the paths from pytest's arguments.

    An option's value can read the same as a path, and most often stands before it. So the last
    word that matches is the one removed.
    """
    backwards = list(reversed(arguments))
    for path in map(os.fsdecode, layout.paths):
        if path in backwards:  # Otherwise it is from addopts.
            backwards.remove(path)
    return backwards[::-1]
