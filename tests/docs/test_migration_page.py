"""The commands of "Coming from pytest-split", as the page gives them."""

import json
import re
import shlex
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "guides" / "from-pytest-split.md"
TESTS = [f"test_{name}.py::test_it" for name in "abc"]


def test_the_pages_commands_take_a_project_there_and_back(project):
    for test in TESTS:
        project.write(test.partition("::")[0], "def test_it(): pass")
    theirs = dict(zip(TESTS, (20.0, 9.0, 8.0), strict=True))
    durations = project.write(".test_durations", json.dumps(theirs, indent=4))

    shares, merges = [], []
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
        for words in map(shlex.split, block.splitlines()):
            done = project.call(*words)
            shares += filter(None, [project.ran()])
            merges += [done.out] if "merge" in words else []

    assert shares == [TESTS[:1], TESTS[1:]] * 2
    assert ["PASSED: 3 passed" in out for out in merges] == [True, True]
    assert (project.root / "report.xml").read_text().count("<testcase ") == 3
    ours = json.loads(durations.read_text())
    assert list(ours) == TESTS
    assert ours != theirs
