"""JUnit XML, from pytest and from other runners."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, XMLParser

from ..jsonio import MAX_DEPTH
from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from .classnames import Namer
from .reading import InputFile, Reading
from .rows import Row, leave_out, tally

_HINT = "give a JUnit report, as `pytest --junitxml FILE` writes it"
_PYTEST_SUITES = ("pytest", "pytest tests", "shardctl")
_NOTES = {
    "failure": FAILED,
    "error": FAILED,
    "skipped": SKIPPED,
    "flakyFailure": FLAKY,
    "flakyError": FLAKY,
}
_STATUSES = {"notrun": SKIPPED, "disabled": SKIPPED, "skipped": SKIPPED, "fail": FAILED}
_NO_TEST = ("collection failure", "collection skipped", "internal error", "did not run")
_SCRIPT = re.compile(r"\.(?:[cm]?[jt]sx?|rb|php)$")
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
# XML forbids these, but runners copy terminal output into their reports unescaped.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass
class _Case:
    attributes: dict[str, str]
    suites: tuple[str, ...]
    outcomes: set[str] = field(default_factory=set)
    message: str = ""

    @property
    def from_pytest(self) -> bool:
        return any(suite in _PYTEST_SUITES for suite in self.suites)

    @property
    def is_test(self) -> bool:
        nameless = not self.attributes.get("name")
        file = self.from_pytest and not self.attributes.get("classname")
        return not (nameless or file or self.message in _NO_TEST)

    @property
    def outcome(self) -> str:
        found = {*self.outcomes, _STATUSES.get(self.attributes.get("status", ""))}
        return next((each for each in (FAILED, SKIPPED, FLAKY) if each in found), PASSED)

    @property
    def file(self) -> str:
        scripts = (suite for suite in self.suites if _SCRIPT.search(suite))
        return self.attributes.get("file") or next(scripts, "")


class _Cases:
    """A parser target that keeps the cases and lets their captured output go by."""

    def __init__(self, source: InputFile) -> None:
        self.cases: list[_Case] = []
        self.suites = 0
        self._source = source
        self._open: list[tuple[str, str]] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition("}")[2]
        if len(self._open) >= MAX_DEPTH:
            raise self._source.error(f"is nested more than {MAX_DEPTH} levels deep", hint=_HINT)
        if tag == "testcase":
            self.cases.append(_Case(attributes, tuple(name for _, name in self._open)))
        elif tag in _NOTES and self._open and self._open[-1][0] == "testcase":
            self.cases[-1].outcomes.add(_NOTES[tag])
            self.cases[-1].message = attributes.get("message", "")
        self.suites += tag in ("testsuite", "testsuites")
        self._open.append((tag, attributes.get("name", "")))

    def end(self, tag: str) -> None:
        self._open.pop()


def read(source: InputFile) -> Reading:
    cases = _parse(source)
    namer = Namer(source)
    rows = [_row(case, namer) for case in cases if case.is_test]
    reading = tally(source, "JUnit XML", rows, reruns=any(case.from_pytest for case in cases))
    others = [case.attributes.get("name", "") for case in cases if not case.is_test]
    leave_out(source, reading, others, "for what was not collected or did not run")
    return reading


def _row(case: _Case, namer: Namer) -> Row:
    get = case.attributes.get
    name = namer.name(get("classname", ""), get("name", ""), case.file, pytest=case.from_pytest)
    return Row(name, get("time", ""), case.outcome)


def _parse(source: InputFile) -> list[_Case]:
    target = _Cases(source)
    parser = XMLParser(target=target)
    # The text is decoded already, so the encoding that it declares no longer applies.
    text = _DECLARATION.sub("", _CONTROLS.sub("", source.text))
    try:
        parser.feed(text)
        parser.close()
    except DefusedXmlException as error:
        raise source.error("declares XML entities, which are never expanded", hint=_HINT) from error
    except ParseError as error:
        line, column = error.position
        raise source.error(
            f"line {line}, column {column + 1}: invalid XML: {ErrorString(error.code)}",
            hint="if the run was killed while it wrote the report, take another run's",
        ) from error
    except (ValueError, LookupError) as error:
        raise source.error("has an unknown encoding", hint="save it as UTF-8") from error
    if not target.cases and not target.suites:
        raise source.error("is XML or HTML without any <testsuite> or <testcase>", hint=_HINT)
    return target.cases
