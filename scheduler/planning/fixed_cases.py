"""Proving from a file's text that a function has the same cases in every process.

Shards cannot compare notes before they run. If they divided cases that differ between them, as
those from a set, a clock or a folder may, some would run twice and others never. So whatever is
not understood here counts as not fixed. The answer rests on the text, which all shards share, and
never on the values that one process happens to have. No user's code is run.
"""

from __future__ import annotations

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from ..results.events import Marks, Parametrized

_PARAMETRIZE = "pytest.mark.parametrize"
_PARAM = "pytest.param"
_PURE = frozenset(
    {"range", "list", "tuple", "dict", "zip", "enumerate", "reversed", "sorted", "len", "str"}
    | {"int", "float", "itertools.product", "itertools.combinations", "itertools.permutations"}
)
"""These give the same result, in the same order, for the same arguments, and change none."""

_COMPOSITES = (
    ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.UnaryOp, ast.BinOp, ast.BoolOp,
    ast.Compare, ast.IfExp, ast.JoinedStr, ast.FormattedValue,
)  # fmt: skip
"""Each is fixed if its parts are. A set is not: its order may depend on the process."""

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def with_fixed_cases(parametrized: Parametrized, functions: Collection[str]) -> set[str]:
    """Those of one file's `functions` whose every case is written out in that file."""
    candidates = [function for function in functions if function in parametrized.functions]
    if not candidates:
        return set()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import has given them, and -W error is not ours.
            source = _TestFileSource(ast.parse(Path(parametrized.path).read_bytes()))
        fixed = set()
        for function in candidates:
            _, *path = function.split("::")
            if source.fixes(path, parametrized.functions[function]):
                fixed.add(function)
        return fixed
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set()


class _TestFileSource:
    """A test file's syntax tree, with what each name in it is bound to and who reads it."""

    def __init__(self, module: ast.Module) -> None:
        self._module = module
        self._bindings: Counter[str] = Counter()
        """How often each name is bound or deleted, in any scope."""
        self._readers: dict[str, list[ast.AST]] = defaultdict(list)
        """For each name, the nodes that directly hold a use of it."""
        self._parents: dict[ast.AST, ast.AST] = {}
        for node in ast.walk(module):
            self._note(node)
        self._imported: dict[str, str] = {}
        """The full name of each import at the top level."""
        self._assigned: dict[str, ast.expr] = {}
        """The value of each plain assignment at the top level."""
        for statement in module.body:
            self._note_top_level(statement)

    def fixes(self, path: Sequence[str], marks: Marks) -> bool:
        """Whether the text fixes a function's cases. `path` has its classes' names, and its own."""
        calls = []
        body = self._module.body
        for name in path:
            found = [node for node in body if isinstance(node, _Definition) and node.name == name]
            if len(found) != 1:
                return False
            [definition] = found
            calls += [node for node in definition.decorator_list if self._calls(node, _PARAMETRIZE)]
            body = definition.body
        # Any further mark has come from a base class, a hook or another decorator.
        if len(calls) != marks.count:
            return False
        return all(self._has_fixed_arguments(call, marks.names, frozenset()) for call in calls)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self._bindings[node.id] += 1
        elif isinstance(node, _Definition) and self._is_outside_classes(node):
            self._bindings[node.name] += 1
        elif isinstance(node, ast.alias):
            self._bindings[node.asname or node.name] += 1
        for child in ast.iter_child_nodes(node):
            self._parents[child] = node
            if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load):
                self._readers[child.id].append(node)

    def _is_outside_classes(self, node: ast.AST) -> bool:
        return not isinstance(self._parents[node], ast.ClassDef)

    def _note_top_level(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import(names=aliases):
                for alias in aliases:
                    self._imported[alias.asname or alias.name] = alias.name
            case ast.ImportFrom(module=str(module), names=aliases, level=0):
                for alias in aliases:
                    self._imported[alias.asname or alias.name] = f"{module}.{alias.name}"
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._assigned[name] = value
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                self._assigned[name] = value

    def _full_name(self, node: ast.AST) -> str:
        """Such as ``itertools.product``. Empty for anything but an import or a built-in."""
        if isinstance(node, ast.Attribute):
            return f"{self._full_name(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        if not self._bindings[node.id]:
            return node.id
        if self._bindings[node.id] > 1:  # Something else may have taken the import's name.
            return ""
        return self._imported.get(node.id, "")

    def _calls(self, node: ast.AST, *names: str) -> bool:
        """Whether the node is a call of one of these functions."""
        return isinstance(node, ast.Call) and self._full_name(node.func) in names

    def _has_fixed_arguments(self, call: ast.expr, names: list[str], local: frozenset[str]) -> bool:
        assert isinstance(call, ast.Call)
        arguments = list(call.args)
        for keyword in call.keywords:
            is_about_marks = keyword.arg == "marks" and self._calls(call, _PARAM)
            is_plain_naming = keyword.arg == "ids" and self._full_name(keyword.value) == "str"
            if not (is_about_marks or is_plain_naming):
                arguments.append(keyword.value)
        return all(self._is_fixed(argument, names, local) for argument in arguments)

    def _is_fixed(self, node: ast.expr, names: list[str], local: frozenset[str]) -> bool:
        """`names` is `Marks.names`, and `local` has the variables of enclosing comprehensions."""
        if isinstance(node, _COMPOSITES):
            parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
            return all(self._is_fixed(part, names, local) for part in parts)
        if self._calls(node, _PARAM, *_PURE):
            return self._has_fixed_arguments(node, names, local)
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            return self._is_fixed_loop(node, names, local)
        if isinstance(node, ast.Attribute):
            return node.attr in names
        if not isinstance(node, ast.Name):
            return False
        if node.id in local:
            return True
        if node.id not in self._assigned:
            return node.id in names
        is_constant = self._is_never_changed(node.id)
        return is_constant and self._is_fixed(self._assigned[node.id], names, frozenset())

    def _is_fixed_loop(
        self, node: ast.ListComp | ast.GeneratorExp, names: list[str], local: frozenset[str]
    ) -> bool:
        for loop in node.generators:
            if not self._is_fixed(loop.iter, names, local):
                return False
            local |= {part.id for part in ast.walk(loop.target) if isinstance(part, ast.Name)}
            if not all(self._is_fixed(condition, names, local) for condition in loop.ifs):
                return False
        return self._is_fixed(node.elt, names, local)

    def _is_never_changed(self, name: str) -> bool:
        """Whether a top-level variable keeps the value that it was assigned, with all its parts."""
        if self._bindings[name] != 1:
            return False
        value = self._assigned[name]
        if any(self._is_changeable(part) for part in ast.walk(value) if part is not value):
            # Whatever else reads it can get at its rows, and change those.
            return all(self._calls(reader, _PARAMETRIZE) for reader in self._readers[name])
        if isinstance(value, ast.Constant | ast.Tuple) or self._calls(value, "range", "tuple"):
            return True
        # A list that goes anywhere else may be appended to there, or shuffled.
        return all(map(self._only_reads, self._readers[name]))

    def _is_changeable(self, node: ast.AST) -> bool:
        is_display = isinstance(node, ast.List | ast.Dict | ast.ListComp)
        return is_display or self._calls(node, "list", "dict", "sorted")

    def _only_reads(self, reader: ast.AST) -> bool:
        if isinstance(reader, ast.keyword):
            reader = self._parents[reader]
        if isinstance(reader, ast.comprehension | ast.For | ast.Starred | ast.BinOp | ast.Compare):
            return True
        return self._calls(reader, _PARAMETRIZE, *_PURE)
