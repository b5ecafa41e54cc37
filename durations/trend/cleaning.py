"""Taking secrets out of the trend."""

from __future__ import annotations

from msgspec.structs import replace

from ..secrets import Secrets
from .records import Trend


def mask_trend(trend: Trend, secrets: Secrets) -> None:
    """The weeks need nothing: they have only the tests of a store, which was masked when saved."""
    trend.rises = [replace(rise, test=secrets.in_test_id(rise.test)) for rise in trend.rises]
