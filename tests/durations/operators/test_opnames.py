import pytest

from shardctl.durations.operators.opnames import OpName, read_op_name


@pytest.mark.parametrize(
    ("test", "parts"),
    [
        (
            "test_vmapvjpvjp_nn_functional_conv2d_cuda_float32",
            "vmapvjpvjp nn_functional_conv2d cuda float32",
        ),
        (
            "test_quick_core_backward_split_cuda_float64 (__main__.TestDecompCUDA)",
            "quick_core_backward split cuda float64",
        ),
        ("t.py::TestDecompCPU::test_quick_add_cpu_bool", "quick add cpu bool"),
        (
            "t.py::TestTraceCPU::test_replay_mm_cpu_bfloat16[2x3_cuda_int8]",
            "replay mm cpu bfloat16",
        ),
        (
            "test_comprehensive___radd___cuda_float8_e4m3fn",
            "comprehensive __radd__ cuda float8_e4m3fn",
        ),
        ("t.py::TestCommonCUDA::test_dtypes_svd_cuda", "dtypes svd cuda other"),
        ("test_unheard_of_linalg_qr_mps_float16", "unheard_of linalg_qr mps float16"),
        ("test_addmm_cuda_int8_float32", "other addmm cuda int8"),
        ("test_elementwise_add_op", "other elementwise_add other other"),
        ("legacy/test_relu_op.py::TestRelu::test_check_output", "other relu other other"),
    ],
)
def test_a_name_gives_its_parts(test, parts):
    assert read_op_name(test) == OpName(*parts.split())


def test_a_description_is_no_operator_but_keeps_its_device_and_dtype():
    name = read_op_name("t.py::TestTorchCUDA::test_grad_scaling_state_cuda_float16")
    assert name == OpName(device="cuda", dtype="float16")


@pytest.mark.parametrize("test", ["", "t.py::test_login", "test_cuda", "test_" + "_cpu" * 5000])
def test_other_names_count_under_other(test):
    assert read_op_name(test) == OpName()
