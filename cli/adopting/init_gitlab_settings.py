"""Reading a project's GitLab configuration, with the local files that it includes."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from ...durations.errors import ShardctlError
from .init_writing import current_content

NodesByKey = dict[str, yaml.Node]
"""The keys of a mapping, as nodes. Those know their place in the text and accept GitLab's tags."""

_DEFAULT_STAGES = ["build", "test", "deploy"]

_MERGE_REQUEST_CONDITION = re.compile(r"""==\s*["']merge_request_event|\$CI_MERGE_REQUEST_I?ID""")


def read_exactly(path: Path) -> str:
    """With its own line ends and byte-order mark, so that adding a line changes no other."""
    try:
        return (current_content(path) or b"").decode()
    except UnicodeDecodeError as error:
        raise ShardctlError(f"{path}: is not UTF-8 text", hint="save it as UTF-8") from error


def top_level_settings(text: str, path: Path) -> NodesByKey:
    try:
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise ShardctlError(f"{path}: is no valid YAML: {error}", hint="correct it") from error
    # A first document would be the header that declares inputs.
    return _keys(documents[-1]) if documents else {}


def included_paths(settings: NodesByKey) -> list[str | None]:
    """The path that each entry of ``include`` names. None stands for a file of another place."""
    return [_local_path(entry) for entry in _entries(settings)]


class Configuration:
    """The main file and all that it includes, as far as the checkout shows them."""

    def __init__(self, repository: Path, main: NodesByKey, *, without: str) -> None:
        self._repository = repository
        self._seen = {repository / without}
        self._files = list(self._strongest_first(main))
        """None stands for a file that may set anything, or nothing."""

    def asks_for_merge_request_pipelines(self) -> bool:
        """Whether ``workflow: rules`` has a rule that starts a pipeline for a merge request."""
        for file in self._files:
            rules = _keys(file.get("workflow")).get("rules") if file else None
            if isinstance(rules, yaml.SequenceNode):
                return any(_allows_merge_requests(_keys(rule)) for rule in rules.value)
        return False

    @property
    def has_unseen_files(self) -> bool:
        return None in self._files

    def stages(self) -> list[str] | None:
        """The pipeline's stages, or None if only GitLab can tell."""
        for file in self._files:
            if file is None:
                return None
            if "stages" in file:
                return _stage_names(file["stages"])
        return _DEFAULT_STAGES

    def _strongest_first(self, settings: NodesByKey) -> Iterator[NodesByKey | None]:
        """A file overrides what it includes, and a later include overrides an earlier one."""
        yield settings
        for entry in reversed(_entries(settings)):
            paths = self._files_of(entry)
            if not paths:
                yield None
            for path in reversed(paths):
                if path in self._seen:
                    continue
                self._seen.add(path)
                included = top_level_settings(read_exactly(path), path)
                for file in self._strongest_first(included):
                    if "rules" not in _keys(entry):
                        yield file
                    elif file is None or "stages" in file:  # Only some pipelines have these.
                        yield None

    def _files_of(self, entry: yaml.Node) -> list[Path]:
        pattern = _local_path(entry)
        if pattern is None:
            return []
        if self._repository / pattern in self._seen:
            return [self._repository / pattern]
        # For GitLab, "ci/**.yml" matches at any depth.
        pattern = pattern.replace("**.", "**/*.")
        names = glob.glob(pattern, root_dir=self._repository, recursive=True, include_hidden=True)
        paths = [self._repository / name for name in sorted(names)]
        return [path for path in paths if os.path.isfile(path)]


def _keys(node: yaml.Node | None) -> NodesByKey:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {str(key.value): value for key, value in node.value}


def _allows_merge_requests(rule: NodesByKey) -> bool:
    if "if" not in rule or ("when" in rule and rule["when"].value == "never"):
        return False
    return _MERGE_REQUEST_CONDITION.search(str(rule["if"].value)) is not None


def _entries(settings: NodesByKey) -> list[yaml.Node]:
    include = settings.get("include")
    if isinstance(include, yaml.SequenceNode):
        return list(include.value)
    return [] if include is None else [include]


def _local_path(entry: yaml.Node) -> str | None:
    local = _keys(entry).get("local", entry)
    if not isinstance(local, yaml.ScalarNode) or "://" in local.value:
        return None
    return str(local.value).lstrip("/")


def _stage_names(node: yaml.Node) -> list[str] | None:
    """None if the list is a ``!reference``, or has no item that is a plain name."""
    if not isinstance(node, yaml.SequenceNode) or node.tag == "!reference":
        return None
    names = [item.value for item in node.value if isinstance(item, yaml.ScalarNode)]
    return [name for name in names if "$[[" not in name] or None
