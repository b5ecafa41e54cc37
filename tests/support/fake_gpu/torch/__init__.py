"""Stands in for torch, as far as ``torch.cuda`` goes."""

from . import _C, cuda

__all__ = ["_C", "cuda"]
