"""Installing shardctl after the project, with the real pip and a folder of stand-in wheels."""

import subprocess
import sys
import zipfile

import pytest
import yaml

from support.expressions import expand
from support.pipelines import ROOT


def make_wheel(folder, name, version, *requirements):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", "\n".join(metadata))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


class Runner:
    """A machine on which the package "cli" has three versions, and shardctl needs the second."""

    def __init__(self, folder):
        self.folder = folder
        for version in "123":
            make_wheel(folder, "cli", version)
        make_wheel(folder, "unrelated", "1", "absent")
        self.shardctl = make_wheel(folder, "shardctl", "1", "cli>=2")
        subprocess.run([sys.executable, "-m", "venv", folder / ".venv"], check=True)

    def run(self, script, **variables):
        env = {
            "PATH": f"{self.folder}/.venv/bin:/usr/bin:/bin",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.folder,
            "GITHUB_ACTION_PATH": self.shardctl,
            "RUNNER_TEMP": self.folder,
        }
        return subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def start_with(self, pin):
        self.run(f"pip install --no-deps {pin} unrelated").check_returncode()
        self.run("pip uninstall --yes shardctl").check_returncode()

    def installed(self):
        folders = self.folder.glob(".venv/lib/*/site-packages/*.dist-info")
        return {folder.stem for folder in folders}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("runner"))


def action_step(**inputs):
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    (step,) = [step for step in steps if step["name"] == "Install shardctl"]
    return step["run"], expand(step["env"], {"inputs": inputs})


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_pinned_version_stays_and_a_conflict_fails_with_its_remedy(project, runner, system):
    project.write("test_a.py", "")
    if system == "github":
        jobs = yaml.safe_load((ROOT / ".github/workflows/pytest.yml").read_text())["jobs"]
        given = jobs["test"]["steps"][-1]["with"]
        script, variables = action_step(step=given["step"], install=given["install"])
    else:
        project.shardctl("init", "gitlab", "--copy", runner.shardctl)
        jobs = yaml.safe_load((project.root / ".gitlab/shardctl.yml").read_text())
        lines = [line for line in jobs["shardctl-test"]["script"] if "-m pip" in line]
        script, variables = "\n".join(lines), {}

    runner.start_with("cli==1")
    done = runner.run(script, **variables)
    assert done.returncode == 1
    assert "cli==1" in done.stdout
    assert "cli>=2" in done.stdout
    assert "raise that pin" in done.stdout
    assert "cli-1" in runner.installed()

    runner.start_with("cli==2")
    done = runner.run(script, **variables)
    assert done.returncode == 0, done.stdout
    assert runner.installed() >= {"cli-2", "shardctl-1"}


@pytest.mark.parametrize(
    ("step", "install", "warns"), [("run", "true", True), ("merge", "keep-versions", False)]
)
def test_a_merge_and_the_actions_default_may_upgrade(runner, step, install, warns):
    runner.start_with("cli==1")
    script, variables = action_step(step=step, install=install)
    done = runner.run(script, **variables)
    assert done.returncode == 0, done.stdout
    assert runner.installed() >= {"cli-3", "shardctl-1"}
    assert ("has replaced cli==1 \n" in done.stdout) == warns
