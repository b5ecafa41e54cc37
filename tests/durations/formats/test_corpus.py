import csv
import json

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.files import read_bytes
from shardctl.durations.formats import InputFile, pytorch, read_durations

pytestmark = pytest.mark.corpus


def catalogue(data, *folders):
    with (data / "sources.tsv").open() as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    found = [(data / row["file"], row["holds"]) for row in rows if row["file"].startswith(folders)]
    assert found
    return found


def test_pytest_split_files_read_to_their_published_counts(data):
    for path, holds in catalogue(data, "history/", "oddities/"):
        times = read_durations(path, warn=pytest.fail).values()
        assert f"{len(times)} tests, sum {sum(times):.0f} s, max {max(times):.1f} s" == holds, path


def test_junit_files_read_to_their_published_counts(data):
    for path, holds in catalogue(data, "junit/"):
        if not path.name.startswith("handmade"):
            times = read_durations(path, warn=pytest.fail).values()
            assert holds.endswith(f"({len(times)} distinct classname+name), sum {sum(times):.3f} s")


@pytest.mark.parametrize(
    ("name", "times", "warning"),
    [("negative-time", [100], "1 entry with a negative"), ("minimal-attributes", [], "4 entries")],
)
def test_junit_cases_without_a_usable_time_are_left_out(data, warned, name, times, warning):
    found = read_durations(data / f"junit/handmade-{name}.xml", warn=warned.append)
    assert list(found.values()) == times
    assert warning in warned[0]


def test_the_pasted_slow_list_reads_like_its_clean_copy(data):
    found = read_durations(data / "samples/pytorch-slow-tests.txt", warn=pytest.fail)
    assert found == json.loads((data / "samples/pytorch-slow-tests.json").read_text())
    assert (len(found), round(sum(found.values()), 3)) == (24, 2489.695)


@pytest.mark.parametrize(
    "name", ["slow-tests-by-job.json", "test-times.json.gz", "test-class-times.json.gz"]
)
def test_pytorchs_listed_jobs_hold_all_of_its_timings(data, name):
    [(path, holds)] = catalogue(data, f"pytorch/{name}")
    with pytest.raises(ShardctlError) as caught:
        read_durations(path, warn=pytest.fail)
    choices = [line.strip() for line in caught.value.hint.splitlines()[1:]]
    content = json.loads(read_bytes(path))
    sources = (InputFile(path, b"", pytest.fail, choice) for choice in choices)
    total = sum(len(pytorch.read(source, content).seconds) for source in sources)
    assert holds.startswith(f"{total} leaves")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("pytorch/disabled-*", "disabled tests"),
        ("*/nsys-*", "Nsight Systems"),
        ("*/opperf-*", "opperf"),
        ("op-traces/*", "operator calls"),
        ("samples/op_compat.yaml", "operator names"),
    ],
)
def test_files_without_test_timings_are_refused_by_name(data, pattern, cause):
    paths = list(data.glob(pattern))
    assert paths
    for path in paths:
        with pytest.raises(ShardctlError, match=cause):
            read_durations(path, warn=pytest.fail)
