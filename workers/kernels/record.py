"""Recording a trace. Run as a module, it prints the suite's own, of a small captioning model."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import Call, DeviceArgument, Symbol, TensorSpec


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Counts the operator calls in a ``with`` block, but for views, which run no kernel."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def __torch_dispatch__(
        self, func: OpOverload[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "aten" and not func.is_view:
            named = {name: _plain(value) for name, value in kwargs.items()}
            call = Call(str(func), tuple(_plain(args)), named)
            self._counts[call.operator][call.inputs] += 1
        return func(*args, **kwargs)

    def text(self) -> str:
        """The recorded calls as a trace, which ``--op-trace`` reads."""
        lines = []
        for operator, counts in sorted(self._counts.items()):
            lines.append(f"Operator: {operator}\n")
            lines += [f"cnt: {count}, {inputs}\n" for inputs, count in counts.items()]
        return "".join(lines)


def _plain(value: Any) -> Any:
    """Turn an argument into the plain data that a trace holds."""
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, Tensor):
        sparse = value.layout != torch.strided
        stride = () if sparse else value.stride()
        return TensorSpec(tuple(value.shape), _plain(value.dtype).name, stride, sparse)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return Symbol(str(value).removeprefix("torch."))
    return DeviceArgument() if isinstance(value, torch.device) else value


class TinyCaptioner(nn.Module):
    """Words attend to the patches of a picture, and predict the next word."""

    def __init__(self, words: int = 500, width: int = 64) -> None:
        super().__init__()
        self.encode_picture = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(4)
        )
        self.embed = nn.Embedding(words, width)
        self.predict = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, words)
        )

    def forward(self, pictures: Tensor, captions: Tensor) -> Tensor:
        patches = self.encode_picture(pictures).flatten(2)
        words = self.embed(captions[:, :-1])
        attention = (words @ patches / patches.shape[1] ** 0.5).softmax(-1)
        scores = self.predict(words + attention @ patches.mT)
        return nn.functional.cross_entropy(scores.flatten(0, 1), captions[:, 1:].flatten())


def own_trace() -> str:
    """The trace of one training step of `TinyCaptioner`."""
    model = TinyCaptioner()
    batch = torch.randn(8, 3, 32, 32), torch.randint(500, (8, 17))
    recorder = Recorder()
    with recorder:
        model(*batch).backward()
    return recorder.text()


if __name__ == "__main__":
    print(own_trace(), end="")
