"""One JUnit file for a whole run, named the way pytest names its own."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec.structs import replace

from ...durations.files import write_atomic
from ...durations.ids import function_of
from .events import TryResult
from .verdict import Verdict

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_ILLEGAL = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {"failed": "failure", "skipped": "skipped", "xfailed": "skipped"}


def write_junit(path: Path, verdicts: list[Verdict]) -> None:
    write_atomic(path, _xml(verdicts))


def _xml(verdicts: list[Verdict]) -> bytes:
    """What did not run is an error in it, so that no reader takes an incomplete run for green."""
    root = Element("testsuites", name="shardctl")
    root.extend(map(_suite, verdicts))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _suite(verdict: Verdict) -> Element:
    started = verdict.run.started
    suite = Element("testsuite", name=_text(started.suite or "pytest"))
    forgiven = {test: list(tries) for test, tries in verdict.flaky.items()}
    for failure, reason in verdict.withdrawn:
        explained = replace(failure, message=f"withdrawn, since {reason}: {failure.message}")
        forgiven.setdefault(failure.test, []).append(explained)
    for result in verdict.results.values():
        _add_result(suite, result, forgiven.pop(result.test, []))
    for test, failures in forgiven.items():  # Each has passed under another id, or not run again.
        case = _case(suite, test)
        _note(case, "skipped", "this try does not count")
        for failure in failures:
            _note(case, "flakyFailure", failure.message, failure.detail)
    for message in verdict.cleared:
        case = SubElement(suite, "testcase", classname="shardctl", name=_text(message))
        _note(case, "flakyError", f"cleared by a re-run: {message}")
    for entry in verdict.uncollected:
        _note(_case(suite, entry.name), entry.outcome, entry.message, entry.detail)
    for name in (*verdict.not_run, *verdict.files_not_run):
        _note(_case(suite, name), "error", "did not run")
    for problem in verdict.problems:
        case = SubElement(suite, "testcase", classname="shardctl", name=_text(problem.message))
        _note(case, "error", problem.message, problem.detail)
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
    case = _case(suite, result.test, result.seconds)
    if result.properties:
        properties = SubElement(case, "properties")
        for name, value in result.properties:
            SubElement(properties, "property", name=_text(name), value=_text(value))
    if result.failed and result.quarantined:
        _note(case, "skipped", f"quarantined: {result.message}", result.detail)
    elif result.outcome not in ("passed", "xpassed"):
        note = _note(case, _TAGS.get(result.outcome, "error"), result.message, result.detail)
        if note.tag == "skipped":
            note.set("type", "pytest.xfail" if result.outcome == "xfailed" else "pytest.skip")
    for failed in failed_tries:
        _note(case, "flakyFailure", failed.message, failed.detail)


def _case(suite: Element, test: str, seconds: float = 0.0) -> Element:
    function = function_of(test)
    file, *names = function.split("::")
    *owners, name = file.removesuffix(".py").replace("/", "."), *names
    attributes = {"classname": ".".join(owners), "name": name + test[len(function) :], "file": file}
    case = SubElement(suite, "testcase", {key: _text(value) for key, value in attributes.items()})
    case.set("time", f"{seconds:.3f}")
    return case


def _note(case: Element, tag: str, message: str, detail: str = "") -> Element:
    note = SubElement(case, tag, message=_text(message))
    note.text = _text(detail) or None
    return note


def _text(text: str) -> str:
    return _ILLEGAL.sub(lambda match: f"#x{ord(match[0]):02X}", _COLOURS.sub("", text))
