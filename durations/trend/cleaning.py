"""Taking secrets out of the trend."""

from __future__ import annotations

from msgspec.structs import replace

from ..secrets import Secrets
from .records import Trend


def mask_trend(trend: Trend, secrets: Secrets) -> None:
    """Mask the test ids of the rises. The weeks hold only ids from a store, which are masked."""
    trend.rises = [replace(rise, test=secrets.in_test_id(rise.test)) for rise in trend.rises]
