"""``plan --tests - --format list`` for runners other than pytest."""

import pytest

LIST = "plan", "--tests", "-", "--format", "list"


def listed_shard(project, names, shard, shards=2, **options):
    done = project.shardctl(*LIST, "--shards", shards, "--shard", shard, stdin=names, **options)
    return done.out.splitlines()


def import_junit(project, *cases):
    body = "".join(f"<testcase {case}/>" for case in cases)
    project.shardctl("import", project.write("r.xml", f'<testsuite name="s">{body}</testsuite>'))


def test_every_name_is_in_one_share_whatever_the_order_it_comes_in(project):
    names = ["Math adds [1, 2]", "a::b", "-x", "café @home", "pkg/a", "TestB", "x.test.js"]
    first = listed_shard(project, "\n".join(names), 1)
    second = listed_shard(project, "\r\n".join(["", *reversed(names), names[0]]), 2)
    assert sorted(first + second) == sorted(names)
    assert abs(len(first) - len(second)) == 1


def test_a_go_package_weighs_the_sum_of_its_tests_without_their_subtests(project):
    import_junit(
        project,
        'classname="example.com/m/db" name="TestA" time="50"',
        'classname="example.com/m/db" name="TestA/case" time="49"',
        'classname="example.com/m/db" name="TestB" time="10"',
        'classname="example.com/m/web" name="TestC" time="7"',
    )
    names = "example.com/m/db\nexample.com/m/web\n"
    plan = project.shardctl("plan", "--tests", "-", "--shards", 2, "--format", "json", stdin=names)
    assert sorted(shard["seconds"] for shard in plan.json["shards"]) == [7, 60]


@pytest.mark.parametrize(
    ("case", "listed"),
    [
        ('classname="m/db" name="Test{0}"', "Test{0}"),
        ('classname="{0}.case" name="{0}.case"', "{0}.case"),
        ('classname="sum" name="adds" file="src/{0}.test.js"', "/builds/app/src/{0}.test.js"),
    ],
    ids=["go test -list", "ctest -N", "jest --listTests"],
)
def test_junit_timings_put_the_long_name_on_a_shard_of_its_own(project, case, listed):
    times = {"A": 1, "B": 1, "C": 30, "D": 1}
    import_junit(project, *(f'{case.format(name)} time="{time}"' for name, time in times.items()))
    assert listed_shard(project, "\n".join(map(listed.format, times)), 1) == [listed.format("C")]


def test_the_shard_can_come_from_the_ci_system_and_may_be_empty(project):
    env = {"CI_NODE_INDEX": "3", "CI_NODE_TOTAL": "3"}
    done = project.shardctl(*LIST, "--shard", "auto", stdin="only\n", env=env)
    assert (done.out, done.err) == ("", "GitLab: shard 3/3\n")


@pytest.mark.parametrize(("names", "shard"), [("", 1), ("a\n", 0), ("a\n", 3)])
def test_no_names_or_no_such_shard_is_an_error(project, names, shard):
    assert listed_shard(project, names, shard, code=2) == []


def test_a_plan_for_runners_names_the_ci_systems_shard_once_and_checks_its_count(project):
    project.write("pyproject.toml", "[tool.shardctl.runners.cpu]\ngpus = 0\n")
    arguments = (*LIST, "--runners", "cpu=2", "--shard", "auto")
    env = {"CI_NODE_INDEX": "1", "CI_NODE_TOTAL": "2"}
    done = project.shardctl(*arguments, stdin="a\nb\n", env=env)
    assert len(done.out.splitlines()) == 1
    assert done.err.count("GitLab: shard 1/2") == 1
    done = project.shardctl(*arguments, stdin="a\nb\n", env=env | {"CI_NODE_TOTAL": "3"}, code=2)
    assert "--shard names one of 3 shards" in done.err
