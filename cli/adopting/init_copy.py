"""Where CI gets the user's copy of shardctl from, since it is on no package index."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...durations.errors import ShardctlError
from ...workers.runs.checkout import git

_HINT = "give OWNER/REPO@REF for GitHub, a git URL with an optional @REF, or the URL of a wheel"

_GITHUB_SHORTHAND = re.compile(r"\w[\w-]*/[\w.-]+(?:@.+)?")
_SCP_STYLE = re.compile(r"(?P<user_and_host>[\w.-]+@[\w.-]+):/?(?P<path>.+)")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")
_SCHEMES = ("https", "http", "ssh", "git", "file")

# The password may be a CI variable, which the job's shell fills in.
_VARIABLE_LOGIN = re.compile(r"(?:[\w.-]+:)?\$\{\w+\}@")
_SSH_LOGIN = re.compile(r"[\w.-]+@")
# These characters mean nothing to a shell inside double quotes, or to YAML.
_PLAIN_URL = re.compile(r"[\w.+~%=:/@#-]+", re.ASCII)
# A password with a slash in it would otherwise pass for a port and a path.
_HOST = re.compile(r"[a-z+]+://[\w.-]*(?::[0-9]+)?/")


@dataclass(frozen=True)
class ShardctlCopy:
    pip_url: str
    """Holds no credential, and is safe inside double quotes."""
    is_placeholder: bool = False

    def on_github(self) -> tuple[str, str] | None:
        """``OWNER/REPO`` and the ref, or None if this is no repository on GitHub."""
        url = urlsplit(_LOGIN.sub("", self.pip_url))
        host = url.hostname or ""
        is_github = host == "github.com" or host.endswith(".ghe.com")
        path, _, ref = url.path.partition("@")
        repository = path.strip("/").removesuffix(".git")
        if not (is_github and url.scheme.startswith("git+") and repository.count("/") == 1):
            return None
        return repository, ref or "main"


PLACEHOLDER = ShardctlCopy("git+https://github.com/YOUR-ORG/shardctl.git@main", is_placeholder=True)


def parse_copy(text: str) -> ShardctlCopy:
    """Read ``--copy``. No error repeats the text, which could hold a secret."""
    url = _as_url(text.strip())
    scheme = url.partition("://")[0].removeprefix("git+")
    if "://" not in url or scheme not in _SCHEMES:
        raise ShardctlError("--copy is no repository or URL", hint=_HINT)

    login = _LOGIN.search(url)
    harmless_login = _SSH_LOGIN if scheme == "ssh" else _VARIABLE_LOGIN
    if "?" in url or (login and not harmless_login.fullmatch(login[0])):
        raise ShardctlError(
            "--copy has a login or a query, which would be committed with the pipeline",
            hint="name a CI variable instead, as in 'https://user:${TOKEN}@HOST/PATH'",
        )
    without_login = _LOGIN.sub("", url, count=1)
    if not _PLAIN_URL.fullmatch(without_login) or not _HOST.match(without_login):
        raise ShardctlError("--copy is no valid URL", hint=_HINT)

    is_archive = urlsplit(without_login).path.endswith(_ARCHIVE_SUFFIXES)
    if url.startswith("git+") or is_archive or scheme == "file":
        return ShardctlCopy(url)
    return ShardctlCopy(f"git+{url}")


def installed_copy() -> ShardctlCopy | None:
    """The place that this shardctl was installed from, if another machine could reach it."""
    try:
        record = json.loads(metadata.distribution("shardctl").read_text("direct_url.json") or "")
        url: str = record["url"]
    except (metadata.PackageNotFoundError, ValueError, LookupError):
        return None
    commit = record.get("vcs_info", {}).get("commit_id")

    if url.startswith("file:"):
        clone = Path(unquote(urlsplit(url).path))
        # Without this check, a folder inside some other repository would pass for our clone.
        if not (clone / ".git").exists():
            return None
        url = _as_url((git(clone, "remote", "get-url", "origin") or "").strip())
        commit = commit or (git(clone, "rev-parse", "HEAD") or "").strip()
        if url.startswith("file:"):
            return None

    url = _without_credentials(url)
    try:
        return parse_copy(f"{url}@{commit}" if commit else url)
    except ShardctlError:
        return None


def _as_url(text: str) -> str:
    """Spell out the short forms. Any other text comes back as it is."""
    if "://" in text:
        return text
    if text.startswith("/"):
        return Path(text).as_uri()
    if _GITHUB_SHORTHAND.fullmatch(text):
        return f"https://github.com/{text}"
    if scp := _SCP_STYLE.fullmatch(text):
        return f"ssh://{scp['user_and_host']}/{scp['path']}"
    return text


def _without_credentials(url: str) -> str:
    url = url.partition("?")[0]
    login = _LOGIN.search(url)
    # ssh needs its user name. Over HTTP, even a name without a password may be a token.
    if login and url.startswith("ssh:") and _SSH_LOGIN.fullmatch(login[0]):
        return url
    return _LOGIN.sub("", url, count=1)
