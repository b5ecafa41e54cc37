"""The current estimates, written for other tools."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping

from ..errors import Warn
from ..ids import name_and_class
from ..units import show_count

SLOW_SECONDS = 60.0
"""PyTorch's own threshold for its list of slow tests."""

_FORMULA = re.compile(r"'*\s*[-+=@]")


def export(
    seconds: Mapping[str, float],
    output: str,
    *,
    threshold: float | None = None,
    warn: Warn,
) -> str:
    """Write the tests that take over `threshold` in the format `output`, one of `FORMATS`."""
    if threshold is None and output == "pytorch-slow":
        threshold = SLOW_SECONDS
    names = sorted(seconds)
    if threshold is not None:
        names = [name for name in names if seconds[name] > threshold]
    chosen = {name: seconds[name] for name in names}
    return _WRITERS[output](chosen, warn)


def _flat(seconds: dict[str, float], warn: Warn) -> str:
    return json.dumps(seconds, indent=2) + "\n"


def _pytest_split(seconds: dict[str, float], warn: Warn) -> str:
    bare = sum("::" not in name for name in seconds)
    if bare:
        warn(f"pytest-split knows only pytest ids, and will ignore {show_count(bare, 'name')}")
    return json.dumps(seconds, indent=4) + "\n"


def _csv(seconds: dict[str, float], warn: Warn) -> str:
    return csv_text(("test", "seconds"), seconds.items())


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """CSV in which a spreadsheet takes no cell for a formula."""
    stream = io.StringIO()
    stream.write(",".join(header) + "\n")
    # Text is always quoted: a spreadsheet that splits at ";" would start a cell inside it.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_no_formula, row) for row in rows)
    return stream.getvalue()


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _pytorch_slow(seconds: dict[str, float], warn: Warn) -> str:
    slow: dict[str, float] = {}
    left_out = 0
    for test, value in seconds.items():
        name, owner = name_and_class(test)
        # torch matches the class by prefix, so an empty one suits a name that came without.
        if re.fullmatch(r"[^\s\[]+", name) and (owner or test.isidentifier()):
            key = f"{name} (__main__.{owner})"
            slow[key] = max(value, slow.get(key, 0.0))
        else:
            left_out += 1
    if left_out:
        warn(f"left out {show_count(left_out, 'name')}: PyTorch's list holds only test methods")
    return _flat(dict(sorted(slow.items())), warn)


_WRITERS = {
    "flat": _flat,
    "pytest-split": _pytest_split,
    "csv": _csv,
    "pytorch-slow": _pytorch_slow,
}
FORMATS = tuple(_WRITERS)
