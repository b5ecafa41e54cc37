"""Reading the runners' tables and ``--runners``."""

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.settings.runner_tables import parse_counts, read_runners
from shardctl.durations.settings.runners import Runner

BAD_TABLES = {
    "a.gpu = 1": 'runners.a] has no setting "gpu"\nhint: did you mean gpus?',
    "a.gpus = true": "runners.a] gpus is true",
    "a.gpus = -1": "gpus is -1",
    "a = { gpus = 1, gpu-memory = 24 }": "gpu-memory is 24\nhint: give the size of one GPU with",
    'a.gpu-memory = "24GB"': "has gpu-memory but no GPU",
    'a = { gpus = 1, gpu-memory = "1GB", gpu_memory = "2GB" }': "sets gpu-memory twice",
    'a.price = "$1"': 'price is "$1"',
    "a.price = nan": "price is NaN",
    "a.workers = 0": "workers is 0",
    'a.profile = " "': 'profile is " "',
    "gpus = 1": '"gpus" is not a table',
    '"a,b".gpus = 1': 'has a runner called "a,b"',
}
BAD_COUNTS = {
    "gpu=one": 'has the entry "gpu=one"',
    "gpu=1,": 'has the entry ""',
    "gpus=1": "did you mean gpu?",
    "gpu=1,gpu=2": "names gpu twice",
    "gpu=0": "gives no runner a shard",
}
RUNNERS = {"gpu": Runner("gpu", 1), "cpu": Runner("cpu"), "spare": Runner("spare")}


def read(folder, text):
    (folder / "pyproject.toml").write_text(f"[tool.shardctl.runners]\n{text}")
    return read_runners(folder)


def test_every_key_is_read_and_a_name_stays_as_written(tmp_path):
    keys = 'gpus=2, gpu_memory="24GB", profile="p", workers=4, price=1, trust-skips=true'
    runner = Runner("a_b", 2, 24 * 10**9, "p", workers=4, price=1.0, trust_skips=True)
    assert read(tmp_path, f"a_b = {{ {keys} }}") == {"a_b": runner}


@pytest.mark.parametrize(("text", "cause"), BAD_TABLES.items())
def test_a_bad_table_names_the_file_and_the_key(tmp_path, text, cause):
    with pytest.raises(ShardctlError, match=r"pyproject\.toml: ") as raised:
        read(tmp_path, text)
    assert cause in str(raised.value)


def test_a_number_may_be_left_open_and_zero_leaves_a_runner_out():
    counts = parse_counts("gpu = 2, cpu, spare=0", RUNNERS)
    assert counts == {RUNNERS["gpu"]: 2, RUNNERS["cpu"]: None}


@pytest.mark.parametrize(("text", "cause"), BAD_COUNTS.items())
def test_bad_counts_are_refused(text, cause):
    with pytest.raises(ShardctlError) as raised:
        parse_counts(text, RUNNERS)
    assert cause in str(raised.value)
