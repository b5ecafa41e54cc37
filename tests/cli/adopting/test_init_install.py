import pytest

from shardctl.cli.adopting.init_install import install_commands
from shardctl.cli.adopting.init_project import ProjectLayout

PROJECT = "[project]\nname = 'x'\n"
UV_SYNC = "uv sync --locked --active --inexact --python python"

TOX = """
[testenv]
extras = unit: plots
deps =
    -r{toxinidir}/pins.txt  # for all
    unit-!pypy: numpy>=2
    docs: sphinx
    {[base]deps}
    private @ https://me:hush@example.org/private.whl
commands =
    unit: pytest {posargs}
    docs: sphinx-build docs out
"""

CASES = {
    "no package": ({}, []),
    "an application": (
        {"requirements.txt": "", "requirements-dev.txt": "", "pyproject.toml": "[tool.ruff]"},
        ["pip -r requirements.txt -r requirements-dev.txt"],
    ),
    "an extra for tests beats one for development": (
        {"pyproject.toml": f"{PROJECT}optional-dependencies = {{dev = [], Test = [], docs = []}}"},
        ["pip --editable '.[Test]'"],
    ),
    "a dependency group": (
        {"pyproject.toml": f"{PROJECT}[dependency-groups]\ndev = []"},
        ["pip --upgrade pip", "pip --editable . --group dev"],
    ),
    "setup.cfg": (
        {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n  pytest"},
        ["pip --editable '.[testing]'"],
    ),
    "setup.py": (
        {"setup.py": "extras = {}\nextras['tests'] = []\nsetup(extras_require=extras)"},
        ["pip --editable '.[tests]'"],
    ),
    "tox.ini": (
        {
            "pyproject.toml": f"{PROJECT}optional-dependencies = {{plots = [], dev = []}}",
            "pins.txt": "",
            "tox.ini": TOX,
        },
        ["pip -r pins.txt", "pip --editable '.[plots]' 'numpy>=2'"],
    ),
    "tox in pyproject.toml": (
        {"pyproject.toml": f"{PROJECT}[tool.tox.env_run_base]\ndeps = ['trio', {{of = 1}}]"},
        ["pip --editable . trio"],
    ),
    "the project among tox's deps": (
        {"pyproject.toml": PROJECT, "tox.ini": "[testenv]\ndeps =\n .[dev]\n -e {toxinidir}[x, y]"},
        ["pip --editable '.[dev,x,y]'"],
    ),
    "tox's constraints": (
        {
            "setup.py": "",
            "c.txt": "",
            "requirements.txt": "",
            "tox.ini": "[testenv]\ndeps=-c c.txt",
        },
        ["pip -c c.txt -r requirements.txt", "pip -c c.txt --editable ."],
    ),
    "the root of a uv workspace": (
        {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]\nmembers = ['pkgs/*']"},
        ["pip uv", f"{UV_SYNC} --all-packages"],
    ),
    "Pipenv": (
        {"Pipfile": "", "Pipfile.lock": ""},
        ["pip pipx", "pipx run pipenv install --dev --deploy"],
    ),
    "uv": (
        {"uv.lock": "", "pyproject.toml": f"{PROJECT}[dependency-groups]\ntests = []"},
        ["pip uv", f"{UV_SYNC} --group tests"],
    ),
    "a member of a uv workspace": (
        {"../uv.lock": "", "pyproject.toml": PROJECT},
        ["pip uv", UV_SYNC],
    ),
    "Poetry": (
        {"pyproject.toml": "[tool.poetry.group.test]\noptional = true"},
        ["pip pipx", "pipx run poetry install --with test"],
    ),
    "tables of the wrong type": (
        {"pyproject.toml": "tool = 1\ndependency-groups = 'test'\n[project]"},
        ["pip --editable ."],
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_projects_files_say_how_to_install_it(project, files, expected):
    for name, text in files.items():
        project.write(name, text)
    commands = install_commands(ProjectLayout(project.root.parent, project.root, project.root))
    assert [each.replace("python -m pip install", "pip") for each in commands] == expected


def test_a_line_of_tox_that_is_left_out_is_named_without_its_password(project, capsys):
    project.write("tox.ini", TOX)
    install_commands(ProjectLayout(project.root, project.root, project.root))
    warnings = capsys.readouterr().err
    assert "{[base]deps}" in warnings
    assert "private @" in warnings
    assert "hush" not in warnings


def test_a_folder_below_the_package_installs_the_package_and_its_own_requirements(project):
    project.write("pyproject.toml", PROJECT)
    project.write("e2e/requirements.txt", "")
    assert install_commands(ProjectLayout(project.root, project.root, project.root / "e2e")) == [
        "(cd .. && python -m pip install --editable .)",
        "python -m pip install -r requirements.txt",
    ]
