"""JSON timing files other than plain numbers by name, told apart by their shape."""

from __future__ import annotations

from typing import Any

from .. import jsonio
from ..errors import quote
from ..store.plain import SHAPE_HINT, convert
from . import pytorch
from .reading import PLAIN, InputFile, Reading


def read(source: InputFile, text: str) -> Reading:
    """Read `text`, which is the JSON in the source without any other text around it."""
    content = jsonio.decode(text.encode(), source.path)
    if isinstance(content, list):
        return Reading("pytest-split list", convert(_pairs(source, content), source.path))
    if isinstance(content, dict):
        if pytorch.lists_disabled_tests(content):
            raise source.error(
                "is PyTorch's list of disabled tests, which holds no timings",
                hint="give slow-tests.json, test-times.json or test-class-times.json",
            )
        if reading := pytorch.read(source, content):
            return reading
    return Reading(PLAIN, convert(content, source.path))


def _pairs(source: InputFile, content: list[Any]) -> dict[str, Any]:
    for number, pair in enumerate(content, 1):
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise source.error(
                f"item {number} is {quote(pair, 60)}, not a test name and its duration",
                hint=SHAPE_HINT,
            )
    return dict(content)
