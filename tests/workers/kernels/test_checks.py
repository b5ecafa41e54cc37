"""Each family passes on torch as it is, and fails once something wrong is planted in it."""

import math
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from torch._decomp import decomposition_table

from shardctl.workers.kernels import batching, compare, device, opinfo, running
from shardctl.workers.kernels.compare import Disagreement, NothingCompared
from shardctl.workers.kernels.decompositions import check_decompositions
from shardctl.workers.kernels.families import CheckInputs
from shardctl.workers.kernels.grammar import parse_call
from shardctl.workers.kernels.replay import check_replay
from shardctl.workers.kernels.test_core_backward import check_core_backward
from shardctl.workers.kernels.test_rnn import check_module

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def run(check, name, dtype=torch.float32):
    running.seed(name, "cpu")
    [op] = [op for op in opinfo.operators() if op.name == name]
    return check(op, CheckInputs("cpu", dtype, samples=4))


@pytest.fixture
def plant_kernel():
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield library.impl


@pytest.mark.parametrize(
    ("dtype", "wrong", "cause"),
    [
        (torch.float32, lambda x: x * -1.001, "error"),
        (torch.complex64, lambda x: -x.conj_physical(), "error"),
        (torch.int64, lambda x: x, "error"),
        (torch.float16, lambda x: x * -1.02, "against float64"),
        (torch.bfloat16, lambda x: x * -1.2, "against float64"),
        (torch.float32, lambda x: -x.double(), "dtype"),
        (torch.float32, lambda x: -x[None], "shape"),
        (torch.float32, lambda x: x * math.nan, "error"),
    ],
)
def test_a_wrong_decomposition_fails_comprehensive(monkeypatch, dtype, wrong, cause):
    assert run(check_decompositions, "neg", dtype)
    monkeypatch.setitem(decomposition_table, aten.neg.default, wrong)
    with pytest.raises(Disagreement, match=rf"aten\.neg\.default.*{cause}"):
        run(check_decompositions, "neg", dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_wrong_kernel_fails_comprehensive(plant_kernel, dtype):
    plant_kernel("relu", torch.abs, "CPU")
    with pytest.raises(Disagreement, match="relu"):
        run(check_decompositions, "nn_functional_relu", dtype)


@pytest.mark.parametrize("check", [check_decompositions, check_core_backward])
def test_a_wrong_decomposition_of_a_gradient_fails(monkeypatch, check):
    assert run(check, "nn_functional_silu", torch.float64)
    right = decomposition_table[aten.silu_backward.default]
    monkeypatch.setitem(
        decomposition_table, aten.silu_backward.default, lambda *a: right(*a) * 1.01
    )
    with pytest.raises(Disagreement):
        run(check, "nn_functional_silu", torch.float64)


@pytest.mark.parametrize(
    ("module", "op"), [("RNN", aten.rnn_tanh), ("GRU", aten.gru), ("LSTM", aten.lstm)]
)
@pytest.mark.parametrize("training", [True, False])
def test_a_wrong_recurrence_fails(monkeypatch, module, op, training):
    inputs = CheckInputs("cpu", torch.float32, samples=8)
    running.seed(module, "cpu")
    assert check_module(f"nn.{module}", inputs, training=training)
    right = decomposition_table[op.input]

    def wrong(*args):
        output, *state = right(*args)
        # In training, the value is right and only the gradient is wrong.
        return (2 * output - output.detach() if training else output * 1.01), *state

    monkeypatch.setitem(decomposition_table, op.input, wrong)
    with pytest.raises(Disagreement):
        check_module(f"nn.{module}", inputs, training=training)


@pytest.mark.parametrize("second", [batching.reverse_over_reverse, batching.forward_over_reverse])
def test_a_batching_rule_that_mixes_up_the_batch_fails(plant_kernel, second):
    check = partial(batching.check_batching, second)
    assert run(check, "sin")
    functorch = torch._C._functorch

    def swapped_cos(x):
        level = functorch.current_level()
        plain, dim = functorch._unwrap_batched(x, level)
        with torch._C._ExcludeDispatchKeyGuard(
            torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
        ):
            if dim is None:
                return plain.cos()
            return functorch._add_batch_dim(plain.cos().flip(dim), dim, level)

    plant_kernel("cos", swapped_cos, "FuncTorchBatched")
    with pytest.raises(Disagreement, match="vmap"):
        run(check, "sin")


@pytest.mark.parametrize("tensor", ["T([9, 7], f64)", "T([1100, 2000], f16, stride=(1, 1100))"])
def test_a_kernel_that_is_wrong_in_one_element_fails_the_replay(plant_kernel, tensor):
    call = parse_call("aten.relu.default", f"(({tensor},), {{}})")
    assert check_replay(call, "cpu")

    def wrong(x):
        result = x.clamp(min=0)
        result[-1, -1] += 0.1
        return result

    plant_kernel("relu", wrong, "CPU")
    with pytest.raises(Disagreement):
        check_replay(call, "cpu")


def test_a_half_kernel_without_a_decomposition_is_judged_in_higher_precision(plant_kernel):
    call = parse_call("aten.mm.default", "((T([8, 32], f16), T([32, 8], f16)), {})")
    assert check_replay(call, "cpu")

    def wrong(a, b):
        terms = a[:, :, None] * b
        return (terms[:, 1:] if a.dtype == torch.float16 else terms).sum(1)

    plant_kernel("mm", wrong, "CPU")
    with pytest.raises(Disagreement):
        check_replay(call, "cpu")


@pytest.mark.parametrize(
    ("check", "name", "reason"),
    [
        (check_decompositions, "empty", "no decomposition"),
        (check_decompositions, "rand_like", "no decomposition"),
        (partial(batching.check_batching, batching.reverse_over_reverse), "cdist", "does not have"),
    ],
)
def test_a_check_with_nothing_to_compare_says_why(check, name, reason):
    with pytest.raises(NothingCompared, match=reason):
        run(check, name)


def test_a_check_that_compared_nothing_is_a_skip(request):
    with pytest.raises(pytest.skip.Exception, match="nothing was compared"):
        running.run_check(request.node, "cpu", lambda: 0)


def test_samples_depend_on_the_name_of_the_test_alone():
    [op] = [op for op in opinfo.operators() if op.name == "add"]

    def drawn(name):
        running.seed(name, "cpu")
        return repr([sample.args for sample in op.samples("cpu", torch.float32, 3, grad=False)])

    assert drawn("one") != drawn("other")
    assert drawn("one") == drawn("one")


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        (math.inf, 1e6, True),
        (math.nan, math.nan, True),
        (0.0, 1e-12, True),
        (math.inf, 1.0, False),
        (1.0, math.inf, False),
        (-math.inf, math.inf, False),
        (1.0, math.nan, False),
        (math.nan, 1.0, False),
    ],
)
def test_only_rounding_excuses_a_difference_at_the_ends_of_a_dtype(actual, expected, agree):
    found = compare.error(torch.tensor([actual]).half(), torch.tensor([expected]).double())
    assert (found < 1e-3) == agree


def test_tf32_is_off_for_the_length_of_a_test():
    with device.full_precision():
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
