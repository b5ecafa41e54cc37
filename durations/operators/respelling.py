"""A test's id with the current names of its operators. Only a whole name is replaced."""

from __future__ import annotations

import functools
import re

from ..ids import function_of, name_and_class
from .names import OperatorNames

_CLASS = re.compile(r"Test([A-Z]\w*?)(Op(?![a-z])\w*|(?:CPU|CUDA|XPU|MPS)?)")
_WORD = re.compile(r"\w+")
_PARAMETER = re.compile(r"[^\[\]-]+")


class Respeller:
    def __init__(self, names: OperatorNames) -> None:
        self._names = names
        self.word = functools.cache(self._word)
        kept = set(map(_squashed, names.current))
        self._classes = {
            _squashed(old): "".join(part[:1].upper() + part[1:] for part in new.split("_"))
            for old, new in names.renames.items()
            if _squashed(old) not in kept
        }

    def test(self, test: str, source: frozenset[str] | None = None) -> str:
        """Given the words of the test's `source`, its path stays, and only what they show moves."""

        def spell(old: str, new: str) -> str:
            return new if source is None or (new in source and old not in source) else old

        function = function_of(test)
        if "::" not in test and (name := name_and_class(test)[0]) != test:
            return self.word(name) + test[len(name) :]  # unittest's "name (module.Class)"
        path, separator, inside = function.partition("::")
        inside = _WORD.sub(lambda word: spell(word[0], self.word(word[0])), inside)
        parameters = _PARAMETER.sub(
            lambda word: spell(word[0], self._names.renamed(word[0])), test[len(function) :]
        )
        return (self.file(path) if source is None else path) + separator + inside + parameters

    def file(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        stem, dot, suffix = name.partition(".")
        return folder + slash + self.word(stem) + dot + suffix

    def _word(self, word: str) -> str:
        """The name of a file, a class or a function."""
        from .opnames import operator_span  # Slow to import, and most projects rename nothing.

        if match := _CLASS.fullmatch(word):
            return f"Test{self._classes.get(_squashed(match[1]), match[1])}{match[2]}"
        if span := operator_span(word, self._names.knows):
            start, end = span
            return word[:start] + self._names.renamed(word[start:end]) + word[end:]
        return word


def words_of(source: str) -> frozenset[str]:
    return frozenset(_WORD.findall(source))


def _squashed(name: str) -> str:
    return name.replace("_", "").lower()
