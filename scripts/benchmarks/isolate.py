"""What `--isolate test` adds to each of 36 small torch tests. Each suite takes 1 to 2 minutes."""

from __future__ import annotations

import importlib.util

from .harness import ANY_STATUS, PYTEST, SHARDCTL, WITH_BYTECODE, Bench, Skipped

# The optimizer is here on purpose. Torch imports much of itself only when one is first made, which
# plain pytest does once, and an isolated test may do every time.
SOURCE = """
import pytest, torch
from torch import nn

pytestmark = pytest.mark.parametrize("size", [4, 16, 64])

def test_matmul(size):
    values = torch.randn(size, size)
    torch.testing.assert_close(values @ torch.eye(size), values)

def test_softmax(size):
    assert torch.allclose(torch.randn(size, size).softmax(-1).sum(-1), torch.ones(size))

def test_sort(size):
    assert torch.randperm(size).sort().values.equal(torch.arange(size))

def test_solve(size):
    values = torch.randn(size, 1)
    assert torch.allclose(torch.linalg.solve(2 * torch.eye(size), values), values / 2)

def test_gradient(size):
    values = torch.randn(size, requires_grad=True)
    values.square().sum().backward()
    assert torch.allclose(values.grad, 2 * values)

def test_linear(size):
    assert nn.Linear(size, 3)(torch.randn(5, size)).shape == (5, 3)

def test_convolution(size):
    assert nn.Conv2d(3, 8, 3, padding=1)(torch.randn(2, 3, size, size)).shape == (2, 8, size, size)

def test_layer_norm(size):
    assert nn.LayerNorm(size)(torch.randn(5, size)).mean().abs() < 1e-4

def test_attention(size):
    tokens = torch.randn(6, 2, size)
    assert nn.MultiheadAttention(size, 2)(tokens, tokens, tokens)[0].shape == tokens.shape

def test_embedding(size):
    assert nn.Embedding(10, size)(torch.tensor([1, 2])).shape == (2, size)

def test_save_and_load(size, tmp_path):
    values = torch.randn(size)
    torch.save(values, tmp_path / "values.pt")
    assert torch.load(tmp_path / "values.pt").equal(values)

def test_optimizer_step(size):
    weights = nn.Parameter(torch.ones(size))
    optimizer = torch.optim.SGD([weights], lr=0.5)
    weights.sum().backward()
    optimizer.step()
    assert weights.eq(0.5).all()
"""

SUITES = {"lazy": "", "preloaded": "import torch._dynamo, torch.distributed.tensor"}
"""The conftest.py. The second imports what torch would otherwise import within a test."""


def run(bench: Bench, conftest: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise Skipped("torch is not installed")
    (bench.scratch / "pytest.ini").write_text("[pytest]\n")
    (bench.scratch / "test_torch.py").write_text(SOURCE)
    (bench.scratch / "conftest.py").write_text(conftest)
    plain = [*PYTEST, "-q"]
    isolated = [*SHARDCTL, "run", "--isolate=test", "--", "-q"]
    tests = bench.time(plain, env=WITH_BYTECODE).passed
    bench.time([*SHARDCTL, "run", "--", "-q"], env=WITH_BYTECODE)

    def seconds(name: str, command: list[str]) -> float:
        return bench.time(command, env=WITH_BYTECODE, ok=ANY_STATUS).if_passed(name, tests)

    medians = bench.side_by_side(
        {
            "pytest": lambda: seconds("pytest", plain),
            "shardctl": lambda: seconds("shardctl", isolated),
        }
    )
    added = (medians["shardctl"] - medians["pytest"]) / tests
    bench.figure(f"time added to each of {tests} tests", added, " s", at_most=0.1)
