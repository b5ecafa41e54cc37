"""What the pipelines of all CI systems are made from, and the text that they have in common."""

from __future__ import annotations

import math
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import yaml

from ...durations.errors import ShardctlError, quote
from ...durations.project import FOLDER
from ...durations.store.location import StoreUrl
from .init_copy import ShardctlCopy
from .init_project import ProjectLayout

_CONFLICT_HINT = (
    "shardctl changes no version that the project has installed. If pip names a conflict above, "
    "raise that pin, or upgrade that package at the end of the install commands."
)


@dataclass(frozen=True, kw_only=True)
class PipelineChoices:
    layout: ProjectLayout
    copy: ShardctlCopy
    python: str
    install: list[str]
    """Shell commands, which run in the layout's folder."""
    shards: int
    store: StoreUrl | None
    """None for a store in a file."""
    pytest_arguments: tuple[str, ...]


@dataclass(kw_only=True)
class GeneratedPipeline:
    path: Path
    text: str
    additions: dict[Path, str] = field(default_factory=dict)
    """The new text of other files. Each keeps every line that it had."""
    steps: list[str]
    """What the user has left to do on this CI system."""


def header(system: str) -> str:
    """The first line of a generated file."""
    return f"# Written by `shardctl init {system}`. You may edit it."


def yaml_text(text: str) -> str:
    """A string as a YAML value on one line, with quotes only where it needs them."""
    style = None
    if not text.isprintable():
        style = '"'  # Only these quotes have escapes.
    elif re.match(r"[-+.]?[0-9]", text):
        style = "'"  # Newer YAML readers take more texts for numbers than PyYAML does.
    # As an item of a list, since a lone value would get a document's end marker.
    item = yaml.safe_dump([text], default_style=style, allow_unicode=True, width=math.inf)
    return item.removeprefix("- ").removesuffix("\n")


def render_with_own_commands(
    system: str, choices: PipelineChoices, *, python_command: str, **values: object
) -> str:
    """The pipeline of a system on which each job calls shardctl itself, from its template."""
    layout = choices.layout
    enter = []
    if layout.subfolder:
        enter.append(f"cd {shlex.quote(f'./{layout.subfolder}')}")
    # This path has only dots and slashes before its last name, so a shell needs no quotes.
    state = os.path.relpath(layout.root / FOLDER, layout.folder)
    enter.append(f"mkdir -p {state}")
    enter += [f"{python_command} -m venv .venv", ". .venv/bin/activate"]
    extras = ""
    if choices.store:
        enter.append(f"export SHARDCTL_STORE={shlex.quote(str(choices.store))}")
        extras = "[cloud]"
    pytest_arguments = ""
    if choices.pytest_arguments:
        pytest_arguments = f" -- {shlex.join(choices.pytest_arguments)}"
    install_project = [_failing_as_a_whole(command) for command in choices.install]
    requirement = f'"shardctl{extras} @ {choices.copy.pip_url}"'

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("assets")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(yaml=yaml_text, uploaded=_escape_for_buildkite_upload)
    return templates.get_template(f"{system}.yml.jinja").render(
        header=header(system),
        name=layout.name,
        state=state,
        prefix=f"{layout.root_in_repository}/" if layout.root_in_repository else "",
        python=choices.python,
        enter=enter,
        install_all=install_project + _install_keeping_versions(requirement),
        install_shardctl=f"python -m pip install {requirement}",
        shards=choices.shards,
        store=choices.store,
        pytest_arguments=pytest_arguments,
        **values,
    )


def _install_keeping_versions(requirement: str) -> list[str]:
    """Unconstrained, pip would upgrade what the project pins, and CI would test other versions."""
    installed = ".venv/installed.txt"
    install = f"python -m pip install --constraint {installed} {requirement}"
    return [
        f"python -m pip list --format=freeze --exclude shardctl >{installed}",
        f"{install} || {{ echo {shlex.quote(_CONFLICT_HINT)}; exit 1; }}",
    ]


def _failing_as_a_whole(command: str) -> str:
    """A job's script would go on after the first half of ``a && b`` has failed."""
    if re.search(r"&&|\n", command):
        return f"bash -e -o pipefail -c {shlex.quote(command)}"
    return command


def _escape_for_buildkite_upload(command: str) -> str:
    """``buildkite-agent pipeline upload`` fills in each single ``$``, before any shell runs."""
    if "\\$" in command:  # The upload takes that for an escape too, and has none for it.
        raise ShardctlError(
            f"Buildkite would drop the backslash before the $ in {quote(command)}",
            hint="put that part into a script, or into pytest's addopts",
        )
    return command.replace("$", "$$")
