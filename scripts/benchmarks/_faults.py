"""Small faults, of the kinds that mutation testers make, in randomly chosen functions."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_OTHER_OPERATOR = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult,
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip


@dataclass(frozen=True)
class Fault:
    path: Path
    function: str
    node: ast.expr
    replacement: str

    @contextlib.contextmanager
    def seeded(self) -> Iterator[None]:
        original = self.path.read_bytes()
        self.edit(self.replacement)
        try:
            yield
        finally:
            self._write(original)

    def edit(self, expression: str) -> None:
        original, node = self.path.read_bytes(), self.node
        lines = original.splitlines(keepends=True)
        start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
        end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
        self._write(original[:start] + f"({expression})".encode() + original[end:])

    def _write(self, source: bytes) -> None:
        self.path.write_bytes(source)
        # Python would take it for valid after an edit of the same size within a second.
        Path(importlib.util.cache_from_source(self.path)).unlink(missing_ok=True)


def random_faults(files: Sequence[Path], seed: int) -> Iterator[Fault]:
    """One for each function that has something to change, in a random order."""
    chance = random.Random(seed)
    functions = [
        (path, node)
        for path in sorted(files)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef)
    ]
    chance.shuffle(functions)
    for path, function in functions:
        if changes := [each for statement in function.body for each in _changes(statement)]:
            yield Fault(path, function.name, *chance.choice(changes))


def _changes(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    if isinstance(node, ast.JoinedStr):  # Python 3.11 has no true positions inside an f-string.
        return
    if isinstance(node, ast.If | ast.IfExp):
        yield node.test, f"not ({ast.unparse(node.test)})"
    elif isinstance(node, ast.Return) and node.value and ast.unparse(node.value) != "None":
        yield node.value, "None"
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield node, repr(not node.value if isinstance(node.value, bool) else node.value + 1)
    elif isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in _OTHER_OPERATOR:
        changed = type(node)(**{**vars(node), "op": _OTHER_OPERATOR[type(node.op)]()})
        yield node, ast.unparse(changed)
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in _OTHER_OPERATOR:
        operators = [_OTHER_OPERATOR[type(node.ops[0])](), *node.ops[1:]]
        yield node, ast.unparse(ast.Compare(node.left, operators, node.comparators))
    for child in ast.iter_child_nodes(node):
        yield from _changes(child)
