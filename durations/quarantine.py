"""A list of tests whose failures are reported but do not fail the build."""

from __future__ import annotations

import re
from pathlib import Path

from .errors import ShardctlError
from .files import read_text
from .ids import function_of, name_and_class, scopes_of, without_group

_JSON_OR_XML = re.compile(r'[{<]|\[\s*("|$)')
_COMMENT = re.compile(r"\s#")
_PARAMETERS_END = re.compile(r"\](?=\s+#|$)")


class Quarantine:
    """A file with one entry a line: a test, function, class, file, folder or PyTorch test name."""

    def __init__(self, path: Path) -> None:
        lines = [line.strip() for line in read_text(path).split("\n")]
        lines = [line for line in lines if line and not line.startswith("#")]
        if lines and _JSON_OR_XML.match(lines[0]):
            raise ShardctlError(
                f"{path}: is JSON or XML, not a list of tests", hint="write one test id a line"
            )
        self._entries = set(map(_entry, lines))
        self._names_without_path = {
            name_and_class(entry) for entry in self._entries if "::" not in entry
        }
        self._folders = tuple(f"{entry.rstrip('/')}/" for entry in self._entries)

    def __contains__(self, test: object) -> bool:
        assert isinstance(test, str)
        if not self._entries.isdisjoint([test, *scopes_of(test)]):
            return True
        name, owner = name_and_class(test)
        if not self._names_without_path.isdisjoint([(name, owner), (name, "")]):
            return True
        return test.startswith(self._folders)


def _entry(line: str) -> str:
    """A line without its comment, and with its path as pytest writes it."""
    path, separator, rest = without_group(_without_comment(line)).partition("::")
    return path.replace("\\", "/").removeprefix("./") + separator + rest


def _without_comment(line: str) -> str:
    """Parameters may hold " #" themselves, so a comment begins only after them."""
    function = function_of(line)
    if not _COMMENT.search(function):
        parameters_end = _PARAMETERS_END.search(line, len(function))
        if parameters_end:
            return line[: parameters_end.end()]
    return _COMMENT.split(line, maxsplit=1)[0].rstrip()
