import math

import pytest

from shardctl.workers.kernels.calls import Symbol, TensorSpec
from shardctl.workers.kernels.grammar import Malformed, parse_call


def test_tensors_numbers_and_constants_become_plain_data():
    call = parse_call(
        "aten.add.Tensor",
        "((T([2, 3], f16, stride=(1, 2)), [T([], i64), None], -inf, 1-2j, 'tanh'),"
        " {'layout': torch.strided})",
    )
    assert call.args == (
        TensorSpec((2, 3), "float16", (1, 2)),
        [TensorSpec((), "int64", ()), None],
        -math.inf,
        1 - 2j,
        "tanh",
    )
    assert call.kwargs == {"layout": Symbol("strided")}
    assert parse_call(call.operator, call.inputs).inputs == call.inputs


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        ("aten.sum.SymInt", "((T([2, 3], f16), [0]), {'dtype': f32, 'device': 'cuda'})"),
        (
            "torch.ops.aten.sum.dim_IntList",
            "((T((2,3), torch.half, stride=(3,1)), (0,)), {'device': 'cpu', 'dtype': torch.float})",
        ),
        (
            "aten::sum.dim_IntList",
            "((T([2, 3], f16), [0]), {'dtype': f32, 'device': device(type='cuda', index=1)})",
        ),
    ],
)
def test_every_spelling_of_a_call_has_the_same_id(operator, arguments):
    call = parse_call(operator, arguments)
    # Pinned: a change here cuts every replay test off from its history.
    assert call.function_name("cuda") == "test_replay_sum_cuda_float16"
    assert call.label == "dim_IntList-2x3-9c612951"


def test_calls_that_python_finds_equal_keep_their_own_ids():
    calls = [parse_call("aten.pow.Scalar", f"(({x},), {{}})") for x in ("1", "1.0", "True")]
    assert len({call.label for call in calls}) == 3


@pytest.mark.parametrize(
    "argument",
    [
        "open(PATH, 'w')",
        "__import__('pathlib').Path(PATH).touch()",
        "torch.save(1, PATH)",
        "T([open(PATH, 'w')], f16)",
        "f'{open(PATH, \"w\")}'",
        "[open(PATH, 'w') for _ in [1]]",
    ],
)
def test_code_in_the_arguments_is_refused_and_not_run(argument, tmp_path):
    target = tmp_path / "written"
    with pytest.raises(Malformed):
        parse_call("aten.relu.default", f"(({argument.replace('PATH', repr(str(target)))},), {{}})")
    assert not target.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("((T([2, 3], f16),", "cut off"),
        ("T([2], f16)", "not a pair"),
        ("((T([-2], f16),), {})", "whole numbers"),
        ("((T([2], f17),), {})", "f17"),
        ("((T([2]),), {})", "a shape and a dtype"),
        ("((T([2], f16, stride=(1, 1)),), {})", "does not fit the shape"),
        ("((9 ** 9 ** 9,), {})", "is not a tensor"),
        (f"(({'9' * 30},), {{}})", "64 bits"),
        ("((), {**x})", "not a string"),
        ("(" * 5000, "cut off"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_arguments_are_refused_with_the_cause(arguments, cause):
    with pytest.raises(Malformed, match=cause):
        parse_call("aten.relu.default", arguments)
