"""Finding the commit that changes are counted from."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from ...durations.errors import ShardctlError, Warn, quote
from ..runs.checkout import git

_COMMIT_VARIABLES = (
    "CI_MERGE_REQUEST_TARGET_BRANCH_SHA",  # GitLab sets it only where it tests the merged result.
    "CI_MERGE_REQUEST_DIFF_BASE_SHA",
    "BITBUCKET_PR_DESTINATION_COMMIT",
    "BUILDKITE_MERGE_QUEUE_BASE_COMMIT",
)
_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",  # Azure Pipelines
    "BITBUCKET_PR_DESTINATION_BRANCH",
    "CHANGE_TARGET",  # Jenkins
)


def named_base(root: Path, given: str | None, warn: Warn) -> str | None:
    """The commit that changes count from: that of ``--base``, or else the pull request's base.

    Return None if there is neither, or if this clone lacks the commit.
    """
    names = [given] if given else list(_bases_of_pull_request(os.environ))
    for name in names:
        if commit := find_commit(root, name):
            # A shallow clone may lack the commits between the two.
            fork_point = git(root, "merge-base", commit, "HEAD")
            return fork_point.strip() if fork_point else commit
    if not names:
        return None
    is_shallow = git(root, "rev-parse", "--is-shallow-repository") == "true\n"
    if given and not is_shallow:
        raise ShardctlError(
            f"--base {quote(given)} is no commit of this repository",
            hint="give a branch, a tag or a commit, such as origin/main",
        )
    warn(f"this clone lacks the base {quote(names[0])}; fetch it, so that its changes count")
    return None


def find_commit(root: Path, name: str) -> str | None:
    """The hash of the commit that a branch, tag or hash names, or None."""
    if "\0" in name:
        return None
    found = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return found.strip() if found else None


def _bases_of_pull_request(env: Mapping[str, str]) -> Iterator[str]:
    """Each name that the CI system has for the pull request's base, the most exact first."""
    if event_path := env.get("GITHUB_EVENT_PATH"):
        yield from _bases_in_github_event(Path(event_path))
    for name in _COMMIT_VARIABLES:
        if env.get(name):
            yield env[name]
    branches = [env[name] for name in _BRANCH_VARIABLES if env.get(name)]
    # Outside a pull request, Semaphore's variable names the branch that was pushed.
    if env.get("SEMAPHORE_GIT_PR_NUMBER"):
        branches.append(env.get("SEMAPHORE_GIT_BRANCH", ""))
    for branch in branches:
        yield f"origin/{branch.removeprefix('refs/heads/')}"


def _bases_in_github_event(path: Path) -> Iterator[str]:
    """Yield the base commit, unless the event is of another kind or cannot be read."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        event = msgspec.json.decode(path.read_bytes())
        if "merge_group" in event:
            yield str(event["merge_group"]["base_sha"])
        else:
            yield str(event["pull_request"]["base"]["sha"])
