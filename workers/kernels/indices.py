"""Filling the index arguments of a call with values that its other arguments allow."""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch import Tensor

from .calls import leaves
from .compare import NothingCompared

INDEX_ARGUMENTS = ("index", "indices", "offsets", "target", "mask", "condition")

_PLAIN_DATA = re.compile(
    r"(self|input|other|src|tensors?|values?|fill_value|exponent|min|max|start|end|mat|batch"
    r"|vec|elements|test_elements|out)\d?"
)
"""The names of arguments in which any integer is valid."""
_MASK_DTYPES = (torch.bool, torch.uint8)


def make_valid(operator: str, arguments: dict[str, Any]) -> None:
    """Overwrite the indices among these arguments, in place."""
    name = operator.strip("_").removeprefix("unsafe_")
    if name in ("index", "index_put", "index_put_impl"):
        _fill_advanced_indices(arguments)
    elif name.startswith("embedding"):
        _fill_embedding(arguments)
    elif name.startswith(("nll_loss", "multi_margin_loss")):
        scores = arguments["self"]
        classes = scores.shape[min(1, scores.dim() - 1)]
        _fill_below(arguments["target"], classes)
    elif re.fullmatch(r"(adaptive_)?max_pool\dd(_with_indices)?_backward", name):
        _fill_pooling(name, arguments)
    elif name.startswith("max_unpool"):
        _fill_unpooling(arguments["indices"], arguments["output_size"])
    elif name in ("take", "put"):
        _fill_distinct(arguments["index"], arguments["self"].numel(), 0)
    elif isinstance(arguments.get("index"), Tensor) and "dim" in arguments:
        _fill_along_dimension(name, arguments)
    elif name.startswith(("searchsorted", "bucketize")):
        edges = arguments["boundaries" if name == "bucketize" else "sorted_sequence"]
        _fill(edges, edges.sort().values)
        if arguments.get("sorter") is not None:
            _fill(arguments["sorter"], edges.argsort(stable=True))
    else:
        _refuse_unknown(operator, arguments)


def _refuse_unknown(operator: str, arguments: dict[str, Any]) -> None:
    """Many kernels trust their indices, lengths and pivots: a guess could crash the process."""
    for name, value in arguments.items():
        dtypes = {leaf.dtype for leaf in leaves(value) if isinstance(leaf, Tensor)}
        if dtypes & {torch.int32, torch.int64} and not _PLAIN_DATA.fullmatch(name):
            raise NothingCompared(f"the suite has no rule for valid {name} of {operator}")


def _fill(tensor: Tensor, values: Tensor) -> None:
    """Copy the values in. Unlike `copy_`, this accepts an expanded tensor."""
    # An expanded dimension has the stride 0, and only one element to write.
    stored = tuple(slice(None) if step else slice(1) for step in tensor.stride())
    tensor[stored].copy_(values[stored])


def _fill_below(index: Tensor, limit: int) -> None:
    if index.numel():
        _fill(index, torch.randint(limit, index.shape))


def _fill_distinct(index: Tensor, limit: int, dim: int) -> None:
    """Avoid repeats along `dim` where there is room: which of two writes wins is undefined."""
    _fill_below(index, limit)
    if index.dim() and index.numel():
        rows = index.movedim(dim, -1)
        length = rows.shape[-1]
        steps = torch.randperm(max(limit, length))[:length]
        _fill(rows, (rows[..., :1] + steps) % limit)


def _fill_unpooling(index: Tensor, output_size: list[int]) -> None:
    """Give each element of a plane its own position in the output."""
    plane = index.shape[-len(output_size) :]
    positions = torch.randperm(math.prod(output_size))[: math.prod(plane)]
    _fill(index, positions.view(plane).expand(index.shape))


def _fill_along_dimension(name: str, arguments: dict[str, Any]) -> None:
    index = arguments["index"]
    dim = arguments["dim"]
    shape = arguments["self"].shape if "self" in arguments else arguments["self_sizes"]
    limit = shape[dim] if len(shape) else 1
    if name == "scatter":
        _fill_distinct(index, limit, dim)
    elif name == "index_copy":
        _fill_distinct(index, limit, 0)
    else:
        _fill_below(index, limit)


def _fill_embedding(arguments: dict[str, Any]) -> None:
    rows = arguments.get("num_weights") or len(arguments.get("weight", arguments.get("self", ())))
    _fill_below(arguments["indices"], rows)
    if arguments.get("maximum_indices") is not None:
        _fill_below(arguments["maximum_indices"], rows)
    if arguments.get("bag_size") is not None:
        arguments["bag_size"].clamp_(min=1)
    offsets = arguments.get("offsets")
    if offsets is None:
        return
    # The bags get equal shares of the indices.
    total = arguments["indices"].numel()
    bags = len(offsets) - 1 if arguments.get("include_last_offset") else len(offsets)
    _fill(offsets, torch.arange(len(offsets)) * total // max(bags, 1))
    bag_of_index = arguments.get("offset2bag")
    if bag_of_index is not None and bag_of_index.numel():
        _fill(bag_of_index, torch.bucketize(torch.arange(total), offsets, right=True) - 1)


def _fill_pooling(name: str, arguments: dict[str, Any]) -> None:
    """A pooling gradient needs the places that the forward pass chose."""
    forward = getattr(torch.ops.aten, name.removesuffix("_backward"))
    image = arguments["self"].float()
    chosen = arguments["indices"]
    if name.startswith("adaptive"):
        spatial_dims = 2 if "2d" in name else 3
        window = [chosen.shape[-spatial_dims:]]
    else:
        keys = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
        window = [arguments[key] for key in keys]
    _fill(chosen, forward(image, *window)[1])


def _fill_advanced_indices(arguments: dict[str, Any]) -> None:
    """Fill the indices of ``x[i, j]``. Each takes a dimension, and a mask as many as it has."""
    shape = arguments["self"].shape
    overwrites = "values" in arguments and not arguments.get("accumulate")
    dim = 0
    for index in arguments["indices"]:
        if index is None:  # It stands for a whole dimension.
            dim += 1
        elif index.dtype in _MASK_DTYPES:
            dim += index.dim()
            _fill_mask(index, arguments.get("values"), len(shape) - dim)
        else:
            if overwrites and index.numel() <= shape[dim]:
                distinct = torch.randperm(shape[dim])[: index.numel()]
                _fill(index, distinct.view(index.shape))
            else:
                _fill_below(index, shape[dim])
            dim += 1


def _fill_mask(mask: Tensor, values: Tensor | None, trailing: int) -> None:
    """Select as many places as there are values. `trailing` dimensions follow the mask's."""
    if values is None or values.dim() <= trailing:
        return
    count = values.shape[-trailing - 1]
    if count != 1:  # A single value is broadcast to any number of places.
        order = torch.randperm(math.prod(mask.shape)).view(mask.shape)
        _fill(mask, order < count)
