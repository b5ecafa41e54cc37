import shlex
from pathlib import Path

import pytest

from shardctl.scheduler.results.events import Started
from shardctl.scheduler.results.runlog import Log
from shardctl.scheduler.results.runs import Attempt
from shardctl.workers.bundled import arguments_for
from shardctl.workers.reproducing.masked import with_secrets, without_given_again
from shardctl.workers.reproducing.origin import original_command
from shardctl.workers.reproducing.vetting import Checkout, vet_arguments, words_of


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "project"
    for name in "tests/test_a.py", "setup.py", "downloads/test_b.py", ".venv/test_c.py":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "link").symlink_to(tmp_path)
    return Checkout(root, [root / "downloads"])


def vetted(checkout, text, **options):
    return vet_arguments(shlex.split(text), checkout, checkout.root, **options)


@pytest.mark.parametrize(
    "text",
    [
        "tests . tests/test_a.py 'tests/test_a.py::test_it[../..]' tests/test_gone.py",
        "-k 'a and not b' -m '' -mslow -vv -rA --tb=short --strict-markers --ignore=/elsewhere",
        "-p no:cacheprovider -pno:randomly",
        "-W error -W error::DeprecationWarning -Wignore::pytest.PytestWarning:some.module",
    ],
)
def test_harmless_arguments_are_used_as_they_are(checkout, text):
    result = vetted(checkout, text)
    assert (words_of(result.kept), result.doubtful) == (shlex.split(text), [])


@pytest.mark.parametrize(
    "text",
    [
        *("-p evil", "-pevil", "-vpevil", "-k -pevil", "-p=no:x", "-vk a", "-k", "-- -pevil"),
        *("-c x.ini", "-o addopts=-pevil", "--override-ini=x=y", "--rootdir=.", "--confcutdir=/"),
        *("--pyargs tests", "--pdbcls=a:b", "--doctest-modules", "--tx=ssh=host", "--runslow"),
        *("-W error::evil.Warning", "'--pythonwarnings=error:: evil.Warning'", "--basete=x"),
        "-p no:shardctl.workers.in_pytest.keep_out",
        *("@more", "-k @more", "--tb @more", "--verbose=x", "--op-trace=/elsewhere"),
        *("..", "/", "link", "link/..", "tests/../..", "setup.py", "evil", "evil.test_a.py"),
        *("downloads", "downloads/test_b.py::test_it", "tests/../downloads", ".venv/test_c.py"),
    ],
)
def test_whatever_may_load_code_or_is_unknown_is_doubtful(checkout, text):
    assert vetted(checkout, f"-q {text}").doubtful


def test_options_for_one_runs_extent_and_reports_are_left_out(checkout):
    text = "-xvs -n 4 --maxfail=2 --lf --basetemp tests --junitxml=r.xml --cov src --cov -q tests"
    result = vetted(checkout, text)
    assert (words_of(result.kept), result.doubtful) == (["-vs", "-q", "tests"], [])
    assert words_of(vetted(checkout, "--cov src", keeps_coverage=True).doubtful) == ["--cov", "src"]


def test_the_value_of_a_plugins_option_cannot_pass_for_a_path(checkout):
    assert words_of(vetted(checkout, "--timeout /elsewhere").kept) == ["--timeout=/elsewhere"]


def test_another_machines_bundled_suite_is_replaced_by_the_local_one(checkout):
    pytest.importorskip("expecttest")
    there = "/ci/site-packages/shardctl/workers/kernels"
    logged = ["-c", f"{there}/pytest.ini", f"--rootdir={there}", f"{there}/test_rnn.py"]
    unused = dict.fromkeys(("format", "run", "writer", "attempt", "plan", "checkout"), "")
    started = Started(**unused, version=2, time=0, arguments=logged)

    origin = original_command(Attempt([Log(Path("log"), started)]), checkout)

    assert list(origin.arguments) == arguments_for(["test_rnn.py"], kernels=True)
    assert not vet_arguments(origin.arguments, checkout, checkout.root).doubtful


def test_a_masked_argument_is_dropped_when_the_user_gives_it_again():
    logged = ["--token", "***", "-o", "api_key=***", "--db=pg://ci:***@db", "-q"]
    rest = without_given_again(logged, ["--token=real", "-o", "other=1", "-q"])
    assert with_secrets(rest, lambda _: "typed") == [
        "-o",
        "api_key=typed",
        "--db=pg://ci:typed@db",
        "-q",
    ]
