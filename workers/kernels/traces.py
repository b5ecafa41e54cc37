"""Reading operator traces: one model's log, or a table of operator, model and arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ...durations.errors import ShardctlError, quote
from ...durations.files import read_text
from .calls import Call
from .grammar import Malformed, parse_call
from .trace_rows import BadTraceLine, TraceRow, split_rows

OWN_TRACE = Path(__file__).with_name("tiny_captioner_training.txt")

_SUFFIX = re.compile(r"\.(txt|log|csv|tsv|json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_HINT = (
    'a trace has lines "Operator: aten.relu.default" and "cnt: 1, ((T([2, 3], f16),), {})", '
    "or is a table of operator, model and args"
)


def read_traces(paths: Iterable[Path]) -> list[Call]:
    """The distinct calls in these files and folders, sorted so that their order does not matter."""
    calls: dict[tuple[str, str], Call] = {}
    files = {}  # By their real paths, so that a file which is given twice counts once.
    for path in paths:
        for file in _files(path):
            files[file.resolve()] = file
    for file in files.values():
        for call in _read_file(file):
            first = calls.setdefault((call.operator, call.inputs), call)
            if first is not call:
                first.counts.update(call.counts)
    return [calls[key] for key in sorted(calls)]


def used_by(calls: Sequence[Call], patterns: Sequence[str]) -> list[Call]:
    """The calls of the models that match: by name or glob, with or without the ``Suite/``."""
    if not patterns:
        return list(calls)
    all_models: set[str] = set()
    for call in calls:
        all_models.update(call.counts)
    models = sorted(all_models)
    chosen: set[str] = set()
    for pattern in patterns:
        matches = [model for model in models if _matches(model.lower(), pattern.lower())]
        if not matches:
            raise ShardctlError(
                f"no model in the traces matches {quote(pattern)}",
                hint=f"the models are {quote(models, 2000)}",
            )
        chosen.update(matches)
    return [call for call in calls if not chosen.isdisjoint(call.counts)]


def _matches(model: str, pattern: str) -> bool:
    names = (model, model.rpartition("/")[2])
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for file in sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if _SUFFIX.search(file.name) and not is_hidden and file.is_file():
            files.append(file)
    if not files:
        raise ShardctlError(
            f"{path}: holds no trace", hint="traces end in .txt, .log, .csv, .tsv, .json or .jsonl"
        )
    return files


def _read_file(path: Path) -> list[Call]:
    # A log does not name its model, so the file's name does.
    model = re.sub(r"_(training|inference)$", "", _SUFFIX.sub("", path.name))
    try:
        calls = [_call(row, model) for row in split_rows(read_text(path))]
    except BadTraceLine as error:
        raise ShardctlError(f"{path}:{error.line}: {error.problem}", hint=_HINT) from error
    if not calls:
        raise ShardctlError(f"{path}: holds no operator call", hint=_HINT)
    return calls


def _call(row: TraceRow, default_model: str) -> Call:
    try:
        call = parse_call(row.operator, row.arguments)
    except Malformed as error:
        raise BadTraceLine(row.line, str(error)) from error
    # A spreadsheet may have written the count as 3.0.
    count = re.fullmatch(r"(\d{1,18})(\.0+)?", row.count_text.strip() or "1")
    if not count:
        raise BadTraceLine(row.line, f"the count {quote(row.count_text, 80)} is not a whole number")
    call.counts[row.model.strip() or default_model] = int(count[1])
    return call
