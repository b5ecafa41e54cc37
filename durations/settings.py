"""The defaults that a project sets: a ``SHARDCTL_*`` variable beats ``[tool.shardctl]``."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import ShardctlError, quote
from .files import exists, read_text

_MOST_KEY_PARTS = 1000


@dataclass(frozen=True)
class Setting:
    value: str | list[str]
    """As it would be typed, to pass the same checks as a flag."""
    origin: str
    """Where it was set, in the words of an error message."""


class Settings:
    """Those of one command. Its own table beats the shared one."""

    def __init__(self, root: Path, command: str) -> None:
        self.path = root / "pyproject.toml"
        table = _read_table(self.path)
        self.tables = {key for key, value in table.items() if isinstance(value, dict)}
        self.shared = {key: value for key, value in table.items() if key not in self.tables}
        self.own: dict[str, Any] = table[command] if command in self.tables else {}

    def find(self, key: str, *, is_path: bool = False, multiple: bool = False) -> Setting | None:
        """The default of the flag ``--key``. A path in the file starts at the file's folder."""
        variable = f"SHARDCTL_{key.upper().replace('-', '_')}"
        if text := os.environ.get(variable):
            return Setting(text.split(os.pathsep) if multiple else text, variable)
        value = self.own.get(key, self.shared.get(key))
        if value is None:
            return None
        words = [str(each) for each in value] if isinstance(value, list) else [str(value)]
        if any("\0" in word for word in words):
            raise ShardctlError(
                f"{self.path}: [tool.shardctl] has a NUL character in {quote(value)}",
                hint="remove it",
            )
        if is_path:
            words = [str(self.path.parent / word) for word in words]
        origin = f"{self.path}: [tool.shardctl] {key}"
        return Setting(words if multiple else ",".join(words), origin)


def bad_setting(setting: Setting, complaint: str) -> ShardctlError:
    return ShardctlError(
        f"{setting.origin}: {complaint[:300]}", hint="correct it, or overrule it with the flag"
    )


def _read_table(path: Path) -> dict[str, Any]:
    text = read_text(path) if exists(path) else ""
    if "shardctl" not in text:
        return {}
    # tomllib needs memory by the square of a dotted key's length.
    if any(line.partition("=")[0].count(".") > _MOST_KEY_PARTS for line in text.split("\n")):
        raise ShardctlError(f"{path}: has a key of over {_MOST_KEY_PARTS} parts", hint="correct it")
    try:
        table = tomllib.loads(text).get("tool", {}).get("shardctl", {})
        return {
            key.replace("_", "-"): (
                {k.replace("_", "-"): v for k, v in value.items()}
                if isinstance(value, dict)
                else value
            )
            for key, value in table.items()
        }
    except (ValueError, RecursionError) as error:
        raise ShardctlError(f"{path}: invalid TOML: {error}", hint="correct it") from error
    except AttributeError as error:
        raise ShardctlError(
            f"{path}: tool.shardctl is not a table", hint="put the settings under [tool.shardctl]"
        ) from error
