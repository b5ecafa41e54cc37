from hypothesis import given
from hypothesis import strategies as st

from shardctl.durations.history import History
from shardctl.durations.ids import file_of
from shardctl.durations.suite import Suite
from shardctl.scheduler.engine.batches import Seat, Source, Terms, choose, form, surveys
from shardctl.scheduler.engine.tasks import TaskMaker
from shardctl.scheduler.results.events import Collected, Needs
from shardctl.scheduler.results.views import signatures

CPU, GPU = Seat("a/1"), Seat("b/1", gpus=[16])


def batches_of(seconds, *, workers=4, needs=None, done=()):
    maker = TaskMaker(Suite(seconds), History(), keep=None, isolate=None)
    files = dict.fromkeys(map(file_of, seconds), Source())
    maker.learn([Collected(file=file, needs=needs or {}) for file in files])
    return form(maker, seconds, files, workers=workers, done=done)


def ids(batch):
    return [test for unit in batch.units for test in unit.tests]


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(0, 500)), max_size=60), st.integers(1, 64))
def test_every_test_is_in_one_batch_that_names_its_file(tests, workers):
    seconds = {f"f{file}.py::t{at}": value for at, (file, value) in enumerate(tests)}
    batches = batches_of(seconds, workers=workers)
    assert sorted(test for batch in batches for test in ids(batch)) == sorted(seconds)
    assert all(set(map(file_of, ids(batch))) == set(batch.files) for batch in batches)


def test_long_work_goes_first_files_stay_together_and_batches_shrink():
    seconds = {f"f{n % 10}.py::t{n}": 0.1 for n in range(2000)} | {"f9.py::long": 30.0}
    first, *rest = batches_of(seconds)
    assert ids(first) == ["f9.py::long"]
    assert max(len(batch.files) for batch in rest) <= 2
    sizes = [len(batch.units) for batch in rest]
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0] > 50, sizes[-1] <= 5) == (True, True)


def test_a_big_file_of_quick_tests_is_not_left_to_be_scattered_at_the_end():
    seconds = {f"f{n}.py::t": 0.5 for n in range(400)} | {f"big.py::t{n}": 0.0 for n in range(500)}
    batches = batches_of(seconds)
    assert [at for at, batch in enumerate(batches) if "big.py" in batch.files] == [0, 1]
    assert batches[0].budget > 10 * 250 * 0.001
    assert batches[-1].budget < 2


def test_a_group_runs_again_in_full_unless_all_of_it_is_done():
    seconds = dict.fromkeys(["a.py::x", "b.py::y", "b.py::z"], 1.0)
    needs = dict.fromkeys(["a.py::x", "b.py::y"], Needs(group="db"))
    (batch,) = batches_of(seconds, needs=needs, done={"a.py::x", "b.py::z"})
    assert ids(batch) == ["a.py::x", "b.py::y"]
    assert batches_of(seconds, needs=needs, done=set(seconds)) == []


def test_what_is_handed_back_is_spread_over_several_batches():
    (batch,) = batches_of({f"a.py::t{n}": 0.0 for n in range(10)})
    assert [len(piece.units) for piece in batch.pieces(batch.units[3:], 3)] == [3, 3, 1]


def test_surveys_cover_every_file_once():
    files = [f"f{n}.py" for n in range(103)]
    assert [file for batch in surveys(files, 4) for file in batch.files] == files


def test_a_signature_ignores_order_but_not_ids():
    def of(*cases):
        return signatures(
            Collected(file="a.py", tests=["a.py::p", *(f"a.py::t{c}" for c in cases)])
        )

    assert of("[1]", "[2]") == of("[2]", "[1]") != of("[1]", "[3]")
    assert list(of("[1]")) == ["a.py::t"]


def test_a_gpu_batch_waits_for_a_gpu_worker_if_there_is_one():
    offers = {"gpu": Terms(gpus=1), "plain": Terms()}
    assert choose(offers, GPU, [CPU], on_trial=False) == "gpu"
    assert choose(offers, CPU, [GPU], on_trial=False) == "plain"
    assert choose({"gpu": Terms(gpus=1)}, CPU, [GPU], on_trial=False) is None
    assert choose({"big": Terms(1, 32)}, CPU, [GPU], on_trial=False) == "big"


def test_a_suspect_takes_only_trials_and_its_own_only_when_alone():
    offers = {"own": Terms(avoid="a/", trial=True), "plain": Terms()}
    assert choose(offers, CPU, [GPU], on_trial=True) is None
    assert choose(offers, GPU, [CPU], on_trial=True) == "own"
    assert choose(offers, CPU, [], on_trial=True) == "own"
