"""The connection to Redis: clear errors, no credentials in them, and patience with a restart."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...durations.errors import ShardctlError
from ...durations.units import show_seconds
from ...scheduler.results.verdict import ExitCode

T = TypeVar("T")

PREFIX = "shardctl:"
KEEP_SECONDS = 3 * 24 * 3600
"""No key outlives its last change by more than this."""

SOCKET_SECONDS = 10

_PAUSE_SECONDS = 0.2
_TRANSIENT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.WatchError,
)
_TRANSIENT_REPLIES = re.compile(
    "maxmemory|BUSY|MISCONF|NOREPLICAS|READONLY|LOADING|Link with MASTER"
)
"""A server that is full, busy, unable to save or failing over says so in its reply.

redis-py has a class for some of these, but none where Redis 6.2 reports them for a transaction.
"""
_DISTINCT_LENGTH = 8
"""A shorter password may be an ordinary word, so it is hidden only as part of a URL."""
_URL_HINT = (
    "write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH, "
    "and percent-encode the password"
)


class Outage(ShardctlError):
    """Redis went away, or lost a run, in the middle of it."""

    exit_code = ExitCode.INCOMPLETE


class RedisLink:
    """A connection whose commands wait out an outage. It is safe to share between threads."""

    def __init__(
        self,
        server: str | redis.Redis,
        *,
        patience: float = math.inf,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`server` is a URL, or the connection that ``rq worker`` has made.

        `patience` is how many seconds of an outage a command waits out.
        """
        url = server if isinstance(server, str) else _url_of(server)
        self.address = _address(url)
        """The URL without its credentials, fit to be shown."""
        self.is_closing: Callable[[], bool] = lambda: False
        """Once this holds, an outage is no longer waited out."""
        self.last_trouble = -math.inf
        """When a command last failed, by the monotonic clock."""
        self._patience = patience
        self._warn = warn
        self._has_warned = False
        self._masks = _masks(url)
        try:
            self.redis: Any = redis.Redis.from_url(url) if isinstance(server, str) else server
            if self.redis.get_encoder().decode_responses:  # All code here expects bytes.
                raise ValueError
            _set_timeouts(self.redis)
            self.redis.exists(f"{PREFIX}runs")  # This tries the address, the login and the rights.
        except (ValueError, TypeError):
            raise ShardctlError("--redis has an unknown option or value", hint=_URL_HINT) from None
        except (exceptions.RedisError, OSError) as error:
            raise self._explain(error) from None

    def call(self, action: Callable[[], T]) -> T:
        """Carry out an action, and repeat it until an outage is over.

        The server may have done a write whose answer was lost, so repeating must do no harm.
        """
        deadline = math.inf
        while True:
            try:
                result = action()
            except exceptions.RedisError as error:
                if isinstance(error, exceptions.AuthenticationError) or not _is_transient(error):
                    raise self._explain(error) from None
                deadline = min(deadline, time.monotonic() + self._patience)
                self._wait(error, deadline)
            else:
                self._has_warned = False
                return result

    def transact(self, watched: Sequence[str], write: Callable[[Any], T]) -> T:
        """`write` gets a pipeline, and is called anew if a watched key changes meanwhile."""
        result: T = self.call(
            lambda: self.redis.transaction(write, *watched, value_from_callable=True)
        )
        return result

    def reconnect(self) -> None:
        """After a failover the old primary stays up, and only a new connection leaves it."""
        self.redis.connection_pool.disconnect(inuse_connections=False)

    def hide(self, text: str) -> str:
        """Text from tests or from the user, without the password."""
        for secret, mask in self._masks.items():
            text = text.replace(secret, mask)
        return text

    def lost_run(self) -> Outage:
        """The error for a run whose keys are missing."""
        return Outage(
            f"Redis at {self.address} no longer has the run: its data was lost, was evicted or "
            "has expired",
            hint="run the tests again; with `appendonly yes` a run outlives a restart of Redis, "
            "and with `maxmemory-policy noeviction` a lack of memory",
        )

    def _wait(self, error: Exception, deadline: float) -> None:
        """Pause before the next try, or raise `Outage` if there is to be none."""
        self.last_trouble = time.monotonic()
        self.reconnect()
        if self.last_trouble > deadline or self.is_closing():
            waited = "" if self.is_closing() else f" for {show_seconds(self._patience)}"
            raise Outage(
                f"Redis at {self.address} has been out of service{waited}: {_server_reply(error)}",
                hint="once it is back, the same command with the run's --run-id attaches again",
            ) from None
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"waiting for Redis at {self.address}: {_server_reply(error)}")
        time.sleep(_PAUSE_SECONDS)

    def _explain(self, error: Exception) -> ShardctlError:
        if isinstance(error, exceptions.AuthenticationError):
            return ShardctlError(
                f"Redis at {self.address} refused the user name or password",
                hint="give them in the URL: redis://USER:PASSWORD@HOST",
            )
        if isinstance(error, exceptions.ResponseError):
            return ShardctlError(
                f"Redis at {self.address} refused a command: {_server_reply(error)}",
                hint=f"shardctl needs Redis 6.2 or Valkey, and the rights ~{PREFIX}* +@all "
                "-@dangerous",
            )
        return ShardctlError(
            f"cannot reach Redis at {self.address}: {error}",
            hint="check that it is running there, and whether it expects TLS (rediss://)",
        )


def _is_transient(error: Exception) -> bool:
    """Whether waiting may help."""
    return isinstance(error, _TRANSIENT_ERRORS) or bool(
        _TRANSIENT_REPLIES.search(_server_reply(error))
    )


def _server_reply(error: Exception) -> str:
    """The server's words, without the command that they quote: its arguments may be secret."""
    reply = str(error).rpartition("of pipeline caused error: ")[2]
    return reply.partition(", with args beginning")[0]


def _set_timeouts(connection: Any) -> None:
    """Set timeouts, and no retries: only the caller of `call` knows what may arrive twice."""
    settings = connection.connection_pool.connection_kwargs
    for name in ("socket_timeout", "socket_connect_timeout"):
        settings[name] = settings.get(name) or SOCKET_SECONDS
    connection.set_retry(Retry(NoBackoff(), 0))


def _url_of(connection: Any) -> str:
    """A URL with a connection's address and password. Sentinel's service stands for the host."""
    pool = connection.connection_pool
    settings = pool.connection_kwargs
    login = f":{quote(settings['password'], safe='')}@" if settings.get("password") else ""
    if "path" in settings:
        return f"unix://{login}{quote(os.path.abspath(settings['path']))}"
    host = settings.get("host") or getattr(pool, "service_name", "localhost")
    return f"redis://{login}{_in_url(host)}:{settings.get('port', 6379)}/{settings.get('db', 0)}"


def _masks(url: str) -> dict[str, str]:
    """The forms in which a URL's passwords may turn up, and what to show instead."""
    parts = urlsplit(url)
    passwords = [parts.password, *re.findall("password=([^&]*)", parts.query)]
    masks: dict[str, str] = {}
    for password in filter(None, passwords):
        masks[f":{password}@"] = ":***@"
        masks[f"password={password}"] = "password=***"
        for bare in (password, unquote(password)):
            if len(bare) >= _DISTINCT_LENGTH:
                masks[bare] = "***"
    # pytest's reports travel as JSON, which escapes some characters.
    escaped = {json.dumps(secret)[1:-1]: mask for secret, mask in masks.items()}
    return masks | escaped


def _address(url: str) -> str:
    """The URL without credentials. No error quotes it: an unescaped password can be anywhere."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if not _has_unescaped_password(parts):
            if parts.scheme == "unix" and parts.path:
                return f"unix://{parts.path}"
            if parts.scheme in ("redis", "rediss") and parts.hostname:
                database = int(parts.path.strip("/") or "0")
                return f"{parts.scheme}://{_in_url(parts.hostname)}:{parts.port or 6379}/{database}"
    raise ShardctlError("--redis is not a Redis URL", hint=_URL_HINT)


def _has_unescaped_password(parts: SplitResult) -> bool:
    """A "/", "?" or "#" in a password ends the host early, and the "@" then lies beyond it."""
    if "@" in parts.path or "@" in parts.fragment:
        return True
    allowed_in_query = 1 if "password=" in parts.query else 0
    return parts.query.count("@") > allowed_in_query


def _in_url(host: str) -> str:
    """An IPv6 address needs brackets."""
    return f"[{host}]" if ":" in host else host
