"""The tutorial, played as the page gives it: each command, each edit and each piece of output."""

import re
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)


def varies(line):
    """Times differ from run to run, and either of the two colliding tests can lose."""
    return bool(re.search(r"\d s\b|daily|weekly|^\.\.\.$", line))


def test_the_tutorial_goes_as_it_says(project):
    # The first block installs shardctl, which scripts/check-wheel does for real.
    (project.root / "pytest.ini").unlink()
    shutil.copytree(ROOT / "examples/tutorial", project.root, dirs_exist_ok=True)
    project.call(shutil.which("git"), "init")
    exit_codes = []
    for language, text in BLOCKS[1:]:
        if language == "sh":
            for line in text.splitlines():
                done = project.call(*shlex.split(line), code=None)
                exit_codes.append(done.code)
        elif language == "toml":
            assert text in done.out
            with (project.root / "pyproject.toml").open("a") as settings:
                settings.write(f"\n{text}")
        else:
            for line in text.splitlines():
                assert varies(line) or line in done.out
    assert exit_codes == [1, 0, 0, 0, 0, 0, 3, 0, 0, 0]
    assert (project.root / ".github/workflows/shardctl.yml").is_file()
