"""The defaults that a project sets: a ``SHARDCTL_*`` variable beats ``[tool.shardctl]``."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import ShardctlError, quote
from ..files import exists, read_utf8
from ..project import store_path
from ..store.location import StoreLocation, is_url, parse_location
from ..units import DURATION_HINT, SIZE_HINT, parse_bytes, parse_seconds
from .keys import KEYS_BY_COMMAND

T = TypeVar("T")

_MOST_KEY_PARTS = 1000
"""tomllib needs memory by the square of a dotted key's length."""
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}


@dataclass(frozen=True)
class Setting:
    """One value from a flag, a variable or the project's file."""

    value: str | list[str]
    """The value as it would be typed, so that it passes the same checks as a flag."""
    origin: str
    """Where it was set, in the words of an error message."""


class CommandSettings:
    """The settings of one command. Its own table beats the keys that all commands share."""

    def __init__(
        self,
        root: Path,
        command: str,
        *,
        flags: Mapping[str, str | None] | None = None,
        here: Path = Path(),
    ) -> None:
        """`flags` beat all settings. A path in one, or in a variable, starts at `here`."""
        self._file = root / "pyproject.toml"
        self._flags = flags or {}
        self._here = here
        table = read_table(self._file)
        table.pop("rules", None)  # A list of tables, which `scheduler.rules` reads.
        subtables = {key for key, value in table.items() if isinstance(value, dict)}
        self._shared = {key: value for key, value in table.items() if key not in subtables}
        self._own: dict[str, Any] = table[command] if command in subtables else {}
        self.runner_tables: dict[str, Any] = table["runners"] if "runners" in subtables else {}
        self._check_names(subtables, [*KEYS_BY_COMMAND, "runners"], "table")
        self._check_names(self._own, KEYS_BY_COMMAND[command])
        self._check_names(self._shared, frozenset().union(*KEYS_BY_COMMAND.values()))

    def find(self, key: str, *, is_path: bool = False, multiple: bool = False) -> Setting | None:
        """The default of the flag ``--key``. A path in the file starts at the file's folder."""
        flag = self._flags.get(key)
        if flag is not None:
            return Setting(flag, f"--shardctl-{key}")
        variable = f"SHARDCTL_{key.upper().replace('-', '_')}"
        if text := os.environ.get(variable):
            return Setting(text.split(os.pathsep) if multiple else text, variable)
        value = self._own.get(key, self._shared.get(key))
        if value is None:
            return None
        items = value if isinstance(value, list) else [value]
        words = [str(item) for item in items]
        if any("\0" in word for word in words):
            raise ShardctlError(
                f"{self._file}: [tool.shardctl] has a NUL character in {quote(value)}",
                hint="remove it",
            )
        if is_path:
            words = [word if is_url(word) else str(self._file.parent / word) for word in words]
        origin = f"{self._file}: [tool.shardctl] {key}"
        return Setting(words if multiple else ",".join(words), origin)

    # The methods below are for the plugin and the API. For commands, click converts the settings.

    def text(self, key: str) -> str | None:
        setting = self.find(key)
        return str(setting.value) if setting else None

    def texts(self, key: str) -> list[str]:
        setting = self.find(key, multiple=True)
        return list(setting.value) if setting else []

    def path(self, key: str) -> Path | None:
        setting = self.find(key, is_path=True)
        if setting is None or not setting.value:
            return None
        return self._here / str(setting.value)

    def store(self) -> StoreLocation:
        setting = self.find("store", is_path=True)
        if setting is None or not setting.value:
            return store_path(self._file.parent)
        return parse_location(str(setting.value), self._here)

    def choice(self, key: str, choices: Sequence[T]) -> T | None:
        by_name = {str(choice): choice for choice in choices}
        return self._converted(key, by_name.get, f"is not one of {', '.join(by_name)}")

    def switch(self, key: str) -> bool:
        def convert(text: str) -> bool | None:
            return _SWITCH_WORDS.get(text.strip().lower())

        return bool(self._converted(key, convert, "is neither true nor false"))

    def count(self, key: str) -> int:
        def convert(text: str) -> int | None:
            return int(text) if text.isdecimal() and len(text) < 10 else None

        return self._converted(key, convert, "is no whole number") or 0

    def seconds(self, key: str) -> float | None:
        return self._converted(key, parse_seconds, f"is no duration: {DURATION_HINT}")

    def size(self, key: str) -> int:
        return self._converted(key, parse_bytes, f"is no size: {SIZE_HINT}") or 0

    def _converted(self, key: str, convert: Callable[[str], T | None], complaint: str) -> T | None:
        """The setting's value, or None if it is not set. `convert` gives None for a bad value."""
        setting = self.find(key)
        if setting is None:
            return None
        value = convert(str(setting.value))
        if value is None:
            raise bad_setting(setting, f"{quote(setting.value)} {complaint}")
        return value

    def _check_names(
        self, given: Iterable[str], known: Collection[str], kind: str = "setting"
    ) -> None:
        unknown = set(given).difference(known)
        if not unknown:
            return
        import difflib  # Every command comes here, and only a mistake needs it.

        key = min(unknown)
        hint = "settings are named like the flags, and tables like the commands"
        if close := difflib.get_close_matches(key, list(known), n=1):
            hint = f"did you mean {close[0]}?"
        raise ShardctlError(f"{self._file}: [tool.shardctl] has no {kind} {quote(key)}", hint=hint)


def bad_setting(setting: Setting, complaint: str) -> ShardctlError:
    return ShardctlError(
        f"{setting.origin}: {complaint[:300]}", hint="correct it, or overrule it with the flag"
    )


def read_table(path: Path) -> dict[str, Any]:
    """The ``[tool.shardctl]`` table of a file, with hyphens for the underscores in its keys."""
    data = read_utf8(path) if exists(path) else b""
    if b"shardctl" not in data:
        return {}
    document = parse_toml(data, path)
    tools = document.get("tool", {})
    table = tools.get("shardctl", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise ShardctlError(
            f"{path}: tool.shardctl is not a table", hint="put the settings under [tool.shardctl]"
        )
    settings = _with_hyphens(table)
    for key, value in settings.items():
        if isinstance(value, dict) and key != "runners":  # The user names the runners.
            settings[key] = _with_hyphens(value)
    return settings


def parse_toml(data: bytes, path: Path) -> dict[str, Any]:
    """A TOML document, from its text in UTF-8."""
    _check_key_lengths(data, path)
    try:
        return tomllib.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise ShardctlError(f"{path}: invalid TOML: {error}", hint="correct it") from error


def _check_key_lengths(data: bytes, path: Path) -> None:
    for line in data.split(b"\n"):
        key, _, _ = line.partition(b"=")
        if key.count(b".") > _MOST_KEY_PARTS:
            raise ShardctlError(
                f"{path}: has a key of over {_MOST_KEY_PARTS} parts", hint="correct it"
            )


def _with_hyphens(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in table.items()}
