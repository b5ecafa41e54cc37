"""A class's name means one class, so that a reader never has to ask which one is meant."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("api", "cli", "dashboard", "durations", "scheduler", "workers")


def test_no_two_classes_of_the_source_have_one_name():
    files_by_name = defaultdict(list)
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef):
                    files_by_name[node.name].append(str(path.relative_to(ROOT)))
    assert files_by_name
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
