from pathlib import Path

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.plain import read_plain


def read(text):
    return read_plain(text.encode(), Path("t.json"))


def test_durations_may_have_units():
    assert read('{"a": 60.07, "b": "60s", "c": "1m30s"}') == {"a": 60.07, "b": 60, "c": 90}


@pytest.mark.parametrize("value", ["1", '"1s"'])
def test_an_xdist_group_is_dropped_but_an_at_sign_in_a_parameter_stays(value):
    assert read(f'{{"t.py::a[x@y]@db": {value}}}') == {"t.py::a[x@y]": 1}


@pytest.mark.parametrize(
    "value", ["-1", "NaN", "Infinity", "1.8e9", "null", "true", '"fast"', '"-2s"', "[1]"]
)
def test_a_bad_duration_is_refused_by_the_name_of_its_test(value):
    with pytest.raises(ShardctlError, match=r't\.json: "b" has the duration'):
        read(f'{{"a": 1, "b": {value}}}')


@pytest.mark.parametrize(("text", "cause"), [("3", "not durations"), ('{"": 1}', "empty name")])
def test_another_shape_is_refused(text, cause):
    with pytest.raises(ShardctlError, match=cause):
        read(text)
