"""Reading ``test_<family>_<operator>_<device>_<dtype>``, as PyTorch names its operator tests."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ..ids import DEVICES, file_of, name_and_class

OTHER = "other"

# Nothing in a name marks where the family ends and the operator begins, so families are listed.
_FAMILIES = """
    comprehensive quick quick_core_backward rnn_decomp_module replay
    variant_consistency_eager variant_consistency_jit jit_alias_remapping nnc_correctness
    vjpvjp jvpvjp vmapvjp vmapjvp vjpvmap vmapvjpvjp vmapjvpvjp vmapjvpall vmap_exhaustive
    vmapvjp_has_batch_rule vmapjvpall_has_batch_rule op_has_batch_rule vmap_autograd_grad
    fn_grad fn_gradgrad fn_fail_gradgrad fn_fwgrad_bwgrad inplace_grad inplace_gradgrad
    forward_mode_AD inplace_forward_mode_AD noncontiguous_samples non_standard_bool_values
    compare_cpu numpy_ref python_ref python_ref_meta python_ref_errors python_ref_torch_fallback
    python_ref_executor complex_half_reference_testing multiple_devices out_warning
    conj_view neg_view neg_conj_view cow_input fake_autocast pointwise_ops schema_correctness
    fake_crossref_backward_amp fake_crossref_backward_no_amp meta_outplace meta_inplace
    dispatch_meta_outplace dispatch_meta_inplace dispatch_symbolic_meta_outplace
    dispatch_symbolic_meta_inplace dispatch_symbolic_meta_outplace_all_strides
    aot_autograd_exhaustive aot_autograd_symbolic_exhaustive make_fx_exhaustive
    make_fx_fake_exhaustive make_fx_symbolic_exhaustive make_fx_symbolic_exhaustive_inplace
    make_fx_symbolic_exhaustive_out reference_numerics reference_numerics_normal
    reference_numerics_small reference_numerics_large reference_numerics_extremal
"""
# Everyday words, which are families only in these classes.
_PLAIN_FAMILIES = {
    "TestCommon": "out dtypes errors",
    "TestOperators": "grad vjp jvp",
    "TestCompositeCompliance": "operator backward forward_ad view_replay",
    "TestFakeTensor": "fake",
    "TestModule": "forward grad gradgrad memory_format non_contiguous_tensors cpu_gpu_parity",
}

_DTYPE = r"(?:b?float|u?int|complex|qu?int)\d+(?:_e\dm\d[a-z]*)?|bool"
_PYTORCH = re.compile(rf"test_(.+)_({DEVICES})(?:_({_DTYPE})(?:_(?:{_DTYPE}))*)?")
_NAMESPACE = re.compile(r"(?:^|_)((?:_refs|nn_functional|linalg|fft|special)_.+)")
_PADDLE = re.compile(r"test_(\w+)_op")
_WITHOUT_DEVICE = re.compile(r"test_(\w+?)(?:_op_\w+)?")
_LONGEST_NAME = 300


class OpName(NamedTuple):
    """The parts of an operator test's name. One that the name does not give is `OTHER`."""

    family: str = OTHER
    operator: str = OTHER
    device: str = OTHER
    dtype: str = OTHER
    backward: bool = False
    """The test is of the operator's gradient, as a name map has told."""


IsKnown = Callable[[str], bool]
"""Whether a name map lists this operator, which then needs no family or suffix to be found."""


def _never_known(name: str) -> bool:
    return False


def read_op_name(test: str, is_known: IsKnown = _never_known) -> OpName:
    """The parts of a pytest id, of a bare name, or of unittest's ``name (module.Class)``."""
    name, owner = name_and_class(test)
    function = name.partition("[")[0]
    found, _ = _read(function, owner, is_known)
    if found.operator == OTHER and "::" in test:
        # PaddlePaddle names the file after the operator, and the tests in it after their checks.
        stem = file_of(test).rpartition("/")[2].removesuffix(".py")
        if match := _PADDLE.fullmatch(stem):
            return found._replace(operator=match[1])
    return found


def operator_span(name: str, is_known: IsKnown) -> tuple[int, int] | None:
    """Where the operator stands in the name of a function or a file."""
    found, end = _read(name, None, is_known)
    return None if found.operator == OTHER else (end - len(found.operator), end)


def _read(name: str, owner: str | None, is_known: IsKnown) -> tuple[OpName, int]:
    """The parts, and where the operator ends. An `owner` of None stands for any class."""
    if len(name) > _LONGEST_NAME:
        return OpName(), 0
    if match := _PYTORCH.fullmatch(name):
        stem, device, dtype = match.groups()
        if owner:
            owner = owner.removesuffix(device.upper())
        bare = stem.removesuffix("_op")
        if is_known(bare):
            return OpName(OTHER, bare, device, dtype or OTHER), match.start(1) + len(bare)
        family, operator = _family_and_operator(stem, owner, has_dtype=bool(dtype))
        return OpName(family, operator, device, dtype or OTHER), match.end(1)
    if match := _PADDLE.fullmatch(name):
        return OpName(operator=match[1]), match.end(1)
    match = _WITHOUT_DEVICE.fullmatch(name)
    if match and is_known(match[1]):
        return OpName(operator=match[1]), match.end(1)
    return OpName(), 0


def _family_pattern(words: str) -> re.Pattern[str]:
    """A pattern for ``<family>_<operator>`` that takes the longest of these families."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    return re.compile(f"({'|'.join(longest_first)})_(.+)")


_FAMILY = _family_pattern(_FAMILIES)
_FAMILY_BY_CLASS: dict[str | None, re.Pattern[str]] = {
    owner: _family_pattern(f"{_FAMILIES} {words}") for owner, words in _PLAIN_FAMILIES.items()
}
# "" is for a name that came without its class, and None for a name in any class.
_FAMILY_BY_CLASS[""] = _family_pattern(f"{_FAMILIES} {_PLAIN_FAMILIES['TestOperators']}")
_FAMILY_BY_CLASS[None] = _family_pattern(" ".join([_FAMILIES, *_PLAIN_FAMILIES.values()]))


def _family_and_operator(stem: str, owner: str | None, *, has_dtype: bool) -> tuple[str, str]:
    if match := _FAMILY_BY_CLASS.get(owner, _FAMILY).fullmatch(stem):
        return match[1], match[2]
    if match := _NAMESPACE.search(stem):
        return stem[: match.start()] or OTHER, match[1]
    # One word before a dtype is an operator (test_addmm_cuda_float32); more are a description.
    if has_dtype and "_" not in stem:
        return OTHER, stem
    return OTHER, OTHER
