import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.contents import FAILED, FLAKY, PASSED, SKIPPED

SUITE = """
import os, pytest
from base import Base

def test_plain(): pass

@pytest.mark.parametrize("text", ["a.b::c", "x/y z"])
def test_text(text): pass

class TestOuter(Base):
    class TestInner:
        def test_deep(self): pass

@pytest.mark.skip
def test_skipped(): pass

@pytest.fixture
def leaky():
    yield
    raise OSError

def test_fails_twice(leaky): assert False

@pytest.mark.flaky(reruns=1)
def test_flaky(tries=[]):
    tries.append(1)
    assert len(tries) == 2
"""


def report(*cases, suite="pytest"):
    return f'<testsuites><testsuite name="{suite}">{"".join(cases)}</testsuite></testsuites>'


def case(classname="C", name="t", time="1", inside="", more=""):
    return (
        f'<testcase classname="{classname}" name="{name}" time="{time}" {more}>{inside}</testcase>'
    )


@pytest.mark.parametrize("family", ["xunit1", "xunit2"])
def test_pytests_own_report_maps_back_to_its_node_ids(project, read, warned, family):
    file = "Checks/v1.2/test_all.py"
    project.write(file, SUITE)
    project.write("Checks/v1.2/base.py", "class Base:\n    def test_inherited(self): pass\n")
    project.write("test_broken.py", "import no_such_module")
    project.plugins = ["pytest_rerunfailures"]
    options = ("-o", f"junit_family={family}", "--continue-on-collection-errors")
    project.pytest("--junitxml=out.xml", *options, code=1)

    reading = read((project.root / "out.xml").read_bytes(), root=project.root)

    assert {name: reading.outcome(name) for name in reading.seconds} == {
        f"{file}::test_plain": PASSED,
        f"{file}::test_text[a.b::c]": PASSED,
        f"{file}::test_text[x/y z]": PASSED,
        f"{file}::TestOuter::test_inherited": PASSED,
        f"{file}::TestOuter::TestInner::test_deep": PASSED,
        f"{file}::test_skipped": SKIPPED,
        f"{file}::test_fails_twice": FAILED,
        # Older reports hold only the last try.
        f"{file}::test_flaky": FLAKY if pytest.version_tuple >= (8, 2) else PASSED,
    }
    assert "test_broken" in warned[0]


@pytest.mark.parametrize(
    ("classname", "more", "known", "holder"),
    [
        ("tests.test_io.TestRead", "", [], "tests/test_io.py::TestRead"),
        ("pkg.checks", "", [], "pkg/checks.py"),
        ("py3.11.test_io", "", ["py3.11/test_io.py"], "py3.11/test_io.py"),
        ("linux.tests.test_io", 'file="tests\\test_io.py"', [], "tests/test_io.py"),
        ("tests.test_io.TestRead", 'file="tests/base.py"', [], "tests/test_io.py::TestRead"),
    ],
)
def test_ids_are_recovered_without_a_checkout(read, classname, more, known, holder):
    reading = read(report(case(classname, more=more)), known_files=lambda: frozenset(known))
    assert reading.seconds == {f"{holder}::t": 1}


def test_other_runners_keep_their_own_names(read):
    cases = case("com.acme.IoTest", "reads"), case("unit", "unit"), case("", "TestMain")
    assert list(read(report(*cases, suite="x")).seconds) == [
        "com.acme.IoTest::reads",
        "unit",
        "TestMain",
    ]


def test_a_rerun_counts_with_its_last_attempt(read):
    reading = read(report(case(time="9", inside="<failure/>"), case(time="2")))
    assert (reading.seconds, reading.outcome("C::t")) == ({"C::t": 2}, FLAKY)


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1", "utf-8"])
def test_the_declared_encoding_is_honoured(read, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>\r\n{report(case(name="café"))}'
    assert list(read(text.encode(encoding)).seconds) == ["C::café"]


@pytest.mark.parametrize(("declared", "saved"), [("windows-1251", "cp1251"), ("utf-8", "utf-16")])
def test_a_report_reads_rightly_in_its_own_code_page_or_saved_again_by_powershell(
    read, declared, saved
):
    text = f'<?xml version="1.0" encoding="{declared}"?>{report(case(name="тест"))}'
    assert list(read(text.encode(saved)).seconds) == ["C::тест"]


def test_a_nul_in_captured_output_does_no_harm(read):
    assert read(report(case(inside="<system-out>\0</system-out>"))).seconds == {"C::t": 1}


def test_raw_colour_codes_in_captured_output_do_no_harm(read):
    assert read(report(case(inside="<system-out>\x1b[31mred</system-out>"))).seconds == {"C::t": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '<!DOCTYPE x [<!ENTITY a "a"><!ENTITY b "&a;&a;">]>' + report(case(name="&b;")),
            "entities",
        ),
        (report(case())[:-20], "line 1, column .*invalid XML"),
        ("<testsuite>" * 100_000, "nested more than 64"),
        ('<?xml version="1.0"?><coverage line-rate="1"/>', "without any <testsuite>"),
        (report(case(time="soon")), 'has the duration "soon"'),
        (report(case(time="1,234")), "ambiguous"),
    ],
    ids=["entities", "cut off", "deep", "other XML", "no number", "ambiguous"],
)
def test_bad_xml_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ShardctlError, match=cause):
        read(text)
