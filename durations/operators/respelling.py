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
    """Replaces the old names of operators in test ids, paths and single words."""

    def __init__(self, names: OperatorNames) -> None:
        self._names = names
        self.word = functools.cache(self._word)
        current = set(map(_comparable, names.current))
        self._class_renames: dict[str, str] = {}
        for old, new in names.renames.items():
            if _comparable(old) not in current:
                self._class_renames[_comparable(old)] = _camel_case(new)

    def test(self, test: str, source: frozenset[str] | None = None) -> str:
        """A test's id with the current names.

        `source` is the words in the test's file. With it, the path stays as it is, and a word is
        replaced only if the file has the new one and no longer the old.
        """

        def choose(old: str, new: str) -> str:
            if source is None or (new in source and old not in source):
                return new
            return old

        if "::" not in test:
            name, _ = name_and_class(test)
            if name != test:  # unittest's "name (module.Class)"
                return self.word(name) + test[len(name) :]
        function = function_of(test)
        path, separator, inside = function.partition("::")
        if source is None:
            path = self.file(path)
        inside = _WORD.sub(lambda word: choose(word[0], self.word(word[0])), inside)
        parameters = _PARAMETER.sub(
            lambda word: choose(word[0], self._names.renamed(word[0])), test[len(function) :]
        )
        return path + separator + inside + parameters

    def file(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        stem, dot, suffix = name.partition(".")
        return folder + slash + self.word(stem) + dot + suffix

    def _word(self, word: str) -> str:
        """Respell the name of a file, a class or a function."""
        from .opnames import operator_span  # Slow to import, and most projects rename nothing.

        if match := _CLASS.fullmatch(word):
            operator, suffix = match.groups()
            return f"Test{self._class_renames.get(_comparable(operator), operator)}{suffix}"
        if span := operator_span(word, self._names.knows):
            start, end = span
            return word[:start] + self._names.renamed(word[start:end]) + word[end:]
        return word


def words_of(source: str) -> frozenset[str]:
    return frozenset(_WORD.findall(source))


def _comparable(name: str) -> str:
    """A form in which ``elementwise_add`` and ``ElementwiseAdd`` are the same."""
    return name.replace("_", "").lower()


def _camel_case(name: str) -> str:
    return "".join(part[:1].upper() + part[1:] for part in name.split("_"))
