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
from .suspects import Files, Suspect

_TIME_LIMIT_PLUGIN = "shardctl.workers.in_pytest.time_limit"


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    as_module: bool = False
    """``python -m pytest``, which puts the current folder on ``sys.path``."""

    def with_time_limit(self, test: str, seconds: float) -> Command:
        """A probe is watched from outside, and plain pytest would wait for the test."""
        limit = f"--shardctl-time-limit={function_name(test)}={seconds:g}"
        return replace(self, arguments=["-p", _TIME_LIMIT_PLUGIN, limit, *self.arguments])

    def text(self, folder: Path, variables: Mapping[str, str]) -> str:
        """For a shell in the current folder. Secrets are masked."""
        settings = [f"{name}={value}" for name, value in variables.items()]
        secrets = Secrets.of_process([*settings, *self.arguments])
        words = []
        if folder != Path.cwd():
            words += ["cd", shlex.quote(relative_word(folder, Path.cwd())), "&&"]
        if not all(name.isidentifier() and name.isascii() for name in variables):
            words.append("env")
        for setting in secrets.in_arguments(settings):
            name, _, value = setting.partition("=")
            words.append(f"{shlex.quote(name)}={shlex.quote(value)}")
        words.append("python -m pytest" if self.as_module else "pytest")
        return " ".join([*words, shlex.join(secrets.in_arguments(self.arguments))])


class Commands:
    def __init__(
        self, arguments: Sequence[str], layout: ProbePaths, files: Files, folder: Path
    ) -> None:
        """`layout` is what pytest has made of the run's `arguments`, in `folder`."""
        self._files, self._folder = files, folder
        self._root = Path(os.fsdecode(layout.root))
        self._options = [*_without_paths(arguments, layout), *layout.flags]
        # pytest finds these from the paths among its arguments, and a probe has other paths.
        self._settings = [f"--rootdir={relative_word(self._root, folder)}"]
        if layout.settings_file is not None:
            settings_file = Path(os.fsdecode(layout.settings_file))
            self._settings += ["-c", relative_word(settings_file, folder)]

    def naming_files(self, names: Sequence[str]) -> list[str]:
        """Arguments with which pytest imports just these, under the run's settings."""
        return [*self._options, *self._settings, *map(self._word, names)]

    def candidates(
        self, suspects: Sequence[Suspect], target: str, *, is_reordered: bool
    ) -> Iterator[Command]:
        """The plainest first. Only running one shows whether it is enough."""
        selections = [self._naming_tests(suspects, target)]
        if len(self._files.imported(suspects)) > 1:
            selections.append(self._naming_whole_files(suspects, target))
        keep_order = ["-p", KEEP_ORDER_PLUGIN]
        additions = [[], keep_order]
        if sum(not suspect.is_import for suspect in suspects) == 0:
            additions = [[]]
        elif is_reordered:  # A shuffle could give the right order by chance.
            additions = [keep_order]
        additions.append(additions[-1] + self._settings)
        for addition, as_module, selection in itertools.product(
            additions, (False, True), selections
        ):
            yield Command([*self._options, *addition, *selection], as_module)

    def _naming_tests(self, suspects: Sequence[Suspect], target: str) -> list[str]:
        imports = [suspect.name for suspect in suspects if suspect.is_import]
        tests = [suspect.name for suspect in suspects if not suspect.is_import]
        imported = self._files.imported(suspects)
        first_file = Suspect([*tests, target][0]).file
        # pytest imports in the order of its arguments.
        early = [name for name in imports if imported.index(name) < imported.index(first_file)]
        late = [name for name in imports if name not in early]
        words = [self._word(name) for name in (*early, *tests, target, *late)]
        return [*words, *self._deselecting(imports)]

    def _naming_whole_files(self, suspects: Sequence[Suspect], target: str) -> list[str]:
        """pytest imports a file first if an argument names a test in it, and here none does."""
        tests = [*(suspect.name for suspect in suspects if not suspect.is_import), target]
        files = self._files.imported(suspects)
        with_tests = set(map(file_of, tests))
        words = list(map(self._word, files))
        words += self._deselecting([file for file in files if file not in with_tests])
        functions = list(dict.fromkeys(map(function_name, tests)))
        if all(function.isidentifier() for function in functions):
            words += ["-k", " or ".join(functions)]
        return words

    def _deselecting(self, files: Sequence[str]) -> list[str]:
        paths = [path for path in map(self._files.path, files) if path.name != "conftest.py"]
        return [f"--deselect={os.path.relpath(path, self._root)}::" for path in paths]

    def _word(self, name: str) -> str:
        file, separator, rest = name.partition("::")
        return relative_word(self._files.path(file), self._folder) + separator + rest


def relative_word(path: Path, start: Path) -> str:
    """A path that no program takes for an option, or for a file of arguments."""
    word = os.path.relpath(path, start)
    if word.startswith(os.path.join(os.pardir, os.pardir, os.pardir)):
        return os.path.abspath(path)
    return f"./{word}" if word.startswith(("-", "@")) else word


def _without_paths(arguments: Sequence[str], layout: ProbePaths) -> list[str]:
    """An option's value can read the same as a path, and most often stands before it."""
    backwards = list(reversed(arguments))
    for path in map(os.fsdecode, layout.paths):
        if path in backwards:  # Otherwise it is from addopts.
            backwards.remove(path)
    return backwards[::-1]
