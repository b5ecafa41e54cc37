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
"""A larger file is taken for timings without a look, since YAML is slow to parse."""


@dataclass
class NameMap:
    """What one file of operator names holds."""

    names: OperatorNames = field(default_factory=OperatorNames)
    operators: int = 0
    kept: list[str] = field(default_factory=list)
    """Old names that are another operator's current one, and so keep that meaning."""


def read_name_map(source: InputFile) -> NameMap | None:
    """Read a map of operator names. None if the source is another kind of file."""
    if len(source.data) > _LARGEST or source.text.lstrip().startswith("<"):
        return None
    text = _yaml_text(source)
    if text is None:
        return None
    root = _compose(source, text)
    found = NameMap()
    names = found.names
    read_entries = _paddle_entries if isinstance(root, yaml.SequenceNode) else _plain_entries
    for node, new, old in read_entries(source, root, found):
        names.current.add(new)
        if not old or old == new:
            continue
        earlier = names.renames.setdefault(old, new)
        if earlier != new:
            raise _error_at(source, node, f"{old} becomes both {earlier} and {new}")
    found.kept = sorted(names.current & names.renames.keys())
    names.renames = {old: new for old, new in names.renames.items() if old not in names.current}
    return found


def _yaml_text(source: InputFile) -> str | None:
    """The entries, without what was copied with them from a web page. None if there are none."""
    text = source.plain_text().replace("\xa0", " ").expandtabs(2)
    text = re.sub(r"(?m)^```\w*$", "", text)
    first_entry = _PADDLE.search(text) or _first_pair(text)
    if first_entry is None:
        return None
    # What stands above the first entry is a title.
    start = 0
    if not text.lstrip().startswith("{"):
        start = text.rfind("\n", 0, first_entry.start() + 1) + 1
    if odd := _NEARLY_A_PAIR.search(text, 0, start):
        source.warn(f"{source.path}: took {quote(odd[0].strip(), 80)} for a title, not a rename")
    padding = "\n" * text.count("\n", 0, start)  # Keeps the line numbers in errors true.
    return padding + textwrap.dedent(text[start:])


def _first_pair(text: str) -> re.Match[str] | None:
    """The first ``old: new``, if most entries are such pairs. A log has the odd line like one."""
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
"""For each entry: its node, the current name, and the old name if there is one."""


def _paddle_entries(source: InputFile, root: yaml.Node, found: NameMap) -> _Entries:
    for item in root.value:
        pairs = item.value if isinstance(item, yaml.MappingNode) else []
        fields = {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
        if "op" not in fields:
            raise _error_at(source, item, 'the entry has no "op"')
        operator, old = _new_and_old(source, fields["op"], _scalar(source, fields["op"]))
        found.operators += 1
        yield item, operator, old
        backward = fields.get("backward")
        if backward is None:
            continue
        for text in _listed(source, backward):
            gradient, old = _new_and_old(source, backward, text)
            found.names.gradients[gradient] = operator
            yield backward, gradient, old


def _listed(source: InputFile, node: yaml.Node) -> list[str]:
    """The items of a YAML list, or of a text with commas between them."""
    parts = node.value if isinstance(node, yaml.SequenceNode) else [node]
    joined = ",".join(_scalar(source, part) for part in parts)
    return [text for text in joined.split(",") if text.strip()]


def _plain_entries(source: InputFile, root: yaml.Node, found: NameMap) -> _Entries:
    if not isinstance(root, yaml.MappingNode):
        raise source.error("is no map of names", hint=_HINT)
    for old_node, new_node in root.value:
        old = _scalar(source, old_node)
        new = _scalar(source, new_node)
        for name in (old, new):
            if not re.fullmatch(_NAME, name):
                raise _error_at(source, old_node, f"{quote(name, 80)} is no operator's name")
        found.operators += 1
        yield old_node, new, old


def _scalar(source: InputFile, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _error_at(source, node, "a list or a map stands where a name should")
    return str(node.value)


def _new_and_old(source: InputFile, node: yaml.Node, text: str) -> tuple[str, str | None]:
    """Read ``new_name (old_name)``, or a name alone."""
    if match := _ENTRY.fullmatch(text.strip()):
        return match[1], match[2]
    raise _error_at(source, node, f"{quote(text.strip(), 80)} is no operator's name")


def _error_at(source: InputFile, node: yaml.Node, problem: str) -> ShardctlError:
    return source.error(f"line {node.start_mark.line + 1}: {problem}", hint=_HINT)
