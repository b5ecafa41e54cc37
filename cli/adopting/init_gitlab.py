"""GitLab's pipeline: a file of jobs, and the line in ``.gitlab-ci.yml`` that includes it.

The file lies in the user's repository, since GitLab can include a private file only from its own
server, and the user's copy of shardctl may be anywhere.
"""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from ...durations.errors import ShardctlError
from .init_gitlab_settings import Configuration, included_paths, read_exactly, top_level_settings
from .init_pipeline import GeneratedPipeline, PipelineChoices, render_with_own_commands

_MOST_SHARDS = 49
"""A job can need 50 others, and the merge job needs the plan and every shard."""

_TEST_STAGE = re.compile(r"(?<![a-z])(?:py)?test(?:s|ing)?(?![a-z])", re.IGNORECASE)
"""As a word, so that ``tag-latest`` is no stage for tests."""

_FIRST_STAGE = ".pre"
"""Every pipeline has this stage."""


def generate(choices: PipelineChoices) -> GeneratedPipeline:
    if choices.shards > _MOST_SHARDS:
        raise ShardctlError(
            f"GitLab's merge job can wait for {_MOST_SHARDS} shards at most",
            hint="give fewer --shards, or copy the example pipeline, which uses stages",
        )
    layout = choices.layout
    included = f".gitlab/{layout.name}.yml"
    main_path = layout.repository / ".gitlab-ci.yml"
    main_text = read_exactly(main_path)
    settings = top_level_settings(main_text, main_path)
    configuration = Configuration(layout.repository, settings, without=included)

    stage = _choose_stage(configuration.stages())
    is_one_set_of_jobs = configuration.asks_for_merge_request_pipelines()
    text = render_with_own_commands(
        "gitlab",
        choices,
        python_command="python",
        stage=stage,
        is_one_set_of_jobs=is_one_set_of_jobs,
    )
    pipeline = GeneratedPipeline(path=layout.repository / included, text=text, steps=[])

    if included not in included_paths(settings):
        extended = _with_include(main_text, settings.get("include"), included)
        if extended is not None and _is_valid_and_includes(extended, main_path, included):
            pipeline.additions[main_path] = extended
        else:
            pipeline.steps.append(f"In .gitlab-ci.yml, add to `include`: - local: {included}")
    if stage == _FIRST_STAGE:
        pipeline.steps.append(
            f"Name your stage for tests in {included}. The checkout does not show the pipeline's "
            f"stages, so the tests are in {stage}. All other stages wait for that one, and GitLab "
            f"starts no pipeline whose jobs are all in {stage}."
        )
    if configuration.has_unseen_files and not is_one_set_of_jobs:
        pipeline.steps.append(
            "If an included file allows only merge request pipelines, copy its `workflow` into "
            ".gitlab-ci.yml, and run this command again with --force. Until then, the tests run "
            "in a merge request only beside a job of yours."
        )
    if choices.store:
        pipeline.steps.append("Set the bucket's credentials as CI/CD variables.")
    pipeline.steps.append('Turn on Settings > Merge requests > "Pipelines must succeed".')
    return pipeline


def _choose_stage(stages: list[str] | None) -> str:
    """A job in a stage that the pipeline lacks makes the whole pipeline invalid."""
    # GitLab starts no pipeline whose jobs are all in .pre or .post.
    ordinary = [stage for stage in stages or [] if stage not in (".pre", ".post")]
    if not ordinary:
        return _FIRST_STAGE
    if "test" in ordinary:
        return "test"
    for stage in ordinary:
        if _TEST_STAGE.search(stage):
            return stage
    return ordinary[0]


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
        settings = top_level_settings(text, main_path)
    except ShardctlError:
        return False
    return included in included_paths(settings)
