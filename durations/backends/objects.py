"""The objects under a URL: every call to obstore, each within a bounded wait.

No text of a library's error is passed on. A server's answer can quote the request, with its
access key and session token.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import ShardctlError, quote
from ..store.location import StoreUnavailable, StoreUrl
from ..units import DURATION_HINT, parse_seconds, show_seconds
from .variables import allows_http, check_variables

if TYPE_CHECKING:
    from obstore.store import ClientConfig, GCSStore, LocalStore, RetryConfig, S3Store

T = TypeVar("T")

TIMEOUT_VARIABLE = "SHARDCTL_STORE_TIMEOUT"
_USUAL_TIMEOUT = 20.0
"""Enough for the largest object of 100,000 tests, about 15 MB, at 10 Mbit/s."""
# More retries outlast a longer fault of the server, and delay every job while the bucket is down.
_RETRIES = 3
_RETRY_SECONDS = 3.0

_STATUS = re.compile(r"status code: (\d{3})")
_SERVER_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}


class Forbidden(StoreUnavailable):
    """The credentials do not allow it."""


class Missing(StoreUnavailable):
    """There is no such object."""


@dataclass(frozen=True)
class ListedObject:
    name: str
    """The name within the store's folder."""
    size: int
    modified: float
    """When it was written, by the server's clock."""


class ObjectClient:
    """Lists, reads, writes and deletes the objects of one store."""

    def __init__(self, url: StoreUrl) -> None:
        try:
            import obstore  # noqa: F401
        except ImportError as error:
            raise ShardctlError(
                f"{url}: a store under a URL needs the package obstore",
                hint="install shardctl again with its extra: pip install 'PATH/shardctl[cloud]'",
            ) from error
        self._url = url
        self._timeout = _timeout()
        self._seconds_waited = 0.0
        self._outage: StoreUnavailable | None = None
        self._try_again_at = -math.inf

    def restart_timeout(self) -> None:
        """Begin an operation. The requests from here on share one timeout."""
        self._seconds_waited = 0.0

    def list(self, folder: str) -> list[ListedObject]:
        """A folder's objects by name. One that comes or goes meanwhile may or may not show."""
        found = self._ask("read", lambda: self._client.list(self._path(folder)).collect())
        listed = []
        for entry in found:
            name = f"{folder}/{entry['path'].rpartition('/')[2]}"
            listed.append(ListedObject(name, entry["size"], entry["last_modified"].timestamp()))
        return sorted(listed, key=lambda entry: entry.name)

    def get(self, name: str) -> bytes:
        return self._ask("read", lambda: bytes(self._client.get(self._path(name)).bytes()), name)

    def put(self, name: str, data: bytes) -> None:
        # In one request, since the parts of a killed upload would stay and cost money.
        self._ask("written", lambda: self._client.put(self._path(name), data, use_multipart=False))

    def create(self, name: str, data: bytes) -> None:
        """Write an object unless its name is taken.

        To learn whose object it is, read it: a request that was sent twice finds the name taken by
        itself.
        """
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        def request() -> None:
            try:
                self._client.put(self._path(name), data, mode="create")
            except (AlreadyExistsError, PreconditionError):
                return

        self._ask("written", request)

    def delete(self, name: str) -> None:
        try:
            self._ask("written", lambda: self._client.delete(self._path(name)), name)
        except Missing:
            return

    def _path(self, name: str) -> str:
        return f"{self._url.folder}/{name}".removeprefix("/")

    def _ask(self, action: str, request: Callable[[], T], name: str | None = None) -> T:
        """Make a request, and turn any failure into `StoreUnavailable`.

        `action` completes "cannot be ...". `name` is that of an object which the request needs.
        """
        from obstore.exceptions import BaseError

        begin = time.monotonic()
        if self._outage is not None and begin < self._try_again_at:
            raise self._outage
        try:
            if self._seconds_waited >= self._timeout:
                raise TimeoutError("timed out")
            return request()
        except (BaseError, OSError, ValueError) as error:
            failure = self._explain(error, action, name)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported.
                raise
            failure = StoreUnavailable(
                f"{self._url}: cannot be {action}: no valid request can be made",
                hint="look for a line break or a space in the credentials and the endpoint",
            )
        finally:
            self._seconds_waited += time.monotonic() - begin
        if not isinstance(failure, Forbidden | Missing):
            # A command asks at several points, and should wait for a dead bucket at only one.
            self._outage = failure
            self._try_again_at = time.monotonic() + 3 * self._timeout
        raise failure

    def _explain(self, error: Exception, action: str, name: str | None) -> StoreUnavailable:
        from obstore.exceptions import NotFoundError, PermissionDeniedError, UnauthenticatedError

        prefix = f"{self._url}: cannot be {action}"
        text = str(error)
        status = _STATUS.search(text)
        code = _SERVER_CODE.search(text)
        detail = f" ({code[1]})" if code else ""
        if name is not None and isinstance(error, FileNotFoundError | NotFoundError):
            return Missing(f"{self._url}/{name}: is missing", hint="restore it, or try again")
        if (
            isinstance(error, PermissionDeniedError | UnauthenticatedError)
            or re.search("Permission denied|Read-only file system", text)
            or (status and status[1] in ("401", "403"))
        ):
            hint = "check the credentials, and what they may do there"
            return Forbidden(f"{prefix}: access is denied{detail}", hint=hint)
        if status:
            hint = "check the bucket's name and region, or try again later"
            return StoreUnavailable(f"{prefix}: the server answers {status[1]}{detail}", hint=hint)
        if self._url.scheme == "file":
            number = re.search(r"os error (\d+)", text)
            reason = os.strerror(int(number[1])) if number else "the file system refuses"
            return StoreUnavailable(f"{prefix}: {reason}", hint="check the folder and the disk")
        if re.search("timed out|TimedOut", text):
            return StoreUnavailable(
                f"{prefix}: no answer within {show_seconds(self._timeout)}",
                hint=f"check the network and the credentials, or raise {TIMEOUT_VARIABLE}",
            )
        return StoreUnavailable(
            f"{prefix}: there is no connection, or there are no usable credentials",
            hint="check the network, the endpoint and the credentials",
        )

    @cached_property
    def _client(self) -> S3Store | GCSStore | LocalStore:
        from obstore.store import GCSStore, LocalStore, S3Store

        scheme = self._url.scheme
        bucket = self._url.bucket
        if scheme == "file":
            return LocalStore()
        check_variables(self._url)
        options: ClientConfig = {"timeout": timedelta(seconds=self._timeout)}
        if allows_http(self._url):
            options["allow_http"] = True
        # A request that has timed out is not repeated, or the wait would be several timeouts.
        retry_timeout = timedelta(seconds=min(_RETRY_SECONDS, self._timeout / 2))
        retries: RetryConfig = {"max_retries": _RETRIES, "retry_timeout": retry_timeout}
        if scheme == "gs":
            return GCSStore(bucket, client_options=options, retry_config=retries)
        provider = self._aws_profile()
        return S3Store(
            bucket, client_options=options, retry_config=retries, credential_provider=provider
        )

    def _aws_profile(self) -> Any:
        """A provider of the keys in ``~/.aws``, which obstore does not read; None if not needed."""
        files = (os.environ.get(name, usual) for name, usual in _AWS_FILES.items())
        has_files = any(os.path.isfile(os.path.expanduser(file)) for file in files)
        variables_decide = "AWS_ACCESS_KEY_ID" in os.environ or "AWS_SKIP_SIGNATURE" in os.environ
        if variables_decide or not has_files:
            return None
        try:
            from obstore.auth.boto3 import Boto3CredentialProvider

            return Boto3CredentialProvider()
        except Exception:  # botocore has many kinds, and their texts quote the files.
            raise StoreUnavailable(
                f"{self._url}: the AWS profile gives no credentials",
                hint="check AWS_PROFILE, log in again, and have shardctl's extra [cloud] installed",
            ) from None


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    if not text:
        return _USUAL_TIMEOUT
    if seconds := parse_seconds(text):
        return seconds
    raise ShardctlError(f"{TIMEOUT_VARIABLE} is {quote(text)}", hint=DURATION_HINT)
