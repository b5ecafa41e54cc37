"""Calls whose arguments name a dtype pass on torch as it is, and fail on a wrong kernel."""

import pytest

pytest.importorskip("torch")

import torch

from shardctl.workers.kernels.compare import Disagreement, NothingCompared
from shardctl.workers.kernels.costs import reference_precision
from shardctl.workers.kernels.grammar import parse_call
from shardctl.workers.kernels.inputs import make_arguments, widened
from shardctl.workers.kernels.operators import resolve
from shardctl.workers.kernels.replay import check_replay

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# What a softmax from float16 to float32, as in OPT's attention, records in its backward pass.
MIXED_GRADIENT = "T([8, 64], f32), T([8, 64], f32), -1, f16"
# Enough elements for a float32 reference, were the result in 16 bits.
LARGE = "T([1024, 1024], f16)"
HALF_PRODUCT = "T([8, 64], f16), T([64, 8], f16), f32"


def call(operator, args, kwargs="{}"):
    return parse_call(f"aten.{operator}", f"(({args},), {kwargs})")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def plant_kernel():
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield lambda name, kernel: library.impl(name, kernel, "CPU")


@pytest.mark.parametrize(
    "recorded",
    [
        call("_softmax_backward_data", MIXED_GRADIENT),
        call("_log_softmax_backward_data", MIXED_GRADIENT),
        call("_softmax_backward_data", "T([8], f32), T([8], f32), 0", "{'input_dtype': f16}"),
        call("_softmax_backward_data", "T([8], f16), T([8], f16), 0, f16"),
        call("softmax.int", "T([8, 64], f16), -1, f32"),
        call("sum.dim_IntList", "T([8, 64], f32), [1]", "{'dtype': f16}"),
        call("sum.dim_IntList", "T([8, 64], f16), [1]", "{'dtype': i64}"),
        call("sum.dim_IntList", "T([8, 64], f16), [1]", "{'dtype': 6}"),
        call("mean.dim", f"{LARGE}, [1]", "{'dtype': f64}"),
        call("linalg_vector_norm", f"{LARGE}, 2, [1]", "{'dtype': f64}"),
        call("to.dtype", "T([50], i64), b8"),
        call("to.dtype", "T([50], i64), i32"),
    ],
    ids=lambda recorded: recorded.operator + recorded.inputs,
)
def test_a_call_that_names_a_dtype_agrees_with_its_reference(recorded):
    assert check_replay(recorded, "cpu")


def test_every_dtype_in_every_schema_is_widened_with_the_tensors():
    checked = set()
    for schema in torch._C._jit_get_all_schemas():
        names = [a.name for a in schema.arguments if "ScalarType" in str(a.real_type)]
        if not names or not schema.name.startswith(("aten::", "prims::")):
            continue
        namespace, name = schema.name.split("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        op = getattr(packet, schema.overload_name or "default")
        wide = widened(op, dict.fromkeys(names, torch.float16), "cpu", lambda _: torch.float64)
        assert wide == dict.fromkeys(names, torch.float64), schema
        checked.update(names)
    assert {"dtype", "input_dtype", "out_dtype", "output_dtype"} <= checked


@pytest.mark.parametrize("op", [aten._softmax.default, aten._log_softmax.default])
def test_a_widened_softmax_no_longer_converts_from_half(op):
    arguments = {"self": torch.randn(4, 8).half(), "dim": 1, "half_to_float": True}
    wide = widened(op, arguments, "cpu", lambda _: torch.float64)
    assert op(**wide).dtype == torch.float64
    assert arguments["half_to_float"]


@pytest.mark.parametrize(("device", "dtype"), [("cpu", torch.float32), ("meta", torch.float16)])
def test_only_the_cpu_gets_another_input_dtype_than_was_recorded(device, dtype):
    recorded = call("_softmax_backward_data", MIXED_GRADIENT)
    assert make_arguments(resolve(recorded.operator), recorded, device)["input_dtype"] == dtype


@pytest.mark.parametrize(
    ("recorded", "precision"),
    [
        (call("sum", LARGE), torch.float32),
        (call("sum", LARGE, "{'dtype': f32}"), torch.float64),
        (call("_softmax", f"{LARGE}, 1, False"), torch.float32),
        (call("_softmax", f"{LARGE}, 1, True"), torch.float64),
    ],
)
def test_the_reference_is_wider_than_the_result_that_is_asked_for(recorded, precision):
    assert reference_precision(recorded) == precision


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda right: right * 1.001, "error"),
        (lambda right: right.half().float(), "error"),
        (lambda right: right.double(), "dtype"),
    ],
)
def test_a_wrong_softmax_gradient_fails(plant_kernel, spoil, cause):
    def wrong(gradient, output, dim, input_dtype):
        product = gradient * output
        return spoil(product - output * product.sum(dim, keepdim=True))

    plant_kernel("_softmax_backward_data", wrong)
    with pytest.raises(Disagreement, match=cause):
        check_replay(call("_softmax_backward_data", MIXED_GRADIENT), "cpu")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda left, right, dtype: left.to(dtype) @ right.to(dtype), None),
        (lambda left, right, dtype: (left @ right).to(dtype), "error"),
        (lambda left, right, dtype: left @ right, "dtype"),
    ],
    ids=["right", "rounds to 16 bits", "ignores the dtype"],
)
def test_a_product_with_an_out_dtype_is_judged_by_the_plain_product(plant_kernel, kernel, cause):
    def only_for_half(left, right, out_dtype):
        # The CPU has no such kernel. This one must not serve as its own reference.
        if left.dtype != torch.float16:
            raise NotImplementedError
        return kernel(left, right, out_dtype)

    plant_kernel("mm.dtype", only_for_half)
    recorded = call("mm.dtype", HALF_PRODUCT)
    if cause is None:
        assert check_replay(recorded, "cpu")
        return
    with pytest.raises(Disagreement, match=cause):
        check_replay(recorded, "cpu")


def test_a_mean_in_less_precision_than_was_asked_for_fails(plant_kernel):
    def wrong(tensor, dim, keepdim=False, *, dtype=None):
        total = tensor.float().sum(dim, keepdim)
        return total.to(dtype) / tensor.shape[1]

    plant_kernel("mean.dim", wrong)
    with pytest.raises(Disagreement, match="error"):
        check_replay(call("mean.dim", f"{LARGE}, [1]", "{'dtype': f64}"), "cpu")


@pytest.mark.parametrize("operator", ["eq", "lt", "ge"])
@pytest.mark.parametrize(("overload", "scalar"), [("Tensor", "T([], f32)"), ("Scalar", "0.1")])
def test_a_comparison_with_a_wider_scalar_agrees(operator, overload, scalar):
    assert check_replay(call(f"{operator}.{overload}", f"T([400, 400], f16), {scalar}"), "cpu")


def test_a_comparison_that_is_wrong_only_on_ties_fails(plant_kernel):
    def wrong(left, right):
        # The decomposition reaches this kernel too, in float64.
        if left.dtype == torch.float16:
            return left <= right
        return right > left

    plant_kernel("lt.Tensor", wrong)
    with pytest.raises(Disagreement):
        check_replay(call("lt.Tensor", "T([400, 400], f16), T([], f32)"), "cpu")


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the refusal is MKL's")
def test_a_fourier_transform_in_a_dtype_that_the_cpu_lacks_says_so():
    with pytest.raises(NothingCompared, match="no kernel for this call on cpu"):
        check_replay(call("_fft_c2c", "T([4, 8], c32), [1], 0, True"), "cpu")


@pytest.mark.parametrize(
    ("recorded", "reason"),
    [
        (call("view.dtype", "T([8, 64], f16), i16"), "no reference"),
        (call("view.dtype", "T([8, 64], i32), f32"), "no reference"),
        (parse_call("prims.maximum_value", "((f16,), {})"), "no reference"),
        (call("mm.dtype", HALF_PRODUCT), "no kernel for this call on cpu"),
        (call("sum", "T([8], f16)", "{'dtype': 99}"), "dtype=99 is not a dtype"),
    ],
)
def test_a_call_that_wider_dtypes_cannot_judge_says_why(recorded, reason):
    with pytest.raises(NothingCompared, match=reason):
        check_replay(recorded, "cpu")
