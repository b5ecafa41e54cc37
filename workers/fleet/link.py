"""The connection to Redis: clear errors, no credentials in them, and patience with a restart."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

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

_SOCKET_SECONDS = 10
_PAUSE_SECONDS = 0.2
_PASSING = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError)
_PASSING_REPLIES = re.compile("maxmemory|BUSY|MISCONF|NOREPLICAS|MASTERDOWN")
"""A server that is full, busy, unable to save or failing over says so in its reply."""
_DISTINCT_LENGTH = 8
"""A shorter password may be an ordinary word, so it is hidden only as part of a URL."""
_URL_HINT = (
    "write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH, "
    "and percent-encode the password"
)


class Outage(ShardctlError):
    """Redis went away, or lost a run, in the middle of it."""

    exit_code = ExitCode.INCOMPLETE


class Link:
    """Safe to share between threads."""

    def __init__(
        self, url: str, *, patience: float = math.inf, warn: Callable[[str], None] = lambda _: None
    ) -> None:
        self.address = _address(url)
        """Fit to be shown."""
        self.is_closing: Callable[[], bool] = lambda: False
        """Once this holds, an outage is no longer waited out."""
        self.last_trouble = -math.inf
        self._patience, self._warn, self._down = patience, warn, False
        self._secrets = _secrets(url)
        try:
            self.redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=_SOCKET_SECONDS,
                socket_connect_timeout=_SOCKET_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            if self.redis.get_encoder().decode_responses:
                raise ValueError
            self.redis.exists(f"{PREFIX}runs")
        except (ValueError, TypeError):
            raise ShardctlError("--redis has an unknown option or value", hint=_URL_HINT) from None
        except (exceptions.RedisError, OSError) as error:
            raise self._explain(error) from None

    def call(self, action: Callable[[], T]) -> T:
        """Carry out something that does no harm if it arrives twice."""
        deadline = math.inf
        while True:
            try:
                result = action()
            except exceptions.RedisError as error:
                if isinstance(error, exceptions.AuthenticationError) or not _passes(error):
                    raise self._explain(error) from None
                deadline = min(deadline, time.monotonic() + self._patience)
                self._wait(error, deadline)
            else:
                self._down = False
                return result

    def hide(self, text: str) -> str:
        """Text from tests or from the user, without the password."""
        for secret, mask in self._secrets.items():
            text = text.replace(secret, mask)
        return text

    def lost_run(self) -> Outage:
        return Outage(
            f"Redis at {self.address} no longer has the run: its data was lost or has expired",
            hint="run the tests again; with `appendonly yes`, a run outlives a restart of Redis",
        )

    def _wait(self, error: Exception, deadline: float) -> None:
        self.last_trouble = time.monotonic()
        if self.last_trouble > deadline or self.is_closing():
            waited = "" if self.is_closing() else f" for {show_seconds(self._patience)}"
            raise Outage(
                f"Redis at {self.address} has been out of service{waited}: {error}",
                hint="once it is back, the same command with the run's --run-id attaches again",
            ) from None
        if not self._down:
            self._down = True
            self._warn(f"waiting for Redis at {self.address}: {error}")
        time.sleep(_PAUSE_SECONDS)

    def _explain(self, error: Exception) -> ShardctlError:
        if isinstance(error, exceptions.AuthenticationError):
            return ShardctlError(
                f"Redis at {self.address} refused the user name or password",
                hint="give them in the URL: redis://USER:PASSWORD@HOST",
            )
        if isinstance(error, exceptions.ResponseError):
            # The reply to an unknown command quotes its arguments, and that may be AUTH.
            reply = str(error).partition(", with args beginning")[0]
            return ShardctlError(
                f"Redis at {self.address} refused a command: {reply}",
                hint=f"shardctl needs Redis 6.2 or Valkey, scripts, and the keys {PREFIX}*",
            )
        return ShardctlError(
            f"cannot reach Redis at {self.address}: {error}",
            hint="check that it is running there, and whether it expects TLS (rediss://)",
        )


def _passes(error: Exception) -> bool:
    """Whether waiting may help."""
    return isinstance(error, _PASSING) or bool(_PASSING_REPLIES.search(str(error)))


def _secrets(url: str) -> dict[str, str]:
    """The forms in which a URL's passwords may turn up, and what to show instead."""
    parts = urlsplit(url)
    secrets: dict[str, str] = {}
    for password in filter(None, [parts.password, *re.findall("password=([^&]*)", parts.query)]):
        secrets |= {f":{password}@": ":***@", f"password={password}": "password=***"}
        bare = (password, unquote(password))
        secrets |= {each: "***" for each in bare if len(each) >= _DISTINCT_LENGTH}
    # pytest's reports travel as JSON.
    return secrets | {json.dumps(secret)[1:-1]: mask for secret, mask in secrets.items()}


def _address(url: str) -> str:
    """The URL without credentials. No error quotes it: an unescaped password can be anywhere."""
    try:
        parts = urlsplit(url)
        astray = "@" in parts.path + parts.fragment or parts.query.count("@") > (
            "password=" in parts.query
        )
        if parts.scheme == "unix" and parts.path and not astray:
            return f"unix://{parts.path}"
        database = parts.path.strip("/") or "0"
        if parts.scheme in ("redis", "rediss") and parts.hostname and not astray:
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return f"{parts.scheme}://{host}:{parts.port or 6379}/{int(database)}"
    except ValueError:
        pass
    raise ShardctlError("--redis is not a Redis URL", hint=_URL_HINT)
