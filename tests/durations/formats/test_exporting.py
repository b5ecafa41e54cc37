import csv
import io
import json

import pytest

from shardctl.durations.formats import read_durations
from shardctl.durations.formats.exporting import FORMATS, export

AWKWARD = ["=1+1", "+a", "-b", "@c", "'=d", 't.py::e[é,"x";=2\t|]', "t.py::f[1\n2]"]


@pytest.mark.parametrize("output", [name for name in FORMATS if name != "pytorch-slow"])
def test_an_export_reads_back_as_it_was(tmp_path, output):
    seconds = {name: 1.234 + index for index, name in enumerate(AWKWARD)} | {"tiny": 1e-06}
    (tmp_path / "out").write_text(export(seconds, output, warn=str), encoding="utf-8")
    assert read_durations(tmp_path / "out", warn=pytest.fail) == seconds


def test_no_csv_cell_is_a_formula():
    text = export(dict.fromkeys([*AWKWARD, "\t=x", " =y"], 1.0), "csv", warn=pytest.fail)
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert len(cells) == 20
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_the_slow_list_names_methods_over_the_threshold_as_pytorch_does():
    seconds = {
        "a.py::TestA::test_x": 70,
        "b.py::TestA::test_x": 61,
        "a.py::TestA::test_edge": 60,
        "test_y (__main__.TestB)": 80,
        "a.py::test_function": 90,
        "a.py::TestTotal": 900,
        "b.py": 900,
    }
    warned = []
    assert json.loads(export(seconds, "pytorch-slow", warn=warned.append)) == {
        "test_x (__main__.TestA)": 70,
        "test_y (__main__.TestB)": 80,
    }
    assert "left out 3 names" in warned[0]
