"""Checking a cloud's variables, since the client panics on one that makes no valid request.

No message shows a value, which could be a secret.
"""

from __future__ import annotations

import os
import re
from urllib.parse import urlsplit

from ..store.location import StoreUnavailable, StoreUrl

_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
}
_HEADER_VARIABLES = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    ),
    "gs": ("GOOGLE_BEARER_TOKEN",),
}
"""These end up in a request's headers or its signature."""
_STRAY_CHARACTER = re.compile(r"[\x00-\x1f\x7f]|^ | $")
_ENDPOINT = re.compile(r"https?://[\w.:@%~\[\]-]+(/[\w.:@%~+=/-]*)?", re.ASCII | re.IGNORECASE)


def check_variables(url: StoreUrl) -> None:
    for name in (*_HEADER_VARIABLES[url.scheme], *_ENDPOINT_VARIABLES[url.scheme]):
        if _STRAY_CHARACTER.search(os.environ.get(name, "")):
            raise StoreUnavailable(
                f"{url}: cannot be reached: {name} has a line break or a stray space",
                hint="set it again without that",
            )
    for name in _ENDPOINT_VARIABLES[url.scheme]:
        if name in os.environ and not _is_endpoint(os.environ[name]):
            raise StoreUnavailable(
                f"{url}: cannot be reached: {name} is no URL",
                hint="write it as https://HOST or http://HOST:PORT, or unset it",
            )


def allows_http(url: StoreUrl) -> bool:
    endpoints = (os.environ.get(name, "") for name in _ENDPOINT_VARIABLES[url.scheme])
    return any(endpoint.lower().startswith("http://") for endpoint in endpoints)


def _is_endpoint(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return bool(_ENDPOINT.fullmatch(text) and parts.hostname) and parts.port != 0
    except ValueError:  # As for a port that is no number.
        return False
