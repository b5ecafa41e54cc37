from pathlib import Path

import pytest

from shardctl.durations import jsonio
from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.store_file import parse_durations

PATH = Path("t.json")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b'{\n"a": 1,\n"b', "line 3, column 1: the JSON is cut off"),
        (b'{"a": 1 "b": 2}', "line 1, column 9: invalid JSON"),
        (b'{\n<<<<<<< HEAD\n"a": 1\n=======\n>>>>>>> x\n}', "git conflict\n.*store join"),
        (b'{"\xe9": 1}', "is not JSON text"),
        (b"[" * 70 + b"]" * 70, "nested more than 64"),
        (b"[" * 1_000_000, "nested more than 64"),
    ],
    ids=["empty", "cut off", "syntax", "conflict", "encoding", "deep", "bottomless"],
)
def test_bad_json_is_refused_with_its_place_and_cause(data, cause):
    with pytest.raises(ShardctlError, match=f"t.json: .*{cause}"):
        jsonio.decode(data, PATH)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('"format": "shardctl-durations", "version": 99, "runs": 0', "newer shardctl"),
        ('"format": "shardctl-durations", "version": "1"', "no valid format version"),
        ('"format": "shardctl-durations", "version": 1, "runs": 0', "is damaged"),
        ('"format": "shardctl-plan", "version": 1', "is not a shardctl-durations file"),
    ],
)
def test_a_store_must_be_of_a_known_format_and_version(fields, cause):
    with pytest.raises(ShardctlError, match=cause):
        parse_durations(f"{{{fields}}}".encode(), PATH)
