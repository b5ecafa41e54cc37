"""Where a store is: in a file, or under a URL. `backends.open_store` reads and writes either."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ..errors import ShardctlError, quote

_SCHEMES = ("s3", "gs", "file")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_MISTYPED_URL = re.compile(
    rf"[\"']?(?:{'|'.join(_SCHEMES)})(?::|;/|//)|[\"']?[A-Za-z][\w+.-]+:[/\\]", re.I
)
"""Nobody means a file by ``s3:/team/a``, ``s3//team/a`` or a URL that has kept its quotes."""
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_URL_HINT = "write it as s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or file:///FOLDER"


@dataclass(frozen=True)
class StoreUrl:
    """A folder of objects. It holds no credentials, so it can be shown anywhere."""

    scheme: str
    bucket: str
    """Empty for ``file``."""
    folder: str
    """Without a slash at either end."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.folder}".removesuffix("/")


StoreLocation = Path | StoreUrl


class StoreUnavailable(ShardctlError):
    """A store under a URL cannot be used now. That may cost a run its balance, and nothing more."""


def is_local(location: StoreLocation) -> bool:
    """Whether a store is a plain file, which needs no network and which no other job changes."""
    return isinstance(location, Path)


def is_url(text: str) -> bool:
    """Whether a text is meant as a URL, even if it is mistyped."""
    text = text.strip()
    return bool(_URL.match(text) or _MISTYPED_URL.match(text))


def parse_location(text: str, here: Path = Path()) -> StoreLocation:
    """Read the value of ``--store``. A relative path starts at `here`.

    No error repeats the URL, which could hold a secret.
    """
    if not is_url(text):
        return here / text
    match = _URL.match(text.strip())
    if match is None:
        raise ShardctlError(
            "the store's location looks like a mistyped URL",
            hint=f"{_URL_HINT}; begin a file of such a name with ./",
        )
    scheme = match[1].lower()
    rest = match[2]
    if scheme not in _SCHEMES:
        raise ShardctlError(f"a store's URL cannot begin with {quote(scheme, 30)}", hint=_URL_HINT)
    if scheme == "file":
        return _parse_file_url(rest)
    if re.search(r"[@?#]", rest):
        raise ShardctlError(
            "a store's URL takes no credentials or options",
            hint="set the cloud's variables instead, such as AWS_ACCESS_KEY_ID or AWS_ENDPOINT_URL",
        )
    bucket, _, folder = rest.partition("/")
    if not _BUCKET.fullmatch(bucket):
        raise ShardctlError("the store's URL names no valid bucket", hint=_URL_HINT)
    return StoreUrl(scheme, bucket, _checked_folder(folder))


def _parse_file_url(rest: str) -> StoreLocation:
    """A URL that ends in ``.json`` names a store's file. Any other names a folder of objects."""
    host, _, path = rest.partition("/")
    if host not in ("", "localhost") or re.search(r"[?#]", path) or not path.strip("/"):
        raise ShardctlError("a file:// URL takes an absolute path and nothing else", hint=_URL_HINT)
    path = unquote(path)
    if path.endswith(".json"):
        return Path("/", path)
    return StoreUrl("file", "", _checked_folder(path))


def _checked_folder(folder: str) -> str:
    parts = [part for part in folder.split("/") if part]
    if "." in parts or ".." in parts or not folder.isprintable():
        raise ShardctlError(
            "the folder in the store's URL has a dot for a name, or a control character",
            hint=_URL_HINT,
        )
    return "/".join(parts)
