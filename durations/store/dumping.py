"""Writing a store as sorted JSON with one test, file, fixture or run a line, which diffs well."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from .contents import Profile, StoreContents

_encode = msgspec.json.Encoder(order="deterministic").encode


def dump_store(store: StoreContents) -> bytes:
    """The content of the store's file. Fields that most stores leave empty are left out then."""
    fields = _encoded_fields(store)
    fields["runs"] = b"[%s\n ]" % b",".join(b"\n  " + _encode(run) for run in store.runs)
    if not store.entangled:
        del fields["entangled"]
    fields["whole"] = _sorted_lines(store.whole, depth=1)
    if store.suites:
        fields["suites"] = _sorted_lines(store.suites, depth=1)
    if store.unserved:
        unserved = {
            key: _sorted_lines(store.unserved[key], depth=2) for key in sorted(store.unserved)
        }
        fields["unserved"] = _json_object(unserved, depth=1)
    profiles = {name: _dump_profile(store.profiles[name]) for name in sorted(store.profiles)}
    fields["profiles"] = _json_object(profiles, depth=1)
    return _json_object(fields, depth=0) + b"\n"


def _dump_profile(profile: Profile) -> bytes:
    selections = {}
    for key, selection in sorted(profile.selections.items()):
        selection_fields = _encoded_fields(selection)
        selection_fields["files"] = _sorted_lines(selection.files, depth=5)
        selections[key] = _json_object(selection_fields, depth=4)
    fields = {
        "startup": _encode(profile.startup),
        "files": _sorted_lines(profile.files, depth=3),
        "shared": _sorted_lines(profile.shared, depth=3),
        "selections": _json_object(selections, depth=3),
        "tests": _sorted_lines(profile.tests, depth=3),
    }
    return _json_object(fields, depth=2)


def _encoded_fields(struct: msgspec.Struct) -> dict[str, bytes]:
    """The fields of a struct as JSON, except for its dicts, which take a line for each entry."""
    values = msgspec.structs.asdict(struct)
    return {name: _encode(value) for name, value in values.items() if not isinstance(value, dict)}


def _sorted_lines(entries: Mapping[str, object], *, depth: int) -> bytes:
    return _json_object({key: _encode(entries[key]) for key in sorted(entries)}, depth=depth)


def _json_object(entries: Mapping[str, bytes], *, depth: int) -> bytes:
    """An object of values that are JSON already, with each key on a line of its own."""
    if not entries:
        return b"{}"
    indent = b"\n" + b" " * depth
    lines = (b"%s %s: %s" % (indent, _encode(key), value) for key, value in entries.items())
    return b"{%s%s}" % (b",".join(lines), indent)
