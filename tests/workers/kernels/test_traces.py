import csv
import gzip
import io
import json
import subprocess
import sys

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.workers.kernels.traces import read_traces, used_by

RELU = "((T([2, 3], f16),), {})"
GELU = "((T([4], f32),), {'approximate': 'tanh'})"
HEADER = ("operator name", "used in model", "args")
ROWS = [
    ("aten.relu.default", "Zoo/ant", RELU),
    ("aten.gelu.default", "Zoo/ant", GELU),
    ("aten.relu.default", "Zoo/bee", RELU),
]


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
PASTED = "operator name\n|\n|---|---|---|\n" + "".join(f"{c}\n|\n" for row in ROWS for c in row)
TABLES = {
    "pasted": PASTED + "Next page\nAbout this table",
    "markdown": "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * 3, *ROWS]),
    "csv": delimited([HEADER, *ROWS]),
    "fenced": f"```csv\n{delimited([HEADER, *ROWS])}```\n",
    "no header": delimited(ROWS),
    "reordered": delimited([(str(i), *row[::-1]) for i, row in enumerate([HEADER, *ROWS])]),
    "spreadsheet": "\ufeff" + delimited([("Calls", "", ""), HEADER, *ROWS, ("", "", "")], ";"),
    "tsv": delimited([HEADER, *ROWS], "\t"),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json": json.dumps(RECORDS, indent=1),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "trace.txt").write_bytes(text.encode())
        return read_traces([tmp_path / "trace.txt"])

    return read


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_the_same_in_every_form(read, form):
    assert [(call.operator, call.inputs, call.counts) for call in read(TABLES[form])] == [
        ("aten.gelu.default", GELU, {"Zoo/ant": 1}),
        ("aten.relu.default", RELU, {"Zoo/ant": 1, "Zoo/bee": 1}),
    ]


def test_logs_are_named_by_file_and_a_file_given_twice_counts_once(tmp_path):
    log = f"Operator: aten.relu.default\r\ncnt: 3, {RELU}\r\ncnt: 4, {RELU}\r\n"
    (tmp_path / "ant_training.txt").write_text(log, encoding="utf-16")
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "bee.txt.gz").write_bytes(gzip.compress(log.encode()))
    (tmp_path / "README.md").write_text("Not a trace")
    [call] = read_traces([tmp_path, tmp_path / "ant_training.txt"])
    assert call.counts == {"ant": 7, "bee": 7}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Operator: aten.relu.default\ncnt: 1, {RELU}\n\ncnt: 1, ((T([2", ":4: the arguments"),
        (f"Operator: aten.relu.default\ncnt: many, {RELU}", ":2: .* is neither"),
        (f"cnt: 1, {RELU}", ":1: a call stands before"),
        (f"Operator: rm -r\ncnt: 1, {RELU}", ":1: .* not an operator name"),
        (TABLES["csv"] + "aten.relu.default,ant", ":5: the row lacks"),
        (TABLES["json lines"] + '\n{"args": ', ":4: is not valid JSON"),
        (TABLES["json lines"] + '\n{"args": "()"}', ":4: is not an object"),
        (TABLES["json"].replace("f32", "f31"), ':7: "f31"'),
        (PASTED + "aten.relu.default\n|\nZoo/ant", ":22: the row lacks"),
        (PASTED.replace("aten.gelu.default\n|\n", ""), ":10: .* where an operator should"),
        ("", ": holds no operator call"),
        ("name,seconds\ntest_a,1.5", ": holds no operator call"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_malformed_line_is_named_by_file_and_line(read, text, message):
    with pytest.raises(ShardctlError, match=f"trace.txt{message}"):
        read(text)


def test_a_missing_file_and_an_empty_folder_are_errors(tmp_path):
    with pytest.raises(ShardctlError, match="cannot be read"):
        read_traces([tmp_path / "absent.txt"])
    with pytest.raises(ShardctlError, match="holds no trace"):
        read_traces([tmp_path])


@pytest.mark.parametrize("pattern", ["Zoo/bee", "BEE", "b*"])
def test_calls_are_selected_by_model(read, pattern):
    assert [call.name for call in used_by(read(PASTED), [pattern])] == ["relu"]


def test_an_unknown_model_is_an_error_that_lists_the_known(read):
    with pytest.raises(ShardctlError, match="Zoo/ant"):
        used_by(read(PASTED), ["bee", "cat"])


def test_reading_traces_and_options_imports_no_torch():
    code = "import sys, shardctl.workers.kernels.conftest; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.corpus
def test_the_public_traces_read_to_their_known_counts(data):
    table = read_traces([data / "samples" / "op-trace-table.txt"])
    assert len(table) == 97
    assert sum(call.counts.total() for call in table) == 100
    assert len({call.operator for call in table}) == 5
    assert len({model for call in table for model in call.counts}) == 29
    logs = read_traces([data / "op-traces"])
    assert sum(call.counts["BertForMaskedLM"] for call in logs) == 707
    assert len({(call.function_name("cpu"), call.label) for call in logs}) == len(logs)
