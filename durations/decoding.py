"""Turning the bytes of a file that a person or another tool has saved into text."""

from __future__ import annotations

import functools
from pathlib import Path

from .errors import ShardctlError


def decode_text(data: bytes, path: Path) -> str:
    """The text in `data`, with every line ending as a newline.

    A byte-order mark decides the encoding. Without one, the text is UTF-8 if it can be. If not, it
    has the encoding that XML declares, or else Windows-1252, in which Excel saves CSV. The order
    is fixed because statistical detectors misread a short file with one accented name.
    """
    from bs4.dammit import EncodingDetector, UnicodeDammit  # It takes 60 ms to import.

    _silence_library()
    encodings = ["utf-8", EncodingDetector.find_declared_encoding(data) or "windows-1252"]
    decoded = UnicodeDammit(data, user_encodings=encodings)
    text = decoded.unicode_markup or ""
    # Where none of these fits, the library guesses or replaces bytes, which would change names.
    is_expected = decoded.original_encoding in (decoded.detector.sniffed_encoding, *encodings)
    if text and (decoded.contains_replacement_characters or not is_expected):
        raise _not_text(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def refuse_binary(text: str, path: Path) -> None:
    """Raise an error for a NUL character, by which a binary file shows even if it decodes."""
    if "\0" in text:
        raise _not_text(path)


@functools.cache
def _silence_library() -> None:
    """It logs a warning about an empty file, which is no fault, and about one that we refuse."""
    import logging  # Most commands start without it.

    logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def _not_text(path: Path) -> ShardctlError:
    return ShardctlError(f"{path}: is not a text file", hint="save it as UTF-8 text")
