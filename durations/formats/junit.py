"""JUnit XML, from pytest and from other runners."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, XMLParser

from ..jsonio import MAX_DEPTH
from ..store.contents import FAILED, FLAKY, PASSED, SKIPPED
from .classnames import IdBuilder
from .reading import InputFile, Reading
from .rows import TimedRow, leave_out, reading_of

_HINT = "give a JUnit report, as `pytest --junitxml FILE` writes it"
_PYTEST_SUITES = ("pytest", "pytest tests", "shardctl")
_OUTCOME_BY_TAG = {
    "failure": FAILED,
    "error": FAILED,
    "skipped": SKIPPED,
    "flakyFailure": FLAKY,
    "flakyError": FLAKY,
}
_OUTCOME_BY_STATUS = {"notrun": SKIPPED, "disabled": SKIPPED, "skipped": SKIPPED, "fail": FAILED}
_MESSAGES_OF_NON_TESTS = (
    "collection failure",
    "collection skipped",
    "internal error",
    "did not run",
)
_SCRIPT_FILE = re.compile(r"\.(?:[cm]?[jt]sx?|rb|php)$")
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
# XML forbids these, but runners copy terminal output into their reports unescaped.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass
class _Case:
    """One ``<testcase>``, with the names of the elements around it."""

    attributes: dict[str, str]
    suites: tuple[str, ...]
    outcomes: set[str] = field(default_factory=set)
    message: str = ""

    @property
    def from_pytest(self) -> bool:
        return any(suite in _PYTEST_SUITES for suite in self.suites)

    @property
    def is_test(self) -> bool:
        if not self.attributes.get("name"):
            return False
        if self.from_pytest and not self.attributes.get("classname"):
            return False  # pytest reports a whole file in this way.
        return self.message not in _MESSAGES_OF_NON_TESTS

    @property
    def outcome(self) -> str:
        found = {*self.outcomes, _OUTCOME_BY_STATUS.get(self.attributes.get("status", ""))}
        for outcome in (FAILED, SKIPPED, FLAKY):
            if outcome in found:
                return outcome
        return PASSED

    @property
    def file(self) -> str:
        # Runners of JavaScript, Ruby and PHP name a suite after its file.
        scripts = (suite for suite in self.suites if _SCRIPT_FILE.search(suite))
        return self.attributes.get("file") or next(scripts, "")


class _CaseCollector:
    """A parser target that keeps the cases and lets their captured output go by."""

    def __init__(self, source: InputFile) -> None:
        self.cases: list[_Case] = []
        self.has_suite = False
        self._source = source
        self._open_elements: list[tuple[str, str]] = []
        """The tag and the name of each element that has not ended yet."""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition("}")[2]  # Without its namespace.
        if len(self._open_elements) >= MAX_DEPTH:
            raise self._source.error(f"is nested more than {MAX_DEPTH} levels deep", hint=_HINT)
        if tag == "testcase":
            self.cases.append(_Case(attributes, tuple(name for _, name in self._open_elements)))
        elif (
            tag in _OUTCOME_BY_TAG
            and self._open_elements
            and self._open_elements[-1][0] == "testcase"
        ):
            self.cases[-1].outcomes.add(_OUTCOME_BY_TAG[tag])
            self.cases[-1].message = attributes.get("message", "")
        elif tag in ("testsuite", "testsuites"):
            self.has_suite = True
        self._open_elements.append((tag, attributes.get("name", "")))

    def end(self, tag: str) -> None:
        self._open_elements.pop()


def read(source: InputFile) -> Reading:
    cases = _parse(source)
    ids = IdBuilder(source)
    rows = [_row(case, ids) for case in cases if case.is_test]
    from_pytest = any(case.from_pytest for case in cases)
    reading = reading_of(source, "JUnit XML", rows, reruns=from_pytest)
    others = [case.attributes.get("name", "") for case in cases if not case.is_test]
    leave_out(source, reading, others, "for what was not collected or did not run")
    return reading


def _row(case: _Case, ids: IdBuilder) -> TimedRow:
    classname = case.attributes.get("classname", "")
    name = case.attributes.get("name", "")
    test = ids.test_id(classname, name, case.file, from_pytest=case.from_pytest)
    return TimedRow(test, case.attributes.get("time", ""), case.outcome)


def _parse(source: InputFile) -> list[_Case]:
    target = _CaseCollector(source)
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
    if not target.cases and not target.has_suite:
        raise source.error("is XML or HTML without any <testsuite> or <testcase>", hint=_HINT)
    return target.cases
