"""Hypothesis strategies that spoil a file: its bytes, a field, or one value of its JSON."""

import bz2
import copy
import gzip
import json
import lzma
import re

from hypothesis import strategies as st

LONG = 60_000
"""Long enough for a quadratic pattern to break the cap on time."""

NUMBERS = [0, 1, -1, 2, 3, 100_000, 2**31, 2**62, 2**63, 10**30, 10**400]
NUMBERS += [0.0, -0.0, 5e-324, 1e-9, 0.5, 99_999_999.9, 1e8, 1e11, 1e308, -1e308]
NUMBERS += [float("nan"), float("inf")]
TEXTS = [
    "", " ", "::", ":::", "::[", "a::", "::a", "a.py", "a.py::", "a.py::0", "[", "a::b[", "a::b[]",
    "a::b@c", "@", ".", "..", "/", "../../a", "\\", "\0", "\n", "\r", "\x1b[2J", "\ud800", "\uffff",
    "\U0010ffff", "é", "\u0130", "\u0663", "\u00b2", "<a>&", "]]>", '"', "'", '=""', "%s{0}", "p",
    "pf", "x", "1,234", "1e999", "-1", "2m", "cuda:x", "library:", "local-1", "shardctl-plan",
    "tests/test_io.py", "tests/test_io.py::TestWrite", "tests/test_io.py::test_read", "a" * 5000,
]  # fmt: skip
OTHERS = [None, True, False, [], {}, [[]], [None], {"": {}}, [0], [""], {"a": 1}]
TOKENS = [
    *" \t\n\r\0,;|:.=#@/\\\"'[]{}<>&-_(0a",
    "::", " #", " (", "a.", "a::b[", "] ", "1.", "1,", "1s ", "<a>", "<!--", "<!-- -->", '{"a":',
    "[[", "\n ", "FAILED ", "_cpu", "\x1b[", "\n<<<<<<< a\n", "\n=======\n", "\n>>>>>>> b\n",
]  # fmt: skip

_FIELD = re.compile(rb'(?<=")[^"\n]*(?="[\s/>,:\]}])|[\d.]+|[\w/.:\[\]]+')


_TOKENS = st.sampled_from(TOKENS)
_NUMBERS = st.sampled_from(NUMBERS) | st.integers() | st.floats()
_TEXTS = st.sampled_from(TEXTS) | st.text(max_size=20)
_OTHERS = st.sampled_from(OTHERS).map(copy.deepcopy)


@st.composite
def spoilt(draw, data):
    """`data` with a few changes: mostly one, since a reader stops at the first that it refuses."""
    # A changed value gets furthest into a reader, so it has the largest share.
    changes = [_changed_value] * 6 + [_changed_field] * 2
    changes += [_moved_line, _changed_bytes, _stretched]
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 4]))):
        change = draw(st.sampled_from(changes))
        data = draw(change(data))
    if draw(st.sampled_from([False] * 30 + [True])):
        data = draw(_changed_bytes(draw(_repacked(data))))
    return data


def _position_in(sequence):
    return st.sampled_from(range(len(sequence) + 1))


@st.composite
def _changed_bytes(draw, data):
    start = draw(_position_in(data))
    end = draw(st.sampled_from([start, start + 1, start + 20, len(data)]))
    replacement = draw(st.binary(max_size=8) | _TOKENS.map(str.encode))
    return data[:start] + replacement + data[end:]


@st.composite
def _stretched(draw, data):
    """One token is repeated for `LONG` bytes."""
    position = draw(st.sampled_from([0, len(data)]) | _position_in(data))
    token = draw(_TOKENS).encode()
    return data[:position] + token * (LONG // len(token)) + data[position:]


@st.composite
def _moved_line(draw, data):
    """One line is dropped, moved or doubled."""
    lines = data.splitlines(keepends=True) or [b""]
    line = lines.pop(draw(st.integers(0, len(lines) - 1)))
    for _ in range(draw(st.integers(0, 2))):
        lines.insert(draw(_position_in(lines)), line)
    return b"".join(lines)


@st.composite
def _changed_field(draw, data):
    """One word, number or quoted text is replaced, whatever the format."""
    spans = [match.span() for match in _FIELD.finditer(data[:LONG])]
    start, end = draw(st.sampled_from(spans or [(0, 0)]))
    replacement = str(draw(_NUMBERS | _TEXTS | _OTHERS))
    return data[:start] + replacement.encode(errors="surrogatepass") + data[end:]


@st.composite
def _repacked(draw, data):
    if draw(st.booleans()):
        encoding = draw(st.sampled_from(["utf-16", "utf-16-be", "utf-32", "cp1252"]))
        return data.decode(errors="replace").encode(encoding, errors="replace")
    archives = [gzip.compress(data, mtime=0), bz2.compress(data), lzma.compress(data, preset=0)]
    return draw(st.sampled_from(archives))


@st.composite
def _changed_value(draw, data):
    """One value of a JSON file is changed. Any other file has a field changed."""
    documents = _json_documents(data)
    places = list(_places(documents))
    if not places:
        return draw(_changed_field(data))
    holder, key = places[draw(st.sampled_from(range(len(places))))]
    old = holder[key]
    action = draw(st.sampled_from(["like", "like", "like", "borrow", "other", "drop", "rename"]))
    if action == "like":
        holder[key] = draw(_value_like(old))
    elif action == "borrow":
        values = [other_holder[other_key] for other_holder, other_key in places]
        of_same_type = [value for value in values if type(value) is type(old)]
        holder[key] = copy.deepcopy(draw(st.sampled_from(of_same_type)))
    elif action == "other":
        holder[key] = draw(_OTHERS)
    elif action == "drop":
        del holder[key]
    elif isinstance(holder, dict):
        holder[draw(_value_like(key))] = holder.pop(key)
    else:
        holder.insert(key, old)
    return "".join(f"{json.dumps(document)}\n" for document in documents).encode()


@st.composite
def _value_like(draw, value):
    """An odd value of the same type, which gets past a schema and into the code behind it."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return draw(_NUMBERS)
    if isinstance(value, list | dict):
        return type(value)()
    if value and draw(st.sampled_from([False] * 4 + [True])):
        position = draw(_position_in(value))
        token = draw(_TOKENS)
        repeats = draw(st.sampled_from([1, LONG // len(token)]))
        return value[:position] + token * repeats + value[position:]
    return draw(_TEXTS)


def _json_documents(data):
    """One JSON document or one a line; none if the data is neither, or too deep to walk."""
    for parts in [data], data.splitlines():
        try:
            return copy.deepcopy([json.loads(part) for part in parts])
        except (ValueError, RecursionError):
            continue
    return []


def _places(holder):
    """Each value's container and key, at any depth."""
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    for key in keys:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
