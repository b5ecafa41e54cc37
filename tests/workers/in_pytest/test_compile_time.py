"""The time that torch.compile takes is recorded apart, and one cold run does not reach plans."""

import importlib.util
import json

import pytest

from shardctl.durations.store.store_file import load_store

# One real compilation. The others go through the same bookkeeping of torch's, and only sleep.
COMPILING = """
    import time, pytest

    def compile_for(seconds):
        from torch._dynamo.utils import dynamo_timed, get_metrics_context
        from torch._guards import CompileContext, CompileId, compile_context

        with (
            compile_context(CompileContext(CompileId(frame_id=0, frame_compile_id=0))),
            get_metrics_context(),
            dynamo_timed("entire_frame_compile", dynamo_compile_column_us="gc_time_us"),
            dynamo_timed("backend_compile", dynamo_compile_column_us="triton_compile_time_us"),
        ):
            time.sleep(seconds)

    @pytest.fixture(scope="module")
    def model():
        compile_for(0.1)

    def test_before_torch():
        import sys
        assert "torch" not in sys.modules

    def test_imports_compiles_and_resets():
        import torch

        def backend(graph, inputs):
            time.sleep(0.2)
            return graph

        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
        torch._dynamo.reset()

    def test_nested_phases():
        compile_for(0.1)
        time.sleep(0.2)

    def test_does_not_compile():
        from torch._dynamo import utils
        assert len(utils.get_compilation_metrics()) == 2
        assert utils.calculate_time_spent()["total_wall_time"] >= 0.1

    def test_shared_fixture(model): pass

    def test_more_than_torch_remembers():
        from torch._dynamo import utils
        utils.set_compilation_metrics_limit(1)
        for _ in range(4):
            compile_for(0.05)

    @pytest.fixture(scope="module")
    def mocked_torch():
        from torch._dynamo import utils
        utils._compilation_metrics = [object()]

    def test_records_of_another_shape(mocked_torch): pass
"""


def events(project):
    return [json.loads(line) for log in project.logs() for line in log.read_text().splitlines()]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_each_test_has_the_compile_time_that_torch_has_recorded_in_it(project):
    project.write("test_a.py", COMPILING)
    (suite,) = project.shardctl("run", "--format=json").json["suites"]
    compiled = {test.partition("::")[2]: s for test, s in suite["compile_seconds"].items()}
    assert compiled.keys() == {
        "test_imports_compiles_and_resets",
        "test_nested_phases",
        "test_more_than_torch_remembers",
    }
    assert compiled["test_imports_compiles_and_resets"] >= 0.2
    assert compiled["test_more_than_torch_remembers"] >= 0.2
    results = {each["test"]: each for each in events(project) if each["event"] == "result"}
    nested = results["test_a.py::test_nested_phases"]
    assert 0.1 <= nested["compile_seconds"] <= nested["seconds"] - 0.2


def test_a_rise_in_compile_time_counts_only_once_it_repeats(project):
    project.write("test_a.py", "def test_it(): pass")
    project.shardctl("run", "--run-id=recorded")
    recorded = {log.name: log.read_text().splitlines() for log in project.logs()}
    project.store.unlink(missing_ok=True)

    def merge_a_run(run, compile_seconds):
        for name, lines in recorded.items():
            log = [json.loads(line) for line in lines]
            log[0].update(run=run, writer=log[0]["writer"] + run, attempt=log[0]["attempt"] + run)
            for event in log:
                if event["event"] == "result":
                    event.update(seconds=1 + compile_seconds, compile_seconds=compile_seconds)
            project.write(
                f".shardctl/runs/{run}/{name}", "".join(f"{json.dumps(e)}\n" for e in log)
            )
        project.shardctl("merge", "--run-id", run)

    for run, compile_seconds in zip("abcd", (30, 2, 30, 30), strict=True):
        merge_a_run(run, compile_seconds)
    timing = load_store(project.store).profiles["cpu"].tests["test_a.py::test_it"]
    assert timing.seconds == [31, 3, 3, 31]
    (row,) = project.shardctl("slow", "--format=json").json["rows"]
    assert (row["seconds"], row["compile_seconds"]) == (3, 30)
