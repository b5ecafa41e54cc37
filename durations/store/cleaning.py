"""Taking secrets out of a store, whichever release has written them into it."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from ..secrets import Secrets
from .contents import FileSelection, Profile, Selection, StoreContents

T = TypeVar("T")


def mask_secrets(store: StoreContents, secrets: Secrets) -> None:
    """Mask the secrets in the store's test ids, selections and arguments, in place."""
    store.unserved = {secrets.in_selection(key): value for key, value in store.unserved.items()}
    for by_runner in store.unserved.values():
        for unserved in by_runner.values():
            unserved.lacks = [secrets.in_test_id(test) for test in unserved.lacks]
            unserved.skips = [secrets.in_test_id(test) for test in unserved.skips]
    for profile in store.profiles.values():
        _mask_profile(profile, secrets)


def _mask_profile(profile: Profile, secrets: Secrets) -> None:
    # Where two keys become the same, the newer selection stays.
    oldest_first = sorted(profile.selections.items(), key=lambda pair: pair[1].run)
    profile.selections = {secrets.in_selection(key): selection for key, selection in oldest_first}
    for selection in profile.selections.values():
        selection.arguments = secrets.in_arguments(selection.arguments)
    if secrets.are_in_any(profile.tests):
        profile.tests = {secrets.in_test_id(test): timing for test, timing in profile.tests.items()}
        for selection in profile.selections.values():
            _mask_names(selection, secrets)


def masked_copy(content: T, secrets: Secrets) -> T:
    """A copy of any record with the secrets in its test ids masked, or itself if it has none."""
    if not secrets.has_distinct:
        return content
    as_json = msgspec.json.encode(content).decode()
    if not secrets.are_in_any([as_json]):
        return content
    masked = _masked(msgspec.to_builtins(content), secrets)
    return msgspec.convert(masked, type(content))


def _masked(value: object, secrets: Secrets) -> object:
    if isinstance(value, str):
        return secrets.in_test_id(value)
    if isinstance(value, list | tuple):
        return [_masked(item, secrets) for item in value]
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(item, secrets) for key, item in value.items()}
    return value


def _mask_names(selection: Selection, secrets: Secrets) -> None:
    def masked(names: frozenset[str]) -> frozenset[str]:
        # These names have no file, and only an id with "::" has parameters.
        return frozenset(secrets.in_test_id(f"::{name}").removeprefix("::") for name in names)

    for file, entry in selection.files.items():
        only = None if entry.only is None else masked(entry.only)
        selection.files[file] = FileSelection(only, masked(entry.without), masked(entry.skipped))
