import json
import textwrap
from collections import Counter

import msgspec
import pytest

from shardctl.durations.estimates.suite import EstimatedSuite
from shardctl.scheduler.planning.fixed_cases import with_fixed_cases
from shardctl.scheduler.planning.plan import load_plan
from shardctl.scheduler.planning.planner import make_plan
from shardctl.scheduler.results.events import Marks, Parametrized

HEAD = "import itertools, os, random, pytest\nfrom models import SEED, Net\n"
KNOWN = {f"a.py::test_old[{n}]": 10.0 for n in range(8)}
NEW = [f"a.py::TestA::test_new[{n}]" for n in range(40)]


def is_fixed(tmp_path, text, function="a.py::test", marks=1):
    path = tmp_path / "a.py"
    path.write_text(HEAD + textwrap.dedent(text))
    parametrized = Parametrized(str(path), {function: Marks(marks, ["Net", "float32"])})
    return with_fixed_cases(parametrized, [function]) == {function}


def function_over(values, before=""):
    return f"{before}\n@pytest.mark.parametrize('x', {values})\ndef test(x): pass\n"


@pytest.mark.parametrize(
    ("values", "before"),
    [
        ("[1, -2.5, 'a', (3, 4), {'k': None}]", ""),
        ("range(2**5), ids=str", ""),
        ("[1, 2], ids=['a', 'b']", ""),
        ("[pytest.param(1, id='a', marks=pytest.mark.skipif(os.name == 'nt', reason=''))]", ""),
        ("[f'case{n}' for n in range(COUNT) if n != 3]", "COUNT = 20\nprint(COUNT)"),
        ("list(itertools.product(SIZES, 'ab'))", "SIZES: list = [1, 2]"),
        ("[Net, torch.float32]", "import torch"),
    ],
)
def test_cases_that_are_written_out_are_fixed(tmp_path, values, before):
    assert is_fixed(tmp_path, function_over(values, before))


@pytest.mark.parametrize(
    ("values", "before"),
    [
        ("{'a', 'b'}", ""),
        ("list(set('ab'))", ""),
        ("[x for x in {'a', 'b'}]", ""),
        ("[1, random.random()]", ""),
        ("[1, SEED]", ""),
        ("[f'{os.getpid()}']", ""),
        ("os.listdir()", ""),
        ("[1, 2], ids=lambda x: str(random.random())", ""),
        ("[pytest.param(1, id=str(SEED))]", ""),
        ("sorted([Net, Net], key=id)", ""),
        ("CASES", "CASES = [1, 2]\nrandom.shuffle(CASES)"),
        ("CASES", "CASES = [1, 2]\nCASES.append(SEED)"),
        ("ROWS", "ROWS = [[1], [2]]\nfor row in ROWS: row.append(SEED)"),
        ("CASES", "CASES = [1, 2]\nCASES[0] = SEED"),
        ("CASES", "CASES = [1, 2]\nALIAS = CASES"),
        ("CASES", "CASES = (1, 2)\nif SEED: CASES += (3,)"),
        ("CASES", "CASES = CASES"),
        ("CASES", "from models import CASES"),
        ("range(9)", "from models import range"),
        ("range(9)", "def range(n): return {object() for _ in 'ab'}"),
        ("range(9)", "def test(): pass"),
        ("range(9)", "def ("),
    ],
)
def test_cases_that_may_differ_between_processes_are_not(tmp_path, values, before):
    assert not is_fixed(tmp_path, function_over(values, before))


@pytest.mark.parametrize(("marks", "expected"), [(2, True), (3, False)])
def test_every_mark_must_be_found_on_the_function_or_its_class(tmp_path, marks, expected):
    text = """
        @pytest.mark.parametrize("x", [1, 2])
        class TestA(Base):
            @pytest.mark.parametrize("y", [1, 2])
            def test(self, x, y): pass
        """
    assert is_fixed(tmp_path, text, "a.py::TestA::test", marks) == expected


def place(rules, tests, **options):
    fixed = rules.with_new_cases(tests)
    return rules.place(tests, holders=range(1, 5), fixed=fixed, **{"groups": {}, **options})


def test_a_new_function_is_spread_and_each_case_stays_whatever_else_is_selected():
    rules = make_plan(EstimatedSuite(KNOWN), 4).rules
    places = place(rules, NEW)
    assert max(Counter(places.values()).values()) <= 12
    assert all(place(rules, [test]) == {test: places[test]} for test in NEW)


def test_a_renamed_case_does_not_pull_its_function_onto_one_shard():
    rules = make_plan(EstimatedSuite(KNOWN), 4).rules
    kept = list(KNOWN)[1:]
    assert place(rules, kept).items() < place(rules, [*kept, "a.py::test_old[new]"]).items()


@pytest.mark.parametrize(
    ("keep", "options"),
    [
        ("class", {}),
        ("file", {}),
        (None, {"groups": dict.fromkeys(NEW, "db")}),
        (None, {"uncut": ["a.py::TestA::test_new"]}),
    ],
)
def test_a_new_function_that_is_bound_together_is_not_spread(keep, options):
    rules = make_plan(EstimatedSuite(KNOWN), 4, keep=keep).rules
    assert len(set(place(rules, NEW, **options).values())) == 1


def test_only_a_plan_with_the_rule_spreads_cases_and_has_a_new_version(tmp_path):
    plan = make_plan(EstimatedSuite(KNOWN), 4)
    plan.save(tmp_path / "plan.json")
    assert load_plan(tmp_path / "plan.json") == plan
    assert (plan.version, make_plan(EstimatedSuite(KNOWN), 4, keep="file").version) == (3, 1)
    older = msgspec.structs.replace(plan.rules, spread_cases=False)
    assert len(set(place(older, NEW).values())) == 1


SUITE = """
import enum, random, uuid, pytest

class Color(enum.Enum):
    RED, BLUE = 1, 2

class Opaque:
    def __init__(self, name): self.name = name

@pytest.fixture(params=[random.random()])
def noise(request): pass

@pytest.fixture(autouse=True)
def note(request):
    value = request.node.callspec.params["x"]
    with open("cases", "a") as stream:
        print(request.function.__name__, getattr(value, "name", ""), file=stream)

@pytest.mark.parametrize("x", range(4))
def test_old(x): pass

@pytest.mark.parametrize("x", [Color.RED, Color.BLUE, Opaque, int, *range(8)])
def test_written(x): pass

@pytest.mark.parametrize("x", random.sample([Opaque(name) for name in "abcdefgh"], 8))
def test_shuffled(x): pass

@pytest.mark.parametrize("x", [random.random() for _ in range(8)])
def test_random(x): pass

@pytest.mark.parametrize("x", range(8), ids=lambda _: str(uuid.uuid4()))
def test_named(x): pass

@pytest.mark.parametrize("y", range(4))
@pytest.mark.parametrize("x", [test_old, test_written], ids=str)
def test_functions(x, y): pass

@pytest.mark.parametrize("x", range(8))
def test_fixture(x, noise): pass
"""


def test_shards_divide_only_the_new_function_that_is_written_out(project):
    project.write("test_a.py", SUITE)
    project.seed({f"test_a.py::test_old[{n}]": 60 for n in range(4)})
    project.pytest("--shardctl-shard=1/2")
    on_first = {test.partition("[")[0] for test in project.ran()}
    project.shardctl("run", "--shard=2/2")
    on_second = {test.partition("[")[0] for test in project.ran()}
    project.shardctl("merge")
    assert on_first & on_second == {"test_a.py::test_old", "test_a.py::test_written"}
    cases = [line.split() for line in (project.root / "cases").read_text().splitlines()]
    assert sorted(Counter(case[0] for case in cases).values()) == [4, 8, 8, 8, 8, 8, 12]
    assert sorted(case[1] for case in cases if case[0] == "test_shuffled") == list("abcdefgh")
    events = [json.loads(line) for log in project.logs() for line in log.read_text().splitlines()]
    assert not any("parametrized" in event for event in events)


def test_a_hook_that_names_cases_keeps_a_new_function_whole(project):
    project.write(
        "conftest.py", "import uuid\ndef pytest_make_parametrize_id(): return uuid.uuid4().hex"
    )
    project.write("test_a.py", "import pytest" + function_over("range(16)"))
    project.seed({f"test_a.py::test_old[{n}]": 60 for n in range(4)})
    for index in (1, 2):
        project.pytest(f"--shardctl-shard={index}/2")
    project.shardctl("merge")
    ran = project.witnessed()
    assert (len(ran), len({pid for pid, _ in ran})) == (16, 1)
