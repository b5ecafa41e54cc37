"""Taking secrets out of the events of a run."""

from __future__ import annotations

from ...durations.secrets import MASK, Secrets, is_secret_name
from .events import Problem, Started, TryResult, Uncollected


def has_free_text(event: object) -> bool:
    """Whether an event needs masking. Finding the secrets takes longer than a quick test."""
    if isinstance(event, TryResult):
        return bool(event.message or event.detail or event.properties)
    return isinstance(event, Uncollected | Problem)


def mask_event(event: object, secrets: Secrets) -> None:
    """Mask an event in place. Test ids are left alone: they are masked as they are collected."""
    if isinstance(event, Started):
        event.arguments = secrets.in_arguments(event.arguments)
        event.selection = secrets.in_selection(event.selection)
    if isinstance(event, TryResult | Uncollected | Problem):
        event.message = secrets.in_text(event.message)
        event.detail = secrets.in_text(event.detail)
    if isinstance(event, TryResult):
        event.properties = [
            (name, MASK if is_secret_name(name) else secrets.in_data(value))
            for name, value in event.properties
        ]
