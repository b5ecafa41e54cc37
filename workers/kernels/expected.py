"""Where torch is known to disagree with itself."""

from __future__ import annotations

import re

# Keys are regular expressions for a test's name after "test_". An entry names the device on
# which it was seen, unless its cause lies in code that all devices share.
EXPECTED_FAILURES = {
    r"comprehensive_(div_trunc_rounding|fmod)_(cpu|cuda)_b?float16": (
        "the native kernel rounds the quotient to 16 bits before it truncates, and is off by one"
    ),
    r"comprehensive_nn_functional_soft_margin_loss_(cpu|cuda)_float16": (
        "the native kernel's exp overflows in float16; the decomposition works in float32"
    ),
    r"comprehensive_nn_functional_binary_cross_entropy_cpu_float16": (
        "the native gradient is not finite at 0 and 1, where its epsilon vanishes in float16"
    ),
    r"(comprehensive|replay)_(nn_functional_grid_sample|grid_sampler_2d)_cpu_b?float16": (
        "the native kernel computes its coordinates in 16 bits"
    ),
    r"comprehensive_nn_functional_scaled_dot_product_attention_cpu_\w+": (
        "the decomposition returns the attention weights where the kernel returns a logsumexp"
    ),
    r"comprehensive_linspace(_tensor_overload)?_(cpu|cuda)_u?int\d+": (
        "with fractional bounds, the decomposition and the kernel give different integers"
    ),
    r"comprehensive_logspace(_tensor_overload)?_cuda_int(16|32|64)": (
        "the decomposition and the kernel truncate their powers to different integers"
    ),
    r"comprehensive_nn_functional_nll_loss_cuda_\w+": (
        "without a reduction, torch 2.11's 2-d kernel leaves its total weight uninitialised"
    ),
    r"comprehensive_nn_functional_(interpolate_bi(linear|cubic)|upsample_bilinear)_cpu_uint8": (
        "the fixed-point kernel and the decomposition round differently"
    ),
    r"quick_core_backward_nn_functional_max_unpool\dd_(cpu|cuda)_float64": (
        "where indices repeat, the gradient also goes to the inputs that were overwritten"
    ),
    r"vmap[vj][jv]pvjp_(to|bfloat16|c?half|c?float|c?double)_(cpu|cuda)_float32": (
        "under vmap, a conversion to channels_last counts the batch as a dimension and raises"
    ),
    r"vmapvjpvjp_\w+_(batch|instance|layer)_norm(_legit|_without_cudnn)?_(cpu|cuda)_float32": (
        "the double backward raises when only some of its operands are batched"
    ),
    r"vmapvjpvjp_to_sparse_(cpu|cuda)_float32": (
        "the batching fallback takes a view of a sparse tensor and raises"
    ),
}

# How many times its family's tolerance a test is allowed, and why.
WIDER_TOLERANCES = {
    r"comprehensive_nn_functional_layer_norm_(cpu|cuda)_float32": (
        8,
        "a row without variance multiplies rounding errors by 1 / sqrt(eps)",
    ),
    r"comprehensive_nn_functional_group_norm_cuda_float32": (
        8,
        "a group of two elements has little variance, which multiplies rounding errors",
    ),
    r"comprehensive_nn_functional_multi_head_attention_forward_cuda_float32": (
        16,
        "the gradient of a saturated softmax is the small difference of large terms",
    ),
    r"rnn_decomp_module_nn_RNN_train_mode_cuda_float32": (
        4,
        "cuDNN's rounding differs from the decomposition's, and grows over steps and layers",
    ),
    r"vmapvjpvjp_linalg_householder_product_cpu_float32": (
        16,
        "the derivative inverts the reflections, which random samples leave ill-conditioned",
    ),
    r"vmapvjpvjp_linalg_householder_product_cuda_float32": (
        64,
        "as on the CPU, and a GPU has exceeded the CPU's tolerance",
    ),
    r"replay_(convolution|max_pool2d_with_indices)_backward_cpu_b?float16": (
        8,
        "the CPU kernel adds up partial gradients in 16 bits",
    ),
    r"replay_(embedding_dense|native_layer_norm)_backward_cpu_b?float16": (
        16,
        "the CPU kernel adds up thousands of rows in 16 bits",
    ),
}


def expected_failure(test: str) -> str | None:
    """Why this test is expected to fail, if it is."""
    for pattern, reason in EXPECTED_FAILURES.items():
        if _matches(pattern, test):
            return reason
    return None


def slack(test: str) -> float:
    """How many times its family's tolerance this test is allowed."""
    for pattern, (factor, _reason) in WIDER_TOLERANCES.items():
        if _matches(pattern, test):
            return factor
    return 1.0


def _matches(pattern: str, test: str) -> bool:
    return re.fullmatch(f"test_(?:{pattern})", test) is not None
