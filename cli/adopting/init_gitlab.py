"""GitLab's pipeline: a file of jobs, and the line in ``.gitlab-ci.yml`` that includes it.

The file lies in the user's repository, since GitLab can include a private file only from its own
server, and the user's copy of shardctl may be anywhere.
"""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from ...durations.errors import ShardctlError
from ...durations.files import cannot_read, exists
from .init_pipeline import GeneratedPipeline, PipelineChoices, render_with_own_commands

_MOST_SHARDS = 49
"""A job can need 50 others, and the merge job needs the plan and every shard."""


def generate(choices: PipelineChoices) -> GeneratedPipeline:
    if choices.shards > _MOST_SHARDS:
        raise ShardctlError(
            f"GitLab's merge job can wait for {_MOST_SHARDS} shards at most",
            hint="give fewer --shards, or copy the example pipeline, which uses stages",
        )
    layout = choices.layout
    included = f".gitlab/{layout.name}.yml"
    main_path = layout.repository / ".gitlab-ci.yml"
    main_text = _read_exactly(main_path)
    settings = _top_level_settings(main_text, main_path)

    # Workflow rules decide for all jobs. Without them, only jobs with rules join such a pipeline.
    has_workflow_rules = "rules" in _keys(settings.get("workflow"))
    needs_rules = "merge_request" in main_text and not has_workflow_rules
    text = render_with_own_commands(
        "gitlab", choices, python_command="python", stage=_stage(settings), needs_rules=needs_rules
    )
    pipeline = GeneratedPipeline(path=layout.repository / included, text=text, steps=[])

    if not _includes(settings.get("include"), included):
        extended = _with_include(main_text, settings.get("include"), included)
        if extended is not None and _is_valid_and_includes(extended, main_path, included):
            pipeline.additions[main_path] = extended
        else:
            pipeline.steps.append(f"In .gitlab-ci.yml, add to `include`: - local: {included}")
    if choices.store:
        pipeline.steps.append("Set the bucket's credentials as CI/CD variables.")
    pipeline.steps.append('Turn on Settings > Merge requests > "Pipelines must succeed".')
    if "include" in settings and not (has_workflow_rules or needs_rules):
        pipeline.steps.append(
            "If an included file starts merge request pipelines, check that the tests run in them."
        )
    return pipeline


def _read_exactly(path: Path) -> str:
    """With its own line ends and byte-order mark, so that adding a line changes no other."""
    try:
        return path.read_bytes().decode() if exists(path) else ""
    except OSError as error:
        raise cannot_read(path, error) from error
    except UnicodeDecodeError as error:
        raise ShardctlError(f"{path}: is not UTF-8 text", hint="save it as UTF-8") from error


def _top_level_settings(text: str, path: Path) -> dict[str, yaml.Node]:
    """As nodes, which know their place in the text and accept GitLab's own tags."""
    try:
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise ShardctlError(f"{path}: is no valid YAML: {error}", hint="correct it") from error
    # A first document would be the header that declares inputs.
    return _keys(documents[-1]) if documents else {}


def _keys(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {str(key.value): value for key, value in node.value}


def _stage(settings: dict[str, yaml.Node]) -> str:
    """A stage that the pipeline has. One that names none has "test"."""
    node = settings.get("stages")
    items = node.value if isinstance(node, yaml.SequenceNode) else []
    stages: list[str] = [item.value for item in items if isinstance(item, yaml.ScalarNode)]
    # GitLab starts no pipeline whose jobs are all in .pre or .post.
    stages = [stage for stage in stages if stage not in (".pre", ".post")]
    if not stages or "test" in stages:
        return "test"
    return next((stage for stage in stages if "test" in stage.lower()), stages[0])


def _includes(include: yaml.Node | None, path: str) -> bool:
    entries = include.value if isinstance(include, yaml.SequenceNode) else [include]
    for entry in entries:
        local = _keys(entry).get("local", entry)
        if isinstance(local, yaml.ScalarNode) and local.value.lstrip("/") == path:
            return True
    return False


def _with_include(text: str, include: yaml.Node | None, path: str) -> str | None:
    """The text with lines added, or None if some line would have to change."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if include is None:
        if text and not text.endswith("\n"):
            text += newline
        separator = newline if text else ""
        return f"{text}{separator}include:{newline}  - local: {path}{newline}"
    if not isinstance(include, yaml.SequenceNode) or include.flow_style:
        return None
    # The new entry goes before the first, with the same indentation.
    first_entry = include.start_mark.index
    line_start = text.rfind("\n", 0, first_entry) + 1
    indentation = text[line_start:first_entry]
    if not re.fullmatch(" *", indentation):
        return None
    return f"{text[:line_start]}{indentation}- local: {path}{newline}{text[line_start:]}"


def _is_valid_and_includes(text: str, main_path: Path, included: str) -> bool:
    """An unusual layout, such as a marker that ends the document, can defeat `_with_include`."""
    try:
        settings = _top_level_settings(text, main_path)
    except ShardctlError:
        return False
    return _includes(settings.get("include"), included)
