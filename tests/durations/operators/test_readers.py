import random

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.files import read_bytes
from shardctl.durations.operators.namemap import read_name_map
from shardctl.durations.operators.nsys import read_nsys
from shardctl.durations.operators.opperf import read_opperf
from shardctl.durations.operators.records import Kernel, OpRow
from shardctl.workers.kernels.traces import OWN_TRACE, read_traces
from support.operator_files import NSYS_CSV, NSYS_TEXT, OPPERF, PADDLE, source_of

KERNELS = [Kernel("gemm<a, b>", 3, 9000, 2000, 4000), Kernel("fill", 10, 3000, 100, 500)]
ROWS = [
    OpRow("exp", "{'data': (1024, 1024)}", 1.5, 2.25, 4194304),
    OpRow("argmax", "{'data': (10, 10), 'axis': 0}", 0.5, None, 4),
]


@pytest.fixture
def real(data):
    return lambda name: source_of(read_bytes(data / name), pytest.fail)


@pytest.mark.parametrize(
    "text",
    [
        NSYS_TEXT,
        NSYS_CSV,
        NSYS_TEXT.replace("Name\n", "Name (demangled) as launched\n"),
        f"make: done\n{NSYS_TEXT}\nProcessing [x.sqlite]\nall good\n 1 2 3 4 5 6 7 8 9\n",
        "Total Time (us);Instances;Min (us);Max (us);Name\n9,0;3;2;4;gemm<a, b>\n3;10;0,1;0,5;fill",
    ],
)
def test_a_kernel_summary_reads_the_same_in_every_form(text):
    assert read_nsys(source_of(text, pytest.fail)).kernels == KERNELS


def test_a_summary_that_lacks_rows_is_read_with_a_warning():
    warned = []
    profile = read_nsys(source_of(NSYS_CSV.rpartition("25.0")[0], warned.append))
    assert profile.kernels == KERNELS[:1]
    assert "75.0%" in warned[0]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_nsys, NSYS_CSV.replace("9000", "lots"), 'line 2: Total Time .* is "lots"'),
        (read_nsys, NSYS_CSV.replace("Instances", "Num Calls"), "API or system calls"),
        (read_nsys, b"SQLite format 3\0", "is a recording"),
        (read_opperf, OPPERF.replace("1.5", "fast"), 'line 5: Avg Forward .* is "fast"'),
        (read_name_map, PADDLE + "- op : plus (elementwise_add)", "becomes both add and plus"),
        (read_name_map, PADDLE + "- op : [a", "line 12: is not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read, text, cause):
    with pytest.raises(ShardctlError, match=cause):
        read(source_of(text))


@pytest.mark.parametrize(
    ("read", "text", "warning"),
    [
        (read_nsys, NSYS_CSV.replace("25.0", "oops\n25.0"), "line 3 is no row"),
        (read_name_map, "plus: a+b\nminus: sub\ntimes: mul", '"plus: a+b" for a title'),
    ],
)
def test_a_line_that_is_passed_over_is_named(read, text, warning):
    warned = []
    read(source_of(text, warned.append))
    assert warning in warned[0]


def test_a_spreadsheets_total_is_no_operator():
    assert read_opperf(source_of(OPPERF + "| Total | 2.0 | 2.25 | 4194.3 | |")).rows == ROWS


def test_opperfs_memory_is_kilobytes_and_its_dashes_are_missing():
    assert read_opperf(source_of(OPPERF)).rows == ROWS


def test_memory_that_the_inputs_show_to_be_bytes_is_bytes():
    text = OPPERF.replace("4194.3042", "4194304").replace("0.004", "4")
    assert read_opperf(source_of(text)).rows == ROWS


def test_an_old_name_that_is_also_current_keeps_its_current_meaning():
    found = read_name_map(source_of(PADDLE))
    assert [found.names.renamed(name) for name in ("reduce_sum", "sum")] == ["sum", "sum"]
    assert found.kept == ["sum"]
    assert found.names.forward_of("elementwise_add_grad_grad") == "add"


@pytest.mark.parametrize("text", ["# old: new\nplus: add\n", '{"plus": "add"}'])
def test_in_a_plain_map_gradients_follow_their_operator(text):
    names = read_name_map(source_of(text)).names
    assert (names.renamed("plus_grad"), names.forward_of("plus_grad")) == ("add_grad", "add")
    assert names.forward_of("clip_grad") is None


def test_a_later_map_carries_earlier_names_along():
    first, second = (read_name_map(source_of(text)).names for text in ("a: b", "b: c"))
    assert first.updated(second).renames == {"a": "c", "b": "c"}


@pytest.mark.parametrize("text", ["test_a: 1s", '{"test_a": "fast"}', "name,time\na,1"])
def test_timing_files_are_left_to_their_own_readers(text):
    assert read_name_map(source_of(text)) is read_opperf(source_of(text)) is None


@pytest.mark.corpus
def test_paddles_name_map_reads_as_it_is(real):
    found = read_name_map(real("samples/op_compat.yaml"))
    assert found.operators == 547
    assert found.names.renamed("elementwise_add") == found.names.forward_of("add_grad") == "add"
    assert {"sum", "mean", "matmul"} <= set(found.kept)


@pytest.mark.corpus
def test_the_pasted_opperf_report_reads_to_its_known_values(real):
    rows = read_opperf(real("samples/opperf-table.txt")).rows
    assert (len(rows), len({row.operator for row in rows})) == (565, 217)
    assert sum(row.backward_ms is not None for row in rows) == 252
    slowest = max(rows, key=lambda row: row.forward_ms or 0)
    assert (slowest.operator, slowest.forward_ms) == ("linalg_makediag", 393.1286)
    assert 4 * 1024 * 1024 in {row.memory_bytes for row in rows}


@pytest.mark.corpus
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_opperfs_markdown_reports_read_in_full(real, device):
    rows = read_opperf(real(f"profiles/opperf-{device}.md")).rows
    assert len(rows) == 296
    assert 4 * 1024 * 1024 in {row.memory_bytes for row in rows}


@pytest.mark.corpus
def test_the_pasted_kernel_summary_reads_to_its_known_values(real):
    profile = read_nsys(real("samples/nsys-kernel-stats.txt"))
    top = profile.kernels[0]
    assert (len(profile.kernels), profile.total_ns) == (26, 1_266_424_124)
    assert (top.calls, round(100 * top.total_ns / profile.total_ns, 1)) == (4992, 15.9)


@pytest.mark.corpus
def test_one_recording_has_the_same_figures_as_text_and_as_csv(real):
    text, table = (read_nsys(real(f"profiles/nsys-kern-sum-c52.{end}")) for end in ("txt", "csv"))
    assert len(text.kernels) == 61
    assert [(k.calls, k.total_ns) for k in text.kernels] == [
        (k.calls, k.total_ns) for k in table.kernels
    ]


@pytest.mark.corpus
def test_the_kernel_summary_is_found_among_a_logs_other_tables(real):
    kernels = read_nsys(real("profiles/nsys-profile-stats-full-stdout.txt")).kernels
    assert (len(kernels), kernels[0].calls) == (17, 1900)
    assert all(kernel.name.startswith("nvkernel") for kernel in kernels)


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nsys-gpukernsum-no-table.txt", "no kernel table.*could not be found"),
        ("nsys-nvtx-kern-sum-other-report.csv", "another report.*NVTX"),
    ],
)
def test_the_look_alikes_are_refused_with_the_cause(real, name, cause):
    with pytest.raises(ShardctlError, match=cause):
        read_nsys(real(f"profiles/{name}"))


_TRACE_TABLE = 'operator,model,args\naten.relu.default,ant,"((T([2, 3], f16),), {})"\n'
_TRACE_JSON = '[{"operator": "aten.relu.default", "args": "((T([2], f16),), {})", "cnt": 2}]'
_OWN_JSON = '{"rows": [{"operator": "a", "inputs": "b", "forward_ms": 1, "models": {"m": 2}}]}'
_STACKED = "Operator\nInputs\nAvg Forward Time (ms)\nexp\n{'data': (2, 2)}\n1.5\nlog\n{}\n2\n"
_PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t ,;|\"'`()[]{}:-#&*!%.\\0"),
    *(text.encode() for text in ("1e999", "9" * 5000, "nan", "\u0663", "\u00b2", "[" * 600)),
    *(b"- op :", b"---", b"\\ud800", b"*x", b"!!binary ", b"T([", b"stride=", b"None"),
]


def damaged(data, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 0, 1, 3, 20, len(data)])
        data = data[:start] + chance.choice([b"", data[end:][:30], *_PIECES]) + data[end:]
    return data


@pytest.mark.parametrize(
    ("reader", "samples"),
    [
        (read_name_map, [PADDLE, "plus: add\nminus: sub\n", '{"plus": "add", "minus": "sub"}']),
        (read_opperf, [OPPERF, _STACKED, _OWN_JSON]),
        (read_nsys, [NSYS_TEXT, NSYS_CSV]),
        (read_traces, [OWN_TRACE.read_text().partition("Operator: aten.addmm")[0]]),
        (read_traces, [_TRACE_TABLE, _TRACE_JSON, _TRACE_JSON[1:-1]]),
    ],
    ids=["names", "opperf", "nsys", "trace-log", "trace-table"],
)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, reader, samples):
    chance, path, refused = random.Random(8), tmp_path / "trace.txt", []
    for _ in range(300):
        path.write_bytes(content := damaged(chance.choice(samples).encode(), chance))
        try:
            reader([path] if reader is read_traces else source_of(content))
        except ShardctlError as error:
            refused.append(error)
    assert 0 < len(refused) < 300
    assert all(error.hint for error in refused)
