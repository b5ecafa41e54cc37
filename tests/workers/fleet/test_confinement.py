"""A standing worker runs only its own checkout."""

import shlex

import pytest

from shardctl.workers.fleet.confinement import Confinement


@pytest.fixture
def violation(tmp_path, monkeypatch):
    root, outside = tmp_path / "checkout", tmp_path / "outside"
    (root / "sub").mkdir(parents=True)
    outside.mkdir()
    (root / "sub" / "link").symlink_to(outside)
    (root / "sub" / "own_plugin.py").touch()
    monkeypatch.setenv("ELSEWHERE", str(outside))

    def violation(command, allowed=()):
        arguments = shlex.split(command.replace("OUT", str(outside)))
        return Confinement(root, root / "sub", allowed).find_violation(arguments)

    violation.outside = outside
    return violation


@pytest.mark.parametrize(
    "arguments",
    [
        "OUT/test_a.py::test_a",
        "../../outside",
        "link",
        "link/../../../outside",
        "--basetemp OUT",
        "--basetemp=OUT",
        "--junitxml=~/report.xml",
        "--junitxml=$ELSEWHERE/report.xml",
        "--cov-report=html:OUT",
        "--base-url=file://OUT",
        "--db=sqlite:///OUT/db",
        "@OUT/arguments",
        "-c OUT/pytest.ini",
        "-qcOUT/pytest.ini",
        "-p antigravity",
        "-pantigravity",
        "-k '-p antigravity'",
        "--pyargs json",
        "--pdbcls=pdb:Pdb",
        "-W error::json.JSONDecodeError",
        "--tx ssh=elsewhere",
        "-o pythonpath='. OUT'",
        "-o cache_dir=../cache",
        "-qo addopts='-p antigravity'",
        "--override-ini=filterwarnings=error::json.JSONDecodeError",
        "-- -k OUT",
        "-k @OUT/arguments",
        "--pyargs -o testpaths=json",
        "--basetemp ../sub",
        "--pastebin=all",
    ],
)
def test_arguments_that_reach_outside_are_found(violation, arguments):
    assert violation(arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        "-x -q -rA --tb=short --import-mode importlib ../tests",
        "-k 'a or /etc/passwd' -m 'not slow'",
        "'test_a.py::test_url[path=/api/v1]'",
        "--junitxml=reports/junit.xml --cov=. --cov-report term-missing:skip-covered",
        "--base-url=https://example.org/api",
        "-p no:cacheprovider -p xdist -p own_plugin",
        "-W error -W ignore::DeprecationWarning -W error::pytest.PytestWarning",
        "--pyargs own_plugin",
        "-o addopts= -o timeout=5",
    ],
)
def test_ordinary_arguments_pass(violation, arguments):
    assert violation(arguments) is None


def test_a_module_is_found_where_the_checkout_itself_has_pyargs(violation, tmp_path):
    assert violation("json") is None
    (tmp_path / "checkout" / "pytest.ini").write_text("[pytest]\naddopts = --pyargs\n")
    assert violation("json")


def test_the_owner_can_allow_a_folder_or_everything(violation):
    assert violation("--basetemp OUT/tmp", [violation.outside]) is None
    assert violation("-p antigravity", [violation.outside])
    assert violation("-p antigravity --tx ssh=elsewhere", ["/"]) is None


def test_a_run_that_reaches_outside_is_served_only_by_a_worker_that_allows_it(project, fleet):
    project.write("test_a.py", "def test_a(tmp_path): pass")
    outside = project.aside / "outside"
    outside.mkdir()
    (outside / "precious").touch()
    fleet.worker()
    verdict = fleet.run("--wait=0s", "--", "--basetemp", outside, code=3)
    assert "--allow" in verdict["problems"][0]["message"]
    assert (outside / "precious").exists()
    fleet.worker("--allow", outside)
    assert fleet.run("--", "--basetemp", outside / "tmp")["counts"] == {"passed": 1}
