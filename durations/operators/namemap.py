"""Maps of operator names: PaddlePaddle's ``op_compat.yaml``, or plain ``old: new`` lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from ..errors import ShardctlError, quote
from ..formats.reading import InputFile
from .names import OperatorNames

_NAME = r"[A-Za-z_][\w.]{0,200}"
_ENTRY = re.compile(rf"({_NAME})\s*(?:\(\s*({_NAME})\s*\))?")
_PADDLE = re.compile(r"^[ \t]*-[ \t]+[\"']?op[\"']?[ \t]*:", re.MULTILINE)
# "test_io: fast" and "io: nan" are mistakes in a timing file, not renames.
_PAIR = re.compile(
    rf"(?:^|[{{,])[ \t]*[\"']?(?!test){_NAME}[\"']?[ \t]*:[ \t]*"
    rf"[\"']?(?!(?:nan|inf|infinity|null|true|false)\b){_NAME}[\"']?[ \t]*(?:$|[,}}#])",
    re.MULTILINE | re.IGNORECASE,
)
_NEARLY_A_PAIR = re.compile(r"^\w+:( +\S+)? *$", re.MULTILINE)
_HINT = 'write "old_name: new_name" lines, or "- op : new_name (old_name)" entries'
_LARGEST = 4 << 20


@dataclass
class NameMap:
    names: OperatorNames = field(default_factory=OperatorNames)
    operators: int = 0
    kept: list[str] = field(default_factory=list)
    """Old names that are another operator's current one, and so keep that meaning."""


def read_name_map(source: InputFile) -> NameMap | None:
    """None for another kind of file."""
    if len(source.data) > _LARGEST or source.text.lstrip().startswith("<"):
        return None
    text = source.plain_text().replace("\xa0", " ").expandtabs(2)
    text = re.sub(r"(?m)^```\w*$", "", text)
    first = _PADDLE.search(text) or _first_pair(text)
    if first is None:
        return None
    # What stands above the first entry is a title. Blank lines in its place keep the numbering.
    start = 0 if text.lstrip().startswith("{") else text.rfind("\n", 0, first.start() + 1) + 1
    if odd := _NEARLY_A_PAIR.search(text, 0, start):
        source.warn(f"{source.path}: took {quote(odd[0].strip(), 80)} for a title, not a rename")
    root = _compose(source, "\n" * text.count("\n", 0, start) + textwrap.dedent(text[start:]))
    found = NameMap()
    names = found.names
    entries = _paddle if isinstance(root, yaml.SequenceNode) else _plain
    for node, new, old in entries(source, root, found):
        names.current.add(new)
        if old and old != new and names.renames.setdefault(old, new) != new:
            raise _bad(source, node, f"{old} becomes both {names.renames[old]} and {new}")
    found.kept = sorted(names.current & names.renames.keys())
    names.renames = {old: new for old, new in names.renames.items() if old not in names.current}
    return found


def _first_pair(text: str) -> re.Match[str] | None:
    """Only where most entries are pairs of names: a log has the odd line like one."""
    content = re.sub(r"#.*", "", text)
    pairs = sum(len(_PAIR.findall(part.strip() + "\n")) for part in re.split("[,\n]", content))
    return _PAIR.search(text) if 2 * pairs > content.count(":") else None


def _compose(source: InputFile, text: str) -> yaml.Node:
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise source.error(f"{place}is not valid YAML: {problem}", hint=_HINT) from error
    if root is None:
        raise source.error("is no map of names", hint=_HINT)
    return root


_Entries = Iterator[tuple[yaml.Node, str, str | None]]


def _paddle(source: InputFile, root: yaml.Node, found: NameMap) -> _Entries:
    for item in root.value:
        pairs = item.value if isinstance(item, yaml.MappingNode) else []
        fields = {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
        if "op" not in fields:
            raise _bad(source, item, 'the entry has no "op"')
        operator, old = _entry(source, fields["op"], _text(source, fields["op"]))
        found.operators += 1
        yield item, operator, old
        if node := fields.get("backward"):
            parts = node.value if isinstance(node, yaml.SequenceNode) else [node]
            for text in ",".join(_text(source, part) for part in parts).split(","):
                if text.strip():
                    gradient, old = _entry(source, node, text)
                    found.names.gradients[gradient] = operator
                    yield node, gradient, old


def _plain(source: InputFile, root: yaml.Node, found: NameMap) -> _Entries:
    if not isinstance(root, yaml.MappingNode):
        raise source.error("is no map of names", hint=_HINT)
    for pair in root.value:
        old, new = (_text(source, node) for node in pair)
        for name in (old, new):
            if not re.fullmatch(_NAME, name):
                raise _bad(source, pair[0], f"{quote(name, 80)} is no operator's name")
        found.operators += 1
        yield pair[0], new, old


def _text(source: InputFile, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _bad(source, node, "a list or a map stands where a name should")
    return str(node.value)


def _entry(source: InputFile, node: yaml.Node, text: str) -> tuple[str, str | None]:
    if match := _ENTRY.fullmatch(text.strip()):
        return match[1], match[2]
    raise _bad(source, node, f"{quote(text.strip(), 80)} is no operator's name")


def _bad(source: InputFile, node: yaml.Node, problem: str) -> ShardctlError:
    return source.error(f"line {node.start_mark.line + 1}: {problem}", hint=_HINT)
