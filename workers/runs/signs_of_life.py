"""When silent logs get a further line, so that they tell how long a killed shard had run."""

from __future__ import annotations

from dataclasses import dataclass

_SHARE_OF_ATTEMPT = 0.1
"""The longest silence, as a share of the time so far. A killed attempt loses at most this."""
_LEAST_SECONDS = 2.0
_MOST_SECONDS = 120.0
"""Well within the silence after which the dashboard takes another machine's shard for dead."""
_LOOK_SECONDS = 0.25
"""A pool asks after every message, and may have thousands of logs to count the events of."""


@dataclass
class Silence:
    """How long an attempt's logs have not grown."""

    began: float
    """When the attempt began."""
    _events: int = -1
    _since: float = 0.0
    _last_look: float = 0.0

    def is_time_to_look(self, moment: float) -> bool:
        return moment >= self._last_look + _LOOK_SECONDS

    def needs_sign(self, moment: float, events: int) -> bool:
        """`events` is how many the logs have now. The sign is one more, and so ends the silence."""
        self._last_look = moment
        if events != self._events:
            self._events = events
            self._since = moment
        share = (moment - self.began) * _SHARE_OF_ATTEMPT
        longest_silence = min(max(share, _LEAST_SECONDS), _MOST_SECONDS)
        return moment - self._since >= longest_silence
