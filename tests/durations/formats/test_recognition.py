import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardctl.durations.errors import ShardctlError
from shardctl.durations.formats import InputFile, read_durations, read_timings
from shardctl.durations.store.dumping import dump_store
from shardctl.durations.store.store_file import as_store
from shardctl.durations.units import MAX_SECONDS

SEEDS = [
    b'{"t.py::a": 1.5, "b (m.C)": "1m30s"}',
    b'[["t.py::a", 1.5], ["t.py::b", 2]]',
    b'{"j": {"c": {"f": {"C": 1}, "g": {"D": 2}}}}',
    b'{"j": {"test_a (m.C)": 61}}',
    b'| {"test_a": 61} |',
    b'<?xml version="1.0" encoding="utf-8"?><testsuite name="pytest"><testcase classname="a.b.C" '
    b'file="a/b.py" name="t" time="1,234.5"><skipped/></testcase></testsuite>',
    b'{"$report_type": "TestReport", "nodeid": "a", "when": "call", "duration": 1.5}\n' * 2,
    b"1.50s call     t.py::a\n0.20s setup    t.py::a\nFAILED t.py::a - no",
    b'Title\nclass;name;Time (ms);status\nA;"t";1.234,5;failed\nB;u;2;passed\n',
    b"a,1\nb,2.5\n",
    b"test_a: 60s\nt.py::b: 0:01:30\n",
]
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\n\t\"',;:.-<>{}[]|/ "),
    *(b"\\ud800", b"1e999", b"NaN", b"null", b"9" * 400, b"\xd9\xa3", b"&#0;", b"{}", b"::"),
]


@st.composite
def damaged_files(draw):
    data = bytearray(draw(st.sampled_from(SEEDS)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(data) + 1)))
        length = draw(st.sampled_from([0, 0, 1, 3, 20]))
        data[start : start + length] = draw(st.sampled_from([b"", *SPLINTERS]))
    return bytes(data)


def test_damaged_files_give_sound_timings_or_a_clear_error(tmp_path):
    readings = []

    @settings(
        max_examples=6000, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(damaged_files(), st.sampled_from(["j", None]))
    def read(data, select):
        try:
            seconds = read_timings(InputFile(tmp_path / "x", data, str, select, tmp_path)).seconds
        except ShardctlError:
            return
        readings.append(seconds)
        assert all(0 <= time <= MAX_SECONDS for time in seconds.values())
        assert all(name.encode() for name in seconds)

    read()
    assert 1000 < len(readings) < 5000


def test_a_store_comes_back_as_a_store(tmp_path):
    store = as_store({"t.py::a": 1.0}, tmp_path / "x")
    (tmp_path / "store").write_bytes(dump_store(store))
    assert read_durations(tmp_path / "store", warn=pytest.fail) == store


def test_plain_numbers_import_no_other_reader_and_no_decoder(tmp_path):
    (tmp_path / "plain").write_text('{"a": 1}')
    script = (
        "import pathlib, sys; from shardctl.durations.formats import read_durations\n"
        "print(read_durations(pathlib.Path('plain'), warn=print))\n"
        "print([name.rpartition('.')[2] for name in sys.modules if '.formats.' in name])\n"
        "print('bs4' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines() == ["{'a': 1.0}", "['reading']", "False"]
