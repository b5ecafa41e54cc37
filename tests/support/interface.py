"""What users can rely on, one fact a line: commands, flags, exit codes, JSON fields and the API."""

import dataclasses
import inspect
import re
from pathlib import Path

import click
import yaml

from shardctl import api
from shardctl.cli.main import cli
from shardctl.scheduler.results.verdict import ExitCode
from shardctl.workers.fleet import overview

from .operator_files import NSYS_CSV, OPPERF
from .stores import save, store_with

ROOT = Path(__file__).resolve().parents[2]

JSON_COMMANDS = [
    "plan --shards=2 --no-collect",
    "merge --no-update",
    "merge --no-update first-shard",
    "store",
    "slow",
    "slow --by=file",
    "slow --regressions --flaky --store=history.json",
    "import times.json",
    "ops opperf.md",
    "ops opperf.md --by=op",
    "ops --compare opperf.md opperf.md",
    "profile --from=kernels.csv",
]
# A test that only workers have is a difference that needs no search for its cause.
_DIFFERING_TESTS = """
    import os

    def test_one(): open("out.txt", "w").close()
    def test_two(): open("out.txt", "w").close()
    if "PYTEST_XDIST_WORKER" in os.environ:
        def test_three(): pass
    """
_KEYED_BY_DATA = ("results", "counts", "rules", "models", "compile_seconds")
_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "text",
    list: "list",
    dict: "object",
}


def interface(project):
    """`project` holds a store and the logs of a run."""
    facts = {*_commands(cli, "shardctl"), *_api(), *_json(project), *_github_inputs()}
    facts.update(f"exit {code.value} {code.name.lower()}" for code in ExitCode)
    options = re.findall(r"--shardctl[a-z-]*", project.pytest("--help").out)
    facts.update(f"pytest {option}" for option in options)
    # `status` needs a server to print these.
    objects = {
        "Overview": overview.Overview,
        "RunState": overview.FleetRunStatus,
        "WorkerState": overview.WorkerSummary,
    }
    for label, kind in objects.items():
        facts.update(f"json status {label}.{name}" for name in kind.__struct_fields__)
    return facts


def _commands(command, name):
    yield name
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in () if option.hidden else (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}" if option.is_flag else f"{name} {flag} VALUE"
            yield from (f"{name} {flag} {each}" for each in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from _commands(command.get_command(context, child), f"{name} {child}")


def _github_inputs():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    yield from (f"action input {name}" for name in action["inputs"])
    yield from (f"action output {name}" for name in action["outputs"])
    workflow = yaml.safe_load((ROOT / ".github/workflows/pytest.yml").read_text())
    call = workflow[True]["workflow_call"]  # YAML reads the key `on` as True.
    yield from (f"workflow input {name}" for name in call["inputs"])
    yield from (f"workflow secret {name}" for name in call["secrets"])


def _api():
    for name in api.__all__:
        value = getattr(api, name)
        yield from _signature(f"api {name}", value)
        if dataclasses.is_dataclass(value):
            for member in {*value.__annotations__, *vars(value)}:
                if not member.startswith("_"):
                    yield from _signature(f"api {name}.{member}", getattr(value, member, None))


def _signature(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (
            f"{name}({each}=)" for each in inspect.signature(value).parameters if each != "self"
        )


def _json(project):
    project.write("times.json", '{"a.py::test": 1}')
    project.write("opperf.md", OPPERF)
    project.write("kernels.csv", NSYS_CSV)
    samples = {"a.py::slowed": [1] * 5 + [9] * 3, **{f"a.py::{n}": [1] * 8 for n in range(20)}}
    save(store_with(samples, {"a.py::0": "pppkpkpp"}), project.root / "history.json")
    for log in project.logs():
        if log.name.startswith("shard-1"):
            project.write(f"first-shard/{log.name}", log.read_text(encoding="utf-8"))
    for command in JSON_COMMANDS:
        printed = project.shardctl(*command.split(), "--format=json", code=None).json
        yield from _fields(f"json {command.split()[0]} ", printed)
    project.write("shared/test_try.py", _DIFFERING_TESTS)
    printed = project.shardctl("try", "--format=json", "--", "shared", code=1).json
    yield from _fields("json try ", printed)


def _fields(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(f"{path[:-1]}[].", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}{key}: {_TYPES.get(type(item), 'null')}"
            if key not in _KEYED_BY_DATA:
                yield from _fields(f"{path}{key}.", item)
