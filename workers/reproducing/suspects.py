"""What may have happened in a process before a test: another test has run, or a file's import."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.ids import file_of, function_of
from .probe_protocol import ProbePaths


@dataclass(frozen=True)
class Suspect:
    name: str
    is_import: bool = False
    """Otherwise it is a test, whose file is imported too."""

    @property
    def file(self) -> str:
        return self.name if self.is_import else file_of(self.name)

    def is_or_holds(self, name: str) -> bool:
        """Whether it brings about that test, or that file's import."""
        return self.file == name or self.name in (name, function_of(name))


class Files:
    """The files that pytest has found here. A name from a log becomes a path only through them."""

    def __init__(self, layout: ProbePaths, target: str) -> None:
        self.paths = layout.conftests | layout.files
        self._conftests = list(layout.conftests)
        self._target_file = file_of(target)

    def path(self, name: str) -> Path:
        return Path(os.fsdecode(self.paths[name]))

    def line_up(self, files: Sequence[str], tests: Sequence[str]) -> list[Suspect]:
        """The tests, after the imports that they do not bring about themselves."""
        running = [Suspect(test) for test in tests if file_of(test) in self.paths]
        implied = {self._target_file, *(suspect.file for suspect in running)}
        imports = [file for file in files if file in self.paths and file not in implied]
        # pytest walks all folders, and so loads a conftest.py also if it imports no file beside it.
        loaded = self._conftests_of([*implied, *imports])
        others = [name for name in self._conftests if name not in loaded]
        return [Suspect(name, is_import=True) for name in [*others, *imports]] + running

    def imported(self, suspects: Sequence[Suspect]) -> list[str]:
        """With the target's own file, in pytest's order."""
        files = {self._target_file, *(suspect.file for suspect in suspects)}
        return [name for name in self.paths if name in files]

    def weakenings(self, suspects: list[Suspect]) -> Iterator[list[Suspect]]:
        """The list without each one in turn, but with the imports that this one brings about."""
        for place, suspect in enumerate(suspects):
            others = suspects[:place] + suspects[place + 1 :]
            imported = self.imported(others)
            if suspect.file in imported:
                remains = []
            elif suspect.is_import:
                loaded = {suspect.file, *self._conftests_of(imported)}
                remains = [
                    name for name in self._conftests_of([suspect.file]) if name not in loaded
                ]
            else:
                remains = [suspect.file]
            yield [*(Suspect(name, is_import=True) for name in remains), *others]

    def _conftests_of(self, files: Sequence[str]) -> list[str]:
        folders = {folder for file in files for folder in self.path(file).parents}
        return [name for name in self._conftests if self.path(name).parent in folders]
