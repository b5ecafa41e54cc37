"""Taking secrets out of a store, whichever release has written them into it."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from ..secrets import Secrets
from .contents import FileSelection, Selection, StoreContents

T = TypeVar("T")


def mask_secrets(store: StoreContents, secrets: Secrets) -> None:
    store.unserved = {secrets.in_selection(key): each for key, each in store.unserved.items()}
    for record in (record for each in store.unserved.values() for record in each.values()):
        record.lacks = list(map(secrets.in_test_id, record.lacks))
        record.skips = list(map(secrets.in_test_id, record.skips))
    for profile in store.profiles.values():
        oldest_first = sorted(profile.selections.items(), key=lambda pair: pair[1].run)
        profile.selections = {secrets.in_selection(key): chosen for key, chosen in oldest_first}
        for chosen in profile.selections.values():
            chosen.arguments = secrets.in_arguments(chosen.arguments)
        if secrets.are_in_any(profile.tests):
            profile.tests = {secrets.in_test_id(test): each for test, each in profile.tests.items()}
            for chosen in profile.selections.values():
                _mask_names(chosen, secrets)


def masked_copy(content: T, secrets: Secrets) -> T:
    """Any record, with the secrets in its test ids masked. Without any, it is not copied."""
    if not secrets.has_distinct or not secrets.are_in_any([msgspec.json.encode(content).decode()]):
        return content
    return msgspec.convert(_masked(msgspec.to_builtins(content), secrets), type(content))


def _masked(value: object, secrets: Secrets) -> object:
    if isinstance(value, str):
        return secrets.in_test_id(value)
    if isinstance(value, list | tuple):
        return [_masked(each, secrets) for each in value]
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(each, secrets) for key, each in value.items()}
    return value


def _mask_names(selection: Selection, secrets: Secrets) -> None:
    def masked(names: frozenset[str]) -> frozenset[str]:
        return frozenset(secrets.in_test_id(f"::{name}").removeprefix("::") for name in names)

    for file, entry in selection.files.items():
        only = None if entry.only is None else masked(entry.only)
        selection.files[file] = FileSelection(only, masked(entry.without), masked(entry.skipped))
