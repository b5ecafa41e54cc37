"""Keeping credentials out of a pipeline's file, which the user will commit."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...durations.errors import ShardctlError
from ...durations.secrets import MASK, Secrets

_SHELL_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")


def refuse_credentials(install: str, pytest_arguments: Sequence[str]) -> None:
    """No error repeats the text."""
    # The job's shell fills in a variable, so the file holds only its name.
    without_variables = _SHELL_VARIABLE.sub(MASK, install)
    without_quotes = re.sub("[\"']", "", without_variables)
    if _has_credential(without_quotes.split()):
        raise ShardctlError(
            "--install has a password or token, which would be committed with the pipeline",
            hint="name a CI variable instead, as in 'https://user:${TOKEN}@HOST/PATH'",
        )
    if _has_credential(pytest_arguments):
        raise ShardctlError(
            "an argument for pytest looks like a credential, and would be committed with the "
            "pipeline",
            hint="put it into the CI variable PYTEST_ADDOPTS or, if it is no secret, into addopts",
        )


def _has_credential(words: Sequence[str]) -> bool:
    return Secrets({}, words).in_arguments(words) != list(words)
