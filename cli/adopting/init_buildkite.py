"""Buildkite's pipeline."""

from __future__ import annotations

from pathlib import Path

from ...durations.files import exists, read_text
from .init_pipeline import GeneratedPipeline, PipelineChoices, header, render_with_own_commands
from .init_project import ProjectLayout

_USUAL_PATH = ".buildkite/pipeline.yml"

# `buildkite-agent pipeline upload` looks for these too, and fails if it finds more than one.
_OTHER_PATHS = (
    "buildkite.yml",
    "buildkite.yaml",
    "buildkite.json",
    ".buildkite/pipeline.yaml",
    ".buildkite/pipeline.json",
    "buildkite/pipeline.yml",
    "buildkite/pipeline.yaml",
    "buildkite/pipeline.json",
)


def generate(choices: PipelineChoices) -> GeneratedPipeline:
    layout = choices.layout
    if _may_take_usual_path(layout):
        path = _USUAL_PATH
        steps = ["Create a pipeline whose one step is: buildkite-agent pipeline upload"]
    else:
        path = f".buildkite/{layout.name}.yml"
        steps = [f"Add a step to your pipeline: buildkite-agent pipeline upload {path}"]

    steps.append(f"See that `python3` on the agents is Python {choices.python}, with venv.")
    if choices.store:
        steps.append("Give the agents the bucket's credentials. Let only the main branch write.")
    else:
        steps.append(
            "No cache keeps the timings. Commit the merge step's durations.json now and then, "
            "or run init again with --force --store s3://BUCKET/FOLDER."
        )
    steps.append("Make the whole build the required check, and not the merge step.")
    text = render_with_own_commands("buildkite", choices, python_command="python3")
    return GeneratedPipeline(path=layout.repository / path, text=text, steps=steps)


def _may_take_usual_path(layout: ProjectLayout) -> bool:
    """A pipeline that the user has written does other work too, so even --force leaves it."""
    if layout.subfolder:
        return False
    if any(exists(layout.repository / path) for path in _OTHER_PATHS):
        return False
    usual_path = layout.repository / _USUAL_PATH
    return not exists(usual_path) or _is_generated(usual_path)


def _is_generated(path: Path) -> bool:
    return read_text(path).startswith(header("buildkite"))
