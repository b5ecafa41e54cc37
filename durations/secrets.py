"""Masking credentials. CI hides them in its own log, but not in artifacts or in a commit."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

from .ids import function_of

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:token|secrets?|password|passwd|passphrase|credentials?|(?:api|access|secret)key)$"
    r"|(?:^|_)(?:key|pat|auth|cookie|sig|signature)$|_pwd$|(?<!by)(?<!com)pass$"
    r"|(?:^|_)(?:secret|password|token)_(?!.*(?:file|path|dir|name|url|id|type)$)",
    re.IGNORECASE,
)
# A password may hold a slash, but a port and a path are no password.
_URL_USER = re.compile(
    r"(?<=://)([^\s/\\\"'?#]{1,2000}|[\w.+-]{0,200}:(?!\d+/)[^\s\\\"'@]{1,500})@"
)
_SETTING = re.compile(r"(?<![\w.-])([\w.-]{1,100})=(?=([^\s;&,\"']+))")
"""One within a longer text, as in a connection string or in ``--env=API_TOKEN=...``."""
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,100})=([^\s&#\\\"']+)")
_SWITCH_VALUES = {"true", "false", "none", "null", MASK}

_SHORTEST_SECRET = 4
"""A shorter value is a flag or a count, and would be found in any text."""
_SHORTEST_DISTINCT = 8
_LONGEST_WORD = 12
"""A password such as "postgres" is also a word in paths and test ids, which must stay intact."""
_SHORTEST_TOKEN = 16
"""A URL's user without a password is a name such as "git" if it is shorter, and else a token."""
_SHORTEST_FRAGMENT = 6

_OF_CHILDREN: set[str] = set()


def note_variables_of_children(variables: Mapping[str, str]) -> None:
    """Those that this process lacks, and that other processes of its run are given."""
    _OF_CHILDREN.update(f"{name}={value}" for name, value in variables.items())


class Secrets:
    """The values that some variables and command-line arguments mark as secret."""

    def __init__(self, variables: Mapping[str, str], arguments: Sequence[str]) -> None:
        found = [value for name, value in variables.items() if is_secret_name(name)]
        for words in (arguments, _split(variables.get("PYTEST_ADDOPTS", ""))):
            found += [value for _, value in _secret_options(words)]
        for text in (*variables.values(), *arguments):
            found += _in_urls(text)
            found += _in_settings(text)
        values = {spelling for value in found for spelling in _spellings(value)}
        self._values = sorted(values, key=lambda value: (-len(value), value))
        self._distinct = [value for value in self._values if _is_distinct(value)]

    @classmethod
    def of_process(cls, arguments: Sequence[str] = ()) -> Secrets:
        """As they are now: a conftest.py may have set further variables."""
        return cls(os.environ, [*sys.argv[1:], *arguments, *_OF_CHILDREN])

    @property
    def has_distinct(self) -> bool:
        """Whether any is searched for in test ids."""
        return bool(self._distinct)

    def in_text(self, text: str) -> str:
        """For a traceback or captured output."""
        text = _replace(_without_url_secrets(text), self._values)
        return self._without_fragments(text) if "..." in text else text

    def in_data(self, text: str) -> str:
        """For text that a program reads back, in which a common word must not be touched."""
        text = _replace(_without_url_secrets(text), self._distinct)
        return self._without_fragments(text) if "..." in text else text

    def are_in_any(self, tests: Iterable[str]) -> bool:
        text = "\n".join(tests) if self._distinct else ""
        return any(value in text for value in self._distinct)

    def in_test_id(self, test: str) -> str:
        """Only parameters can come from the environment. A URL in the test's source is no leak."""
        if not any(value in test for value in self._distinct):
            return test
        function = function_of(test)
        return function + _replace(test[len(function) :], self._distinct)

    def in_arguments(self, arguments: Sequence[str]) -> list[str]:
        masked = list(arguments)
        for at, value in _secret_options(arguments):
            masked[at] = masked[at].removesuffix(value) + MASK
        for at, argument in enumerate(masked):
            for value in _in_settings(argument):
                masked[at] = masked[at].replace(f"={value}", f"={MASK}")
        return [self.in_data(argument) for argument in masked]

    def in_selection(self, selection: str) -> str:
        """Selections that differ only in a secret still differ afterwards, by a mark at the end."""
        words = _split(selection)
        masked = self.in_arguments(words)
        if masked == words:
            return selection
        # So slow to compute, and so short, that it is of no use for guessing the secret.
        mark = hashlib.pbkdf2_hmac("sha256", selection.encode(), b"shardctl", 50_000, dklen=2)
        return shlex.join([*masked, f"masked={mark.hex()}"])

    def _without_fragments(self, text: str) -> str:
        """pytest shortens a long value to its start and its end, with three dots between them."""
        parts = text.split("...")
        for at in range(len(parts) - 1):
            for value in self._distinct:
                parts[at] = _without_start_of(value, parts[at])
                parts[at + 1] = _without_start_of(value[::-1], parts[at + 1][::-1])[::-1]
        return "...".join(parts)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name.lstrip("-").replace("-", "_")) is not None


def _secret_options(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The place and the value of each ``--token=VALUE``, ``token=VALUE`` and ``--token VALUE``."""
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        if not re.fullmatch(r"[\w-]+", name) or not is_secret_name(name):
            continue
        if not equals and name.startswith("--") and not name.startswith("--no-"):
            at += 1
            value = "".join(words[at : at + 1])
            if value.startswith("-") or os.path.exists(value.partition("::")[0]):
                continue  # The option is a switch, and another option or a test's path follows.
        if value and value.lower() not in _SWITCH_VALUES:
            yield at, value


def _in_settings(text: str) -> list[str]:
    pairs = _SETTING.findall(text) if "=" in text else []
    secret = [value for name, value in pairs if is_secret_name(name)]
    return [value for value in secret if value.lower() not in _SWITCH_VALUES]


def _in_urls(text: str) -> Iterator[str]:
    if "://" in text:
        for user in _URL_USER.findall(text):
            if secret := _secret_of_user(user):
                yield from (secret, unquote(secret))
        yield from (value for name, value in _URL_PARAMETER.findall(text) if is_secret_name(name))


def _without_url_secrets(text: str) -> str:
    def user(match: re.Match[str]) -> str:
        secret = _secret_of_user(match[1])
        return f"{match[1].removesuffix(secret)}{MASK}@" if secret else match[0]

    def parameter(match: re.Match[str]) -> str:
        return f"{match[1]}={MASK}" if is_secret_name(match[1]) else match[0]

    if "://" not in text:
        return text
    return _URL_PARAMETER.sub(parameter, _URL_USER.sub(user, text))


def _secret_of_user(user: str) -> str:
    name, colon, password = user.partition(":")
    if colon:
        return password
    return name if len(name) >= _SHORTEST_TOKEN else ""


def _spellings(value: str) -> set[str]:
    """As the value shows in output, in a repr, in JSON and in a URL; and each line of a key."""
    value = value.strip()
    if len(value) < _SHORTEST_SECRET or value.lower() in _SWITCH_VALUES:
        return set()
    lines = [line for line in value.splitlines() if len(line) >= _SHORTEST_TOKEN]
    in_url = quote(os.fsencode(value), safe="")
    return {value, repr(value)[1:-1], ascii(value)[1:-1], json.dumps(value)[1:-1], in_url, *lines}


def _is_distinct(value: str) -> bool:
    is_word = value.isalpha() and value.islower() and len(value) <= _LONGEST_WORD
    return len(value) >= _SHORTEST_DISTINCT and not is_word


def _replace(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = text.replace(value, MASK)
    return text


def _without_start_of(value: str, text: str) -> str:
    """Mask the end of a text if a value begins with it."""
    at = text.find(value[:_SHORTEST_FRAGMENT], max(len(text) - len(value), 0))
    return text[:at] + MASK if at >= 0 and value.startswith(text[at:]) else text


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
