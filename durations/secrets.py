"""Masking credentials. CI hides them in its own log, but not in artifacts or in a commit."""

from __future__ import annotations

import functools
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
"""A ``name=value`` within a longer text, such as a connection string or ``--env=TOKEN=...``."""
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,100})=([^\s&#\\\"']+)")
_SWITCH_VALUES = {"true", "false", "none", "null", MASK}

_SHORTEST_SECRET = 4
"""A shorter value is a flag or a count, and would be found in any text."""
_SHORTEST_DISTINCT = 8
"""A distinct secret is one that is unlikely to stand in a path or a test id by chance."""
_LONGEST_WORD = 12
"""A password such as "postgres" is also a word in paths and test ids, which must stay intact."""
_SHORTEST_TOKEN = 16
"""A URL's user without a password is a name such as "git" if it is shorter, and else a token."""
_SHORTEST_FRAGMENT = 6
"""The fewest characters beside "..." that are taken for a part of a shortened secret."""

_VARIABLES_OF_CHILDREN: set[str] = set()


def note_variables_of_children(variables: Mapping[str, str]) -> None:
    """Have `Secrets.of_process` also search variables that only this run's other processes get."""
    _VARIABLES_OF_CHILDREN.update(f"{name}={value}" for name, value in variables.items())


class Secrets:
    """The values that some variables and command-line arguments mark as secret."""

    def __init__(self, variables: Mapping[str, str], arguments: Sequence[str]) -> None:
        # Whether a word is an option's value depends on the files that exist, so it is not cached.
        option_values: list[str] = []
        for words in (arguments, _shell_words(variables.get("PYTEST_ADDOPTS", ""))):
            option_values += [value for _, value in _secret_options(words)]
        self._values = _find_values(
            tuple(variables.items()), tuple(arguments), tuple(option_values)
        )
        self._distinct = [value for value in self._values if _is_distinct(value)]

    @classmethod
    def of_process(cls, arguments: Sequence[str] = ()) -> Secrets:
        """The secrets that this process has now. A conftest.py may have set further variables."""
        return cls(os.environ, [*sys.argv[1:], *arguments, *_VARIABLES_OF_CHILDREN])

    @property
    def has_distinct(self) -> bool:
        """Whether any secret is distinct enough to be searched for in test ids."""
        return bool(self._distinct)

    def in_text(self, text: str) -> str:
        """Mask every secret in a traceback or in captured output."""
        text = _masked(_without_url_secrets(text), self._values)
        return self._without_fragments(text) if "..." in text else text

    def in_data(self, text: str) -> str:
        """Mask the distinct secrets in text that a program reads back. Common words stay intact."""
        text = _masked(_without_url_secrets(text), self._distinct)
        return self._without_fragments(text) if "..." in text else text

    def are_in_any(self, tests: Iterable[str]) -> bool:
        """Whether any of these test ids holds a distinct secret."""
        if not self._distinct:
            return False
        text = "\n".join(tests)
        return any(value in text for value in self._distinct)

    def in_test_id(self, test: str) -> str:
        """Mask the parameters of an id. The rest comes from the source, and so is no leak."""
        if not any(value in test for value in self._distinct):
            return test
        function = function_of(test)
        return function + _masked(test[len(function) :], self._distinct)

    def in_arguments(self, arguments: Sequence[str]) -> list[str]:
        """Mask a command line: the values of secret options and settings, and distinct secrets."""
        masked = list(arguments)
        for index, value in _secret_options(arguments):
            masked[index] = masked[index].removesuffix(value) + MASK
        for index, argument in enumerate(masked):
            for value in _secrets_in_settings(argument):
                masked[index] = masked[index].replace(f"={value}", f"={MASK}")
        return [self.in_data(argument) for argument in masked]

    def in_selection(self, selection: str) -> str:
        """Mask a selection, and add a mark that keeps apart two that differ only in a secret."""
        words = _shell_words(selection)
        masked = self.in_arguments(words)
        if masked == words:
            return selection
        # The mark is so slow to compute, and so short, that it is no help in guessing the secret.
        mark = hashlib.pbkdf2_hmac("sha256", selection.encode(), b"shardctl", 50_000, dklen=2)
        return shlex.join([*masked, f"masked={mark.hex()}"])

    def _without_fragments(self, text: str) -> str:
        """Mask the start and the end of a secret that pytest has shortened to "start...end"."""
        parts = text.split("...")
        for index in range(len(parts) - 1):
            for value in self._distinct:
                parts[index] = _without_start_of(value, parts[index])
                parts[index + 1] = _without_end_of(value, parts[index + 1])
        return "...".join(parts)


@functools.lru_cache(maxsize=8)
def _find_values(
    variables: tuple[tuple[str, str], ...],
    arguments: tuple[str, ...],
    option_values: tuple[str, ...],
) -> tuple[str, ...]:
    """Every spelling of every secret, the longest first, so that none is masked only in part.

    A run asks for each of its events. The cache is keyed by all names and values, so a variable
    that has changed since the last event is never missed.
    """
    found = list(option_values)
    texts = list(arguments)
    for name, value in variables:
        texts.append(value)
        if is_secret_name(name):
            found.append(value)
    for text in texts:
        found += _secrets_in_urls(text)
        found += _secrets_in_settings(text)
    spellings: set[str] = set()
    for value in found:
        spellings |= _spellings(value)
    return tuple(sorted(spellings, key=lambda value: (-len(value), value)))


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name.lstrip("-").replace("-", "_")) is not None


def _secret_options(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The index and value of each ``--token=VALUE``, ``token=VALUE`` and ``--token VALUE``."""
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        if not re.fullmatch(r"[\w-]+", name) or not is_secret_name(name):
            continue
        if not equals and name.startswith("--") and not name.startswith("--no-"):
            index += 1
            value = "".join(words[index : index + 1])
            if value.startswith("-") or os.path.exists(value.partition("::")[0]):
                continue  # The option is a switch, and another option or a test's path follows.
        if value and value.lower() not in _SWITCH_VALUES:
            yield index, value


def _secrets_in_settings(text: str) -> list[str]:
    if "=" not in text:
        return []
    values = [value for name, value in _SETTING.findall(text) if is_secret_name(name)]
    return [value for value in values if value.lower() not in _SWITCH_VALUES]


def _secrets_in_urls(text: str) -> Iterator[str]:
    if "://" not in text:
        return
    for user in _URL_USER.findall(text):
        secret = _secret_of_user(user)
        if secret:
            yield secret
            yield unquote(secret)
    for name, value in _URL_PARAMETER.findall(text):
        if is_secret_name(name):
            yield value


def _without_url_secrets(text: str) -> str:
    def mask_user(match: re.Match[str]) -> str:
        secret = _secret_of_user(match[1])
        return f"{match[1].removesuffix(secret)}{MASK}@" if secret else match[0]

    def mask_parameter(match: re.Match[str]) -> str:
        return f"{match[1]}={MASK}" if is_secret_name(match[1]) else match[0]

    if "://" not in text:
        return text
    return _URL_PARAMETER.sub(mask_parameter, _URL_USER.sub(mask_user, text))


def _secret_of_user(user: str) -> str:
    """The password in a URL's ``user:password``, or the token that stands for both; else ""."""
    name, colon, password = user.partition(":")
    if colon:
        return password
    return name if len(name) >= _SHORTEST_TOKEN else ""


def _spellings(value: str) -> set[str]:
    """The forms that a value takes in output, a repr, JSON and a URL, and each line of a key."""
    value = value.strip()
    if len(value) < _SHORTEST_SECRET or value.lower() in _SWITCH_VALUES:
        return set()
    lines = [line for line in value.splitlines() if len(line) >= _SHORTEST_TOKEN]
    in_url = quote(os.fsencode(value), safe="")
    return {value, repr(value)[1:-1], ascii(value)[1:-1], json.dumps(value)[1:-1], in_url, *lines}


def _is_distinct(value: str) -> bool:
    is_word = value.isalpha() and value.islower() and len(value) <= _LONGEST_WORD
    return len(value) >= _SHORTEST_DISTINCT and not is_word


def _masked(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = text.replace(value, MASK)
    return text


def _without_start_of(value: str, text: str) -> str:
    """Mask the end of a text if `value` begins with it."""
    earliest = max(len(text) - len(value), 0)
    start = text.find(value[:_SHORTEST_FRAGMENT], earliest)
    if start >= 0 and value.startswith(text[start:]):
        return text[:start] + MASK
    return text


def _without_end_of(value: str, text: str) -> str:
    """Mask the start of a text if `value` ends with it."""
    return _without_start_of(value[::-1], text[::-1])[::-1]


def _shell_words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
