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
from ..runs.attempt_logs import python_environment
from ..runs.workspace import CodeState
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
    """What it takes to start pytest here as a logged attempt started it."""

    arguments: tuple[str, ...]
    """The arguments for pytest."""
    folder: Path
    """Where pytest starts."""
    hash_seed: str | None
    """The value of ``PYTHONHASHSEED``, or None if Python drew a random seed."""
    flags: RunFlags


def original_command(attempt: Attempt, checkout: Checkout) -> OriginalCommand:
    """Translate an attempt's command to this checkout. The caller must still vet its arguments."""
    started = attempt.started
    log = attempt.logs[0].path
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
    """The arguments that repeat the run's shuffle. The caller must still vet them.

    `added` are the user's own arguments, which may switch a plugin off.
    """
    added_arguments = split_arguments(added, {"-p"})
    plugins = {argument.value for argument in added_arguments if argument.option == "-p"}
    arguments = []
    for option, (name, module) in _SEEDED_PLUGINS.items():
        if option not in seeds:
            continue
        # pytest would refuse the option of a plugin that is switched off or not installed.
        if f"no:{name}" in plugins or importlib.util.find_spec(module) is None:
            continue
        _check_passable(seeds[option], log)
        arguments.append(f"{option}={seeds[option]}")
    return arguments


def differences(started: Started, here: CodeState) -> list[str]:
    """In words, how this checkout and this Python differ from the run's."""
    found = []
    theirs = started.version_of_code
    ours = here.version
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
    if started.environment and started.environment != python_environment():
        found.append(f"the run was on {started.environment}, and this is {python_environment()}")
    return found


def _check_passable(text: str, log: Path) -> None:
    """Raise an error for a text that the system cannot take as a path or an argument."""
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
    """The first hash seed in the attempt's logs.

    The lead log has one only if the user had set it. The log of a supervised process always has.
    """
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
    """Point a ``--kernels`` run at this machine's suite. The log has the other machine's paths."""
    if len(arguments) < 3:
        return arguments
    option, settings_file, rootdir = arguments[:3]
    match = _BUNDLED_SETTINGS.fullmatch(settings_file)
    if option != "-c" or match is None:
        return arguments
    their_folder = match[1]
    if rootdir != f"--rootdir={their_folder}":
        return arguments
    arguments_for([], kernels=True)  # Called for the error that it raises if torch is missing.
    return _moved(arguments, their_folder, BUNDLED_FOLDER)


def _moved(arguments: Sequence[str], old: str, new: Path) -> list[str]:
    """Move each path in the folder `old` to the folder `new`, be it a word or an option's value."""
    start = re.compile(rf"^(--[\w-]+=)?{re.escape(old)}(?=/|$)")
    return [start.sub(lambda match: f"{match[1] or ''}{new}", word) for word in arguments]
