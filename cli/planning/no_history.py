"""Telling a CI run that it has no history. A lost cache would otherwise only make runs slower."""

from __future__ import annotations

from ...durations.store.location import StoreLocation, is_local
from ...workers.runs.ci import find_pipeline
from ..output.terminal import warn

_NO_HISTORY = (
    "This run has no history, so its shards may be uneven. "
    "That is normal until the main branch has run once."
)
_ON_GITHUB = (
    "GitHub also drops a cache after 7 idle days, and may miss it between a container job and a "
    "plain one. A store under a URL has neither limit: set the input 'store' to s3://BUCKET/FOLDER."
)
_ELSEWHERE = (
    "If it happens again, CI is not keeping the store. "
    "Keep it under a URL instead: set SHARDCTL_STORE to s3://BUCKET/FOLDER."
)


def warn_in_ci_of_no_history(store: StoreLocation) -> None:
    if find_pipeline() is None:
        return
    from ..verdicts import github

    message = _NO_HISTORY
    if is_local(store):
        message += f" {_ON_GITHUB if github.is_github() else _ELSEWHERE}"
    if github.is_github():
        github.announce(message)
    else:
        warn(message)
