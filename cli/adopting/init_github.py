"""GitHub's pipeline: a short workflow that calls ``.github/workflows/pytest.yml`` of shardctl."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import replace

from ...durations.errors import ShardctlError
from ...durations.store.location import StoreUrl
from .init_pipeline import GeneratedPipeline, PipelineChoices, header, yaml_text
from .init_project import default_branch


def generate(choices: PipelineChoices) -> GeneratedPipeline:
    layout = choices.layout
    place = choices.copy.on_github()
    if place is None:
        raise ShardctlError(
            "GitHub can call a workflow only in a repository on GitHub",
            hint="push your copy of shardctl there, and give --copy OWNER/REPO@REF",
        )
    repository, ref = place

    # The filter of branches is a pattern, in which these characters are special.
    branch = re.sub(r"[+!]", r"\\\g<0>", default_branch(layout.repository))
    push = f"push: {{branches: [{json.dumps(branch, ensure_ascii=False)}]}}"
    lines = [
        header("github"),
        f"name: {yaml_text(_literal(f'Tests {layout.subfolder}'.strip()))}",
        f"on: {{{push}, pull_request: {{}}, merge_group: {{}}}}",
        "jobs:",
        f"  {layout.name}:",
        f"    uses: {repository}/.github/workflows/pytest.yml@{ref}",
        "    with:",
    ]
    for name, value in _inputs(choices).items():
        lines.append(f"      {name}: {yaml_text(_literal(value))}")

    steps = [
        f"If {repository} is private, let this repository use it: "
        "there, see Settings > Actions > General > Access.",
        f'After the first run, make "{layout.name} / merge" the required check.',
    ]
    if choices.store:
        steps.insert(0, "Pass the bucket's credentials as NAME=value lines in the secret `env`.")
    return GeneratedPipeline(
        path=layout.repository / ".github" / "workflows" / f"{layout.name}.yml",
        text="\n".join(lines) + "\n",
        steps=steps,
    )


def _inputs(choices: PipelineChoices) -> dict[str, str]:
    inputs = {
        "python-version": choices.python,
        "install": " && ".join(choices.install),
        "plan-args": f"--shards {choices.shards}",
    }
    if choices.pytest_arguments:
        inputs["pytest-args"] = shlex.join(choices.pytest_arguments)
    layout = choices.layout
    if layout.root_in_repository:
        inputs["working-directory"] = layout.root_in_repository
    if layout.folder_in_root:
        inputs["pytest-directory"] = layout.folder_in_root
    if layout.subfolder:
        inputs["suite"] = layout.name
    if choices.store:
        inputs["store"], inputs["suite"] = _split_store(choices.store)
    return inputs


def _split_store(store: StoreUrl) -> tuple[str, str]:
    """The action keeps a suite's store at ``URL/SUITE``, and that must be the user's URL."""
    parent, _, last_folder = store.folder.rpartition("/")
    if not last_folder:
        raise ShardctlError(
            "on GitHub, the store needs a folder in its bucket", hint=f"give --store {store}/tests"
        )
    return str(replace(store, folder=parent)), last_folder


def _literal(text: str) -> str:
    """GitHub evaluates ``${{ }}`` even inside quotes."""
    return text.replace("${{", "${{ '${{' }}")
