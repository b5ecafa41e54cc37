"""The project's operator names: which were renamed, and which are another's gradient."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Final

import msgspec

from ..files import exists, read_utf8
from ..jsonio import decode_versioned
from ..project import FOLDER, make_folder
from ..writing import write_atomic

FORMAT: Final = "shardctl-operator-names"
FILE_NAME: Final = "operator-names.json"

_GRADIENT = re.compile(r"(.+?)(?:_double|_triple|_grad)?_grad")


class OperatorNames(msgspec.Struct):
    """What the imported name maps say, as it is saved in the project."""

    format: str = FORMAT
    version: int = 1
    current: set[str] = set()
    renames: dict[str, str] = {}
    """From old name to current name. No old name is in `current`."""
    gradients: dict[str, str] = {}
    """From a gradient's current name to its operator's."""

    def knows(self, name: str) -> bool:
        return (
            self._without_gradient_suffix(name) in self.current
            or name in self.current
            or name in self.renames
        )

    def renamed(self, name: str) -> str:
        """The current name of an operator or a gradient."""
        if name in self.renames or name in self.current:
            return self.renames.get(name, name)
        # A plain map names the operators, and their gradients follow.
        match = _GRADIENT.fullmatch(name)
        if match is None:
            return name
        suffix = name[match.end(1) :]
        return self._without_gradient_suffix(name) + suffix

    def forward_of(self, name: str) -> str | None:
        """The operator whose gradient this is, if it is one."""
        name = self.renamed(name)
        if forward := self.gradients.get(name):
            return forward
        base = self._without_gradient_suffix(name)
        if base != name and base in self.current:
            return base
        return None

    def updated(self, newer: OperatorNames) -> OperatorNames:
        """These names joined with newer ones. Where the two disagree, the newer count."""

        def followed(names: dict[str, str]) -> dict[str, str]:
            return {key: newer.renames.get(name, name) for key, name in names.items()}

        earlier = {old: new for old, new in self.renames.items() if old not in newer.current}
        return OperatorNames(
            current=(self.current - newer.renames.keys()) | newer.current,
            renames=followed(earlier) | newer.renames,
            gradients=followed(self.gradients) | newer.gradients,
        )

    def _without_gradient_suffix(self, name: str) -> str:
        """For ``x_grad``, the current name of ``x``. Any other name stays as it is."""
        match = _GRADIENT.fullmatch(name)
        return self.renames.get(match[1], match[1]) if match else name


def names_path(root: Path) -> Path:
    return root / FOLDER / FILE_NAME


def load_names(root: Path) -> OperatorNames:
    path = names_path(root)
    if not exists(path):
        return OperatorNames()
    remedy = "delete it, and import the name map again"
    data = read_utf8(path)
    return decode_versioned(data, path, OperatorNames, name=FORMAT, version=1, remedy=remedy)


def save_names(root: Path, names: OperatorNames) -> None:
    """Save the names, and let git see them: they belong with the commit that renames the tests."""
    path = names_path(root)
    gitignore = path.with_name(".gitignore")
    exception = f"!{FILE_NAME}".encode()
    make_folder(path.parent)
    lines = read_utf8(gitignore).splitlines()
    if exception not in lines:
        write_atomic(gitignore, b"\n".join([*lines, exception, b""]))
    data = msgspec.json.encode(names, order="deterministic")
    write_atomic(path, msgspec.json.format(data, indent=1) + b"\n")
