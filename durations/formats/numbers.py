"""Durations whose numbers have a decimal point or a decimal comma, and grouped thousands."""

from __future__ import annotations

import re
from collections.abc import Iterable

_GROUPING_SPACE = re.compile("(?<=\\d)[ '\u2019\u00a0\u202f](?=\\d{3}(?!\\d))")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""In ``1,234`` and ``1.234`` the mark may be a decimal mark, or may group the thousands."""
_WITH_POINT = re.compile(r"(?:\d{1,3}(?:,\d{3})+|\d*)\.\d+|\d{1,3}(?:,\d{3}){2,}")
_WITH_COMMA = re.compile(r"(?:\d{1,3}(?:\.\d{3})+|\d+),\d+")
_DIGITS_AND_MARKS = re.compile(r"[\d.,]*")


def without_grouping_spaces(time: str) -> str:
    """Turn ``1 234`` and ``1'234`` into ``1234``."""
    return _GROUPING_SPACE.sub("", time)


def leading_number(time: str) -> str:
    """The number in a duration such as ``1,5 s``."""
    match = _DIGITS_AND_MARKS.match(time)
    return match[0] if match else ""


def common_decimal_mark(times: Iterable[str]) -> str | None:
    """The mark that the unambiguous numbers agree on, which settles ``1,234`` and ``1.234``."""
    marks = {decimal_mark(leading_number(time)) for time in times}
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def decimal_mark(number: str) -> str | None:
    """The decimal mark that a number is written with; None if the number does not show it."""
    if _EITHER_MARK.fullmatch(number):
        return None
    if _WITH_POINT.fullmatch(number):
        return "."
    if _WITH_COMMA.fullmatch(number):
        return ","
    return None


def has_ambiguous_comma(number: str) -> bool:
    return "," in number and _EITHER_MARK.fullmatch(number) is not None


def with_decimal_point(time: str, mark: str) -> str:
    """Rewrite a duration whose decimal mark is `mark`, so that Python can read its number."""
    number = leading_number(time)
    unit = time[len(number) :]
    if mark == "," and (_WITH_COMMA.fullmatch(number) or _EITHER_MARK.fullmatch(number)):
        return number.replace(".", "").replace(",", ".") + unit
    if _WITH_POINT.fullmatch(number) or _EITHER_MARK.fullmatch(number):
        return number.replace(",", "") + unit
    return time
