"""One JUnit file for a whole run, named the way pytest names its own."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec.structs import replace

from ...durations.ids import function_of
from ...durations.writing import write_atomic
from .events import PASSES, TryResult
from .verdict import Verdict

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_ILLEGAL = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
"""The characters that XML 1.0 cannot hold."""


def write_junit(path: Path, verdicts: list[Verdict]) -> None:
    write_atomic(path, _xml(verdicts))


def _xml(verdicts: list[Verdict]) -> bytes:
    """What did not run becomes an error, so that no reader takes an incomplete run for green."""
    root = Element("testsuites", name="shardctl")
    root.extend(map(_suite, verdicts))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _suite(verdict: Verdict) -> Element:
    started = verdict.run.started
    suite = Element("testsuite", name=_xml_text(started.suite or "pytest"))
    forgiven = {test: list(tries) for test, tries in verdict.flaky.items()}
    for failure, reason in verdict.withdrawn:
        explained = replace(failure, message=f"withdrawn, since {reason}: {failure.message}")
        forgiven.setdefault(failure.test, []).append(explained)
    for result in verdict.results.values():
        _add_result(suite, result, forgiven.pop(result.test, []))
    # Each test that is left has passed under another id, or has not run again.
    for test, failures in forgiven.items():
        case = _add_case(suite, test)
        _add_note(case, "skipped", "this try does not count")
        for failure in failures:
            _add_note(case, "flakyFailure", failure.message, failure.detail)
    for message in verdict.cleared:
        case = SubElement(suite, "testcase", classname="shardctl", name=_xml_text(message))
        _add_note(case, "flakyError", f"cleared by a re-run: {message}")
    for entry in verdict.uncollected:
        _add_note(_add_case(suite, entry.name), entry.outcome, entry.message, entry.detail)
    for name in (*verdict.not_run, *verdict.files_not_run):
        _add_note(_add_case(suite, name), "error", "did not run")
    for problem in verdict.problems:
        case = SubElement(suite, "testcase", classname="shardctl", name=_xml_text(problem.message))
        _add_note(case, "error", problem.message, problem.detail)
    suite.attrib.update(
        tests=str(len(suite)),
        failures=str(len(suite.findall("*/failure"))),
        errors=str(len(suite.findall("*/error"))),
        skipped=str(len(suite.findall("*/skipped"))),
        time=f"{sum(result.seconds for result in verdict.results.values()):.3f}",
        timestamp=datetime.fromtimestamp(started.time, UTC).isoformat(timespec="seconds"),
    )
    return suite


def _add_result(suite: Element, result: TryResult, failed_tries: list[TryResult]) -> None:
    case = _add_case(suite, result.test, result.seconds)
    if result.properties:
        properties = SubElement(case, "properties")
        for name, value in result.properties:
            SubElement(properties, "property", name=_xml_text(name), value=_xml_text(value))
    if result.failed and result.quarantined:
        _add_note(case, "skipped", f"quarantined: {result.message}", result.detail)
    elif result.outcome == "skipped":
        _add_note(case, "skipped", result.message, result.detail).set("type", "pytest.skip")
    elif result.outcome == "xfailed":
        _add_note(case, "skipped", result.message, result.detail).set("type", "pytest.xfail")
    elif result.outcome == "failed":
        _add_note(case, "failure", result.message, result.detail)
    elif result.outcome not in PASSES:
        _add_note(case, "error", result.message, result.detail)
    for failed in failed_tries:
        _add_note(case, "flakyFailure", failed.message, failed.detail)


def _add_case(suite: Element, test: str, seconds: float = 0.0) -> Element:
    """``a/b.py::C::test[1]`` gets the classname ``a.b.C`` and the name ``test[1]``."""
    function = function_of(test)
    parameters = test.removeprefix(function)
    file, *names = function.split("::")
    module = file.removesuffix(".py").replace("/", ".")
    *owners, name = [module, *names]
    return SubElement(
        suite,
        "testcase",
        classname=_xml_text(".".join(owners)),
        name=_xml_text(name + parameters),
        file=_xml_text(file),
        time=f"{seconds:.3f}",
    )


def _add_note(case: Element, tag: str, message: str, detail: str = "") -> Element:
    note = SubElement(case, tag, message=_xml_text(message))
    note.text = _xml_text(detail) or None
    return note


def _xml_text(text: str) -> str:
    """Drop terminal colours, and spell out the characters that XML cannot hold."""
    plain = _COLOURS.sub("", text)
    return _ILLEGAL.sub(lambda match: f"#x{ord(match[0]):02X}", plain)
