"""How a logged run was started, put in terms of this machine."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...scheduler.results.events import UNKNOWN_VERSION, RunFlags, Started
from ...scheduler.results.runs import Attempt
from ..arguments import split_arguments
from ..bundled import FOLDER as BUNDLED_FOLDER
from ..bundled import arguments_for
from ..runs.journal import environment
from ..runs.workspace import Code
from .vetting import Checkout

_BUNDLED_SETTINGS = re.compile(r"(/.*/workers/kernels)/pytest\.ini", re.DOTALL)
_LARGEST_SEED = 2**32 - 1
_SEEDED_PLUGINS = {
    "--randomly-seed": ("randomly", "pytest_randomly"),
    "--random-order-seed": ("random_order", "random_order"),
}
"""For each option of `known_plugins.seeds_of`, its plugin's name and module."""


@dataclass(frozen=True)
class OriginalCommand:
    arguments: tuple[str, ...]
    """For pytest."""
    folder: Path
    """Where pytest starts."""
    hash_seed: str | None
    """None if Python drew one."""
    flags: RunFlags


def origin_of(attempt: Attempt, checkout: Checkout) -> OriginalCommand:
    """Its arguments are not vetted yet."""
    started, log = attempt.started, attempt.logs[0].path
    for text in (started.folder, *started.arguments):
        _check_passable(text, log)
    folder = checkout.root / started.folder
    if not (checkout.owns(folder) and os.path.isdir(folder)):
        raise ShardctlError(
            f"{log}: the run started in {quote(started.folder)}, which this project does not have",
            hint="run the command in a checkout of the run's commit",
        )
    arguments = _with_own_bundled_suite(started.arguments)
    if started.root.strip("/"):
        arguments = _moved(arguments, started.root, checkout.root)
    return OriginalCommand(tuple(arguments), folder, _hash_seed(attempt), started.flags)


def seed_arguments(seeds: Mapping[str, str], added: Sequence[str], log: Path) -> list[str]:
    """They are not vetted yet. pytest would refuse the seed of a plugin that it lacks.

    `added` are the user's own arguments, which may switch a plugin off.
    """
    plugins = {each.value for each in split_arguments(added, {"-p"}) if each.option == "-p"}
    arguments = []
    for option, (name, module) in _SEEDED_PLUGINS.items():
        if option in seeds and f"no:{name}" not in plugins and importlib.util.find_spec(module):
            _check_passable(seeds[option], log)
            arguments.append(f"{option}={seeds[option]}")
    return arguments


def differences(started: Started, here: Code) -> list[str]:
    """In words, how this checkout and this Python differ from the run's."""
    found = []
    theirs, ours = started.version_of_code, here.version
    if started.commit and here.commit and started.commit != here.commit:
        found.append(
            f"this checkout is at commit {here.commit[:12]}, and the run at {started.commit[:12]}"
        )
    elif theirs and ours and UNKNOWN_VERSION in (theirs.digest, ours.digest):
        found.append("this checkout cannot be compared with the run's")
    elif theirs and ours:
        is_edited = theirs.workspace == ours.workspace and theirs.local_edits != ours.local_edits
        if is_edited or theirs.digest != ours.digest:
            found.append("the files of this checkout differ from the run's")
    if started.environment and started.environment != environment():
        found.append(f"the run was on {started.environment}, and this is {environment()}")
    return found


def _check_passable(text: str, log: Path) -> None:
    """Whether the system can take a text for a path or an argument."""
    if "\0" in text:
        raise ShardctlError(
            f"{log}: has a NUL character in {quote(text)}", hint="restore a good copy of the log"
        )
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ShardctlError(
            f"{log}: has {quote(text)}, which this locale cannot hold",
            hint="use a UTF-8 locale, or set PYTHONUTF8=1",
        ) from None


def _hash_seed(attempt: Attempt) -> str | None:
    """The lead log has one only if the user had set it. A supervised process always has."""
    for log in attempt.logs:
        seed = log.started.hash_seed
        if not seed or seed == "random":
            continue
        if not re.fullmatch(r"[0-9]{1,10}", seed) or int(seed) > _LARGEST_SEED:
            raise ShardctlError(
                f"{log.path}: has the hash seed {quote(seed)}, which Python does not take",
                hint="restore a good copy of the log",
            )
        return seed
    return None


def _with_own_bundled_suite(arguments: list[str]) -> list[str]:
    """``--kernels`` is logged as the paths of the other machine's shardctl."""
    settings = _BUNDLED_SETTINGS.fullmatch("".join(arguments[1:2]))
    if settings is None or arguments[:3] != ["-c", settings[0], f"--rootdir={settings[1]}"]:
        return arguments
    arguments_for([], kernels=True)  # It says so if torch is missing.
    return _moved(arguments, settings[1], BUNDLED_FOLDER)


def _moved(arguments: Sequence[str], old: str, new: Path) -> list[str]:
    """With each path in the folder `old`, alone or as an option's value, in the folder `new`."""
    start = re.compile(rf"^(--[\w-]+=)?{re.escape(old)}(?=/|$)")
    return [start.sub(lambda match: f"{match[1] or ''}{new}", word) for word in arguments]
