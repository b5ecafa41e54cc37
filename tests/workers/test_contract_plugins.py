"""With every executor, real plugins see plain pytest or xdist, and give what they give there."""

import json
import xml.etree.ElementTree as ElementTree
from collections import defaultdict

import pytest


@pytest.fixture
def uses(project):
    def load(*modules):
        for module in modules:
            pytest.importorskip(module.partition(".")[0])
            project.plugins.append(module)

    return load


def all_long(project, *tests):
    """A history that makes every scheduler want to part these tests."""
    project.seed(dict.fromkeys(tests, 60))


def by_process(project):
    processes = defaultdict(list)
    for pid, test in project.witnessed():
        processes[pid].append(test)
    return list(processes.values())


def test_a_conftest_for_xdists_controller_and_workers_works(project, execute, uses):
    uses("xdist.plugin")
    project.write(
        "conftest.py",
        """
        import os

        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                os.environ["PREPARED"] = "1"
            config.database = getattr(config, "workerinput", {}).get("workerid", "master")

        def pytest_configure_node(node): node.workerinput["token"] = "t"
        """,
    )
    project.write(
        "test_a.py",
        """
        import os

        def test_prepared(): assert os.environ["PREPARED"]
        def test_database(pytestconfig, worker_id): assert pytestconfig.database == worker_id
        def test_token(pytestconfig, worker_id):
            assert worker_id == "master" or pytestconfig.workerinput["token"]
        """,
    )
    assert execute()["counts"] == {"passed": 3}


def test_the_terminal_shows_what_pytests_options_and_plugins_ask_for(project, execute):
    project.write(
        "conftest.py",
        "def pytest_terminal_summary(terminalreporter): terminalreporter.write_line('OWN LINE')",
    )
    project.write(
        "test_a.py",
        """
        import time, warnings, pytest

        def test_skipped(): pytest.skip("ITS REASON")
        def test_slowest(): time.sleep(0.1)
        def test_quick(): print("PRINTED"); warnings.warn("A WARNING")
        """,
    )
    said = execute(arguments=["-v", "-rA", "--durations=1"])["said"]
    wanted = ["OWN LINE", "ITS REASON", "PRINTED", "A WARNING", "call     test_a.py::test_slowest"]
    assert [text for text in wanted if text not in said] == []


@pytest.mark.parametrize("options", [[], ["--retries=1"]], ids=["crash", "retry"])
def test_reports_are_whole_after_a_crash_or_a_retry(project, execute, uses, options):
    if execute.name == "static shards":
        pytest.skip("each shard has reports of its own")
    uses("pytest_cov.plugin", "allure_pytest.plugin", "pytest_jsonreport.plugin")
    uses("pytest_metadata.plugin", "pytest_html.plugin")
    project.write("library.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(4)))
    project.write(
        "test_a.py",
        """
        import os, library

        def first_try(name): return not os.path.exists(name) and not os.mkdir(name)

        def test_before(tmp_path): library.f0(); (tmp_path / "kept").touch()
        def test_flaky(): library.f1(); assert not first_try("flaky")
        def test_crashes(): first_try("crashes") and os._exit(1)
        def test_after(tmp_path): library.f2(); library.f3(); (tmp_path / "kept").touch()
        """,
    )
    arguments = ["--junitxml=junit.xml", "--json-report", "--html=report.html", "--basetemp=base"]
    arguments += ["--alluredir=allure", "--clean-alluredir"]
    if execute.name == "fleet":  # Its machines here share one folder, and would empty it.
        arguments = arguments[:3]
    else:
        arguments += ["--cov=library", "--cov-report=json", "--cov-fail-under=100"]
    verdict = execute(*options, arguments=arguments, code=0 if options else 1)
    assert verdict["problems"] == []
    failed = [] if options else ["test_crashes", "test_flaky"]
    cases = list(ElementTree.parse(project.root / "junit.xml").iter("testcase"))
    assert len(cases) == 4
    assert sorted(case.get("name") for case in cases if len(case)) == failed
    summary = json.loads((project.root / ".report.json").read_text())["summary"]
    assert (summary["total"], summary["passed"]) == (4, 4 - len(failed))
    page = (project.root / "report.html").read_text()
    assert all(test in page for test in verdict["results"])
    if execute.name != "fleet":
        results = (
            json.loads(path.read_text()) for path in project.root.glob("allure/*-result.json")
        )
        assert {"test_before", "test_flaky", "test_after"} <= {each["name"] for each in results}
        assert len(list(project.root.glob("base/**/test_*0/kept"))) == 2


@pytest.fixture
def django(project, uses):
    uses("pytest_django.plugin")
    project.write("pytest.ini", "[pytest]\npythonpath = .\nDJANGO_SETTINGS_MODULE = settings")


def test_no_worker_opens_a_real_django_database(project, execute, django):
    project.write(
        "settings.py",
        """
        ENGINE, TEST = "django.db.backends.sqlite3", {"DEPENDENCIES": []}
        DATABASES = {n: {"ENGINE": ENGINE, "NAME": f"real-{n}", "TEST": TEST.copy()} for n in ("default", "b")}
        """,  # noqa: E501
    )
    project.write("test_a.py", "def test_default(db): pass")
    project.write(
        "test_b.py",
        """
        import time, pytest
        from django.db import connections

        @pytest.mark.parametrize("n", range(6))
        @pytest.mark.django_db(databases=["b"], transaction=True)
        def test_other(n):
            connections["b"].cursor().execute(f"create table t{n} (x)")
            time.sleep(0.2)
        """,
    )
    others = {f"test_b.py::test_other[{n}]": 1 for n in range(6)}
    project.seed({"test_a.py::test_default": 1, **others})
    execute()
    assert list(project.root.glob("real-*")) == []


def test_djangos_transactional_tests_stay_last_although_they_are_written_last(
    project, execute, django
):
    project.write(
        "settings.py",
        """
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
        """,
    )
    project.write(
        "test_a.py",
        """
        import pytest
        from django.contrib.auth.models import Group

        @pytest.fixture(scope="session")
        def django_db_setup(django_db_setup, django_db_blocker):
            with django_db_blocker.unblock():
                Group.objects.create(name="seed")

        @pytest.mark.parametrize("n", range(4))
        def test_seed(db, n): assert Group.objects.exists()

        @pytest.mark.parametrize("n", range(2))
        def test_flush(transactional_db, n): pass
        """,
    )
    seconds = {f"test_a.py::test_seed[{n}]": 0.05 for n in range(4)}
    project.seed(seconds | {f"test_a.py::test_flush[{n}]": 10 for n in range(2)})
    assert execute()["counts"] == {"passed": 6}


def test_a_test_runs_after_the_one_that_its_order_marker_names(project, execute, uses):
    uses("pytest_order.plugin")
    marker = "@pytest.mark.order(after='test_b.py::test_make')"
    project.write("test_a.py", f"import pytest\n{marker}\ndef test_use(): pass")
    project.write("test_b.py", "def test_make(): pass")
    all_long(project, "test_a.py::test_use", "test_b.py::test_make")
    execute()
    assert by_process(project) == [["test_b.py::test_make", "test_a.py::test_use"]]


def test_a_dependency_that_lacks_a_marker_at_one_end_does_not_skip_a_failure(
    project, execute, uses
):
    uses("pytest_dependency")
    project.write(
        "test_a.py",
        """
        import pytest

        def test_make(): pass

        @pytest.mark.dependency(depends=["test_make"])
        def test_use(): assert 0
        """,
    )
    all_long(project, "test_a.py::test_make", "test_a.py::test_use")
    verdict = execute(arguments=["-o", "automark_dependency=true"], code=1)
    assert verdict["counts"] == {"passed": 1, "failed": 1}


def test_the_cells_of_a_notebook_share_a_kernel(project, execute, uses):
    uses("nbval.plugin")
    project.env["IPYTHONDIR"] = str(project.aside / "ipython")
    empty = {"cell_type": "code", "metadata": {}, "execution_count": 1, "outputs": []}
    cells = [{**empty, "source": source} for source in ("x = 1", "assert x == 1")]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    project.write("a.ipynb", json.dumps(notebook))
    all_long(project, "a.ipynb::Cell 0", "a.ipynb::Cell 1")
    assert execute(arguments=["--nbval-lax"])["counts"] == {"passed": 2}


@pytest.mark.parametrize("dist", ["loadfile", "loadscope"])
def test_dist_keeps_tests_together_on_workers_and_on_shards(project, execute, uses, dist):
    uses("xdist.plugin")
    project.write("pytest.ini", f"[pytest]\naddopts = --dist {dist}")
    project.write("test_a.py", "def test_create(): pass\ndef test_read(): pass")
    project.seed({"test_a.py::test_create": 30, "test_a.py::test_read": 60})
    execute()
    assert by_process(project) == [["test_a.py::test_create", "test_a.py::test_read"]]


@pytest.fixture
def snapshots(project, uses):
    uses("syrupy")
    body = (
        "@pytest.mark.parametrize('n', range(4))\ndef test_case(n, snapshot): assert snapshot == n"
    )
    for name in "ab":
        project.write(f"test_{name}.py", f"import pytest\n{body}")
    project.pytest("--snapshot-update")
    project.seed({f"test_{f}.py::test_case[{n}]": 60 + n for f in "ab" for n in range(4)})
    return lambda: {path.name: path.read_text() for path in project.root.glob("*/*.ambr")}


def test_no_snapshot_is_condemned_or_deleted_for_running_elsewhere(execute, snapshots):
    before = snapshots()
    execute()
    execute(arguments=["--snapshot-update"])
    assert snapshots() == before


def test_a_snapshot_that_no_test_uses_fails_the_run(project, execute, snapshots):
    if execute.name == "fleet":
        pytest.skip("no machine of a fleet sees all snapshots being used")
    project.write("test_a.py", (project.root / "test_a.py").read_text().replace("(4)", "(3)"))
    assert "1 snapshot unused" in execute(code=1)["said"]


def test_a_benchmark_gate_holds_with_one_worker_and_is_refused_with_several(project, uses):
    uses("pytest_benchmark.plugin")
    body = "benchmark.pedantic(time.sleep, [float(os.environ['SLEEP'])])"
    project.write("test_a.py", f"import os, time\ndef test_speed(benchmark): {body}")
    project.pytest("--benchmark-autosave", env={"SLEEP": "0"})
    gate, slow = ["--benchmark-compare", "--benchmark-compare-fail=min:0.05"], {"SLEEP": "0.2"}
    # The plugin ends pytest with a traceback, which `project.shardctl` would take for a fault.
    alone = project.start("shardctl", "run", "--", *gate, env=slow)
    assert "Performance has regressed" in alone.communicate()[1]
    assert alone.returncode == 1
    refused = project.shardctl("run", "-j2", "--", *gate, env=slow, code=2)
    assert "would check nothing" in refused.err
