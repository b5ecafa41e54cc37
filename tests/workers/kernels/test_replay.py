import pytest

pytest.importorskip("torch")

import torch

from shardctl.workers.kernels.compare import NothingCompared
from shardctl.workers.kernels.costs import estimate
from shardctl.workers.kernels.grammar import parse_call
from shardctl.workers.kernels.inputs import make_arguments
from shardctl.workers.kernels.operators import resolve
from shardctl.workers.kernels.record import own_trace
from shardctl.workers.kernels.replay import check_replay
from shardctl.workers.kernels.traces import OWN_TRACE


def call(operator, args, kwargs="{}"):
    return parse_call(operator, f"(({args},), {kwargs})")


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        ("relu", "T([0, 4], f16)"),
        ("reciprocal", "T([], f32)"),
        ("log", "T([1], f16)"),
        ("copy_", "T([4], i64), T([4], i64)"),
        ("div.Tensor", "T([50], i64), T([50], i64)"),
        ("sum.SymInt", "T([3, 4], f16, stride=(0, 0)), [0], True"),
        ("embedding", "T([2, 4], f16), T([5, 30], i64, stride=(0, 1))"),
        ("embedding_dense_backward", "T([30, 4], f32), T([30], i64), 2, -1, False"),
        ("_embedding_bag", "T([3, 4], f32), T([20], i64), T([5], i64)"),
        ("nll_loss_forward", "T([30, 2], f16), T([30], i64), None, 1, -100"),
        ("index.Tensor", "T([9, 2], f16), [None, T([30], i64)]"),
        ("index_put", "T([9, 2], f16), [T([9], b8)], T([4, 2], f16)"),
        ("gather", "T([2, 3], f16), 1, T([2, 30], i64)"),
        ("scatter.src", "T([2, 3], f16), 1, T([2, 3], i64), T([2, 3], f16)"),
        ("_softmax", "T([2, 3], bf16), 1, False"),
        ("_foreach_mul_.Scalar", "[T([2], f32), T([3], f32)], 2"),
        ("upsample_nearest2d_backward.vec", "T([1, 2, 4, 4], f32), None, [1, 2, 2, 2], [2.0, 2.0]"),
    ],
)
def test_awkward_calls_get_valid_inputs_and_agree(operator, args):
    torch.manual_seed(0)
    assert check_replay(call(f"aten.{operator}", args), "cpu")


def test_inputs_have_the_recorded_layout_on_the_workers_device():
    recorded = call("aten.new_ones", "T([2, 3], f16, stride=(1, 5)), [4]", "{'device': 'cuda:3'}")
    arguments = make_arguments(resolve(recorded.operator), recorded, "meta")
    tensor = arguments["self"]
    assert (tensor.shape, tensor.stride(), tensor.dtype) == ((2, 3), (1, 5), torch.float16)
    assert tensor.device == arguments["device"] == torch.device("meta")


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        ("aten.from_file", "PATH, True, 4"),
        ("aten.save", "T([2], f32), PATH"),
        ("aten._print", "PATH"),
        ("aten.manual_seed", "1"),
        ("aten.__class__.__init__", "PATH"),
        ("debugprims.load_tensor", "PATH, [1], [1]"),
        ("os.system", "PATH"),
    ],
)
def test_operators_that_reach_outside_their_tensors_are_refused(operator, args, tmp_path):
    recorded = call(operator, args.replace("PATH", repr(str(tmp_path / "written"))))
    assert estimate(recorded, "cpu").seconds > 0
    with pytest.raises(NothingCompared, match=r"is refused|is not a tensor operator"):
        check_replay(recorded, "cpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("operator", "args", "reason"),
    [
        ("no_such_operator", "1", "not a tensor operator of torch"),
        ("rand_like", "T([2], f32)", "random numbers"),
        ("empty_like", "T([2], f32)", "uninitialised"),
        ("relu", "T([2], f32), 1, 2", "do not fit"),
        ("relu", "T([2], torch.load)", "not a dtype"),
        ("relu", "ST([2], f32, torch.sparse_coo, True, 1)", "sparse"),
        ("mm", "T([2, 3], f16), T([4, 5], f16)", "rejects its arguments"),
        ("mm", "T([2, 2], f64), T([2, 2], f64)", "no higher precision"),
        ("embedding", "T([0, 3], f32), T([2], i64)", "no valid indices"),
        ("lu_unpack", "T([3, 3], f32), T([3], i32)", "no rule for valid LU_pivots"),
        ("_softmax", "T([2, 3], f16), 1, True", "no kernel for this call on cpu"),
        ("mul.Tensor", "T([2], f32), nan", "no number to compare"),
    ],
)
def test_a_call_that_cannot_be_judged_says_why(operator, args, reason):
    with pytest.raises(NothingCompared, match=reason):
        check_replay(call(f"aten.{operator}", args), "cpu")


def test_estimates_follow_arithmetic_and_outputs_as_well_as_inputs():
    square = "T([4096, 4096], f16), T([4096, 4096], f16)"
    product, total = (estimate(call(op, square), "cpu") for op in ("aten.mm", "aten.add.Tensor"))
    assert product.seconds > 10 * total.seconds
    outer = estimate(call("aten.mul.Tensor", "T([100000, 1], f16), T([100000], f16)"), "cuda")
    assert outer.device_bytes > 2 * 100_000**2


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="recorded with torch 2.13")
def test_the_shipped_trace_is_what_its_model_records():
    assert OWN_TRACE.read_text() == own_trace()
