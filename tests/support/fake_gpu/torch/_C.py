"""Stands in for the one private function of torch's that shardctl calls."""

from . import cuda


def _cuda_hasPrimaryContext(device):
    return device in cuda.contexts
