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
    """A test that ran before the target, or a file that was imported."""

    name: str
    is_import: bool = False
    """If False, the suspect is a test, whose file is imported too."""

    @property
    def file(self) -> str:
        return self.name if self.is_import else file_of(self.name)

    def involves(self, name: str) -> bool:
        """Whether running this suspect runs the test, or imports the file, of that name."""
        return self.file == name or self.name in (name, function_of(name))


def tests_among(suspects: Sequence[Suspect]) -> list[str]:
    return [suspect.name for suspect in suspects if not suspect.is_import]


class ProbeFiles:
    """The files that pytest has found here. A name from a log becomes a path only through them."""

    def __init__(self, layout: ProbePaths, target: str) -> None:
        self.paths = layout.conftests | layout.files
        self._conftests = list(layout.conftests)
        self._target_file = file_of(target)

    def path(self, name: str) -> Path:
        return Path(os.fsdecode(self.paths[name]))

    def suspects_for(self, files: Sequence[str], tests: Sequence[str]) -> list[Suspect]:
        """List the imports that no test brings about by itself, and then the tests."""
        running = [Suspect(test) for test in tests if file_of(test) in self.paths]
        implied = {self._target_file, *(suspect.file for suspect in running)}
        imports = [file for file in files if file in self.paths and file not in implied]
        # pytest walks all folders, and so loads a conftest.py also if it imports no file beside it.
        loaded = self._conftests_of([*implied, *imports])
        others = [name for name in self._conftests if name not in loaded]
        return [Suspect(name, is_import=True) for name in [*others, *imports]] + running

    def imported(self, suspects: Sequence[Suspect]) -> list[str]:
        """The files of the suspects and of the target, in pytest's order."""
        files = {self._target_file, *(suspect.file for suspect in suspects)}
        return [name for name in self.paths if name in files]

    def without_each(self, suspects: list[Suspect]) -> Iterator[list[Suspect]]:
        """Yield the list without each suspect in turn, but with the imports that it implies."""
        for position, suspect in enumerate(suspects):
            others = suspects[:position] + suspects[position + 1 :]
            files = self._imported_only_for(suspect, others)
            imports = [Suspect(file, is_import=True) for file in files]
            yield imports + others

    def _imported_only_for(self, suspect: Suspect, others: list[Suspect]) -> list[str]:
        """A test's file, or a file's conftest.py files, unless the others load them anyway."""
        imported = self.imported(others)
        if suspect.file in imported:
            return []
        if not suspect.is_import:
            return [suspect.file]
        loaded = {suspect.file, *self._conftests_of(imported)}
        return [name for name in self._conftests_of([suspect.file]) if name not in loaded]

    def _conftests_of(self, files: Sequence[str]) -> list[str]:
        """The conftest.py files that pytest loads for these files."""
        folders: set[Path] = set()
        for file in files:
            folders.update(self.path(file).parents)
        return [name for name in self._conftests if self.path(name).parent in folders]
