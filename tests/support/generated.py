"""Small pytest suites, generated with hypothesis, that use what pytest's protocol offers."""

from dataclasses import dataclass

from hypothesis import strategies as st

SCOPES = ["function", "class", "module", "package", "session"]

BODIES = {
    "passes": "pass",
    "fails": "assert 0",
    "skips": "pytest.skip('inside')",
    "xfails": "pytest.xfail('inside')",
    "warns": "warnings.warn('a warning')",
    "sets a variable": "os.environ['SET_BY_A_TEST'] = '1'",
    "leaks": "sys.leaked = True",
    "passes subtests": "for n in range(2):\n    with subtests.test(n=n): pass",
    "fails a subtest": "for n in range(2):\n    with subtests.test(n=n): assert n",
}
MARKS = [
    "skip(reason='marked')",
    "xfail",
    "xfail(strict=True)",
    "xfail(run=False)",
    "filterwarnings('error')",
    "parametrize('case', range(3))",
    "skipif('SET_BY_A_TEST' in os.environ, reason='imported after a test')",
    "skipif('SET_BY_AN_IMPORT' in os.environ, reason='imported after another file')",
]
IMPORTS = {
    "skips": "pytest.skip('the whole file', allow_module_level=True)",
    "fails": "raise ImportError('broken')",
    "sets a variable": "os.environ['SET_BY_AN_IMPORT'] = '1'",
}
ORDER_HOOKS = {
    "reverses": "def pytest_collection_modifyitems(items): items.reverse()",
    "sorts": "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name)",
}
OTHER_HOOKS = {
    "drops tests": "def pytest_collection_finish(session):\n"
    "    session.items[:] = [item for item in session.items if '_1' not in item.name]",
    "fails the run": "def pytest_sessionfinish(session): session.exitstatus = 1",
    "sets another status": "def pytest_sessionfinish(session): session.exitstatus = 5",
    "fails only as controller": "def pytest_sessionfinish(session):\n"
    "    if not hasattr(session.config, 'workerinput'): session.exitstatus = 1",
    "checks for leaks": "def pytest_sessionfinish(session):\n"
    "    if hasattr(sys, 'leaked'): session.exitstatus = 1",
}
HEAD = "import os, sys, warnings, pytest\n"


@dataclass(frozen=True)
class Fixture:
    scope: str
    fails_in: str | None
    has_parameters: bool

    def source(self, name):
        parameters = ", params=[0, 1]" if self.has_parameters else ""
        steps = {"set-up": "raise RuntimeError('set-up')", "skip": "pytest.skip('fixture')"}
        after = "raise RuntimeError('teardown')" if self.fails_in == "teardown" else "pass"
        lines = [steps.get(self.fails_in, "pass"), "yield", after]
        body = "".join(f"    {line}\n" for line in lines)
        return f"@pytest.fixture(scope={self.scope!r}{parameters})\ndef {name}():\n{body}"


@dataclass(frozen=True)
class Case:
    body: str
    mark: str | None
    fixtures: frozenset[int]
    in_class: bool
    seconds: float

    def source(self, name):
        arguments = ["self"] * self.in_class + [f"fixture_{n}" for n in sorted(self.fixtures)]
        arguments += ["case"] * ("parametrize" in (self.mark or ""))
        arguments += ["subtests"] * ("subtest" in self.body)
        lines = [f"@pytest.mark.{self.mark}"] if self.mark else []
        lines.append(f"def {name}({', '.join(arguments)}):")
        lines += [f"    {line}" for line in BODIES[self.body].splitlines()]
        return "".join(f"{'    ' * self.in_class}{line}\n" for line in lines)


@dataclass(frozen=True)
class File:
    on_import: str | None
    cases: list[Case]

    def source(self):
        functions = [c.source(f"test_{n}") for n, c in enumerate(self.cases) if not c.in_class]
        methods = [c.source(f"test_{n}") for n, c in enumerate(self.cases) if c.in_class]
        top = HEAD + IMPORTS.get(self.on_import, "") + "\n"
        return "".join([top, "class TestClass:\n    pass\n", *methods, *functions])


@dataclass(frozen=True)
class Suite:
    fixtures: list[Fixture]
    files: list[File]
    order_hook: str | None
    other_hook: str | None
    has_history: bool

    @property
    def has_shared_teardown_error(self):
        return any(f.fails_in == "teardown" and f.scope != "function" for f in self.fixtures)

    @property
    def has_effect_across_files(self):
        return any(file.on_import == "sets a variable" for file in self.files)

    def write(self, project):
        hooks = [ORDER_HOOKS.get(self.order_hook, ""), OTHER_HOOKS.get(self.other_hook, "")]
        fixtures = [fixture.source(f"fixture_{n}") for n, fixture in enumerate(self.fixtures)]
        project.write("package/__init__.py", "")
        project.write("package/conftest.py", HEAD + "".join(fixtures))
        project.write("conftest.py", HEAD + "\n".join(hooks))
        for number, file in enumerate(self.files):
            project.write(f"package/test_{number}.py", file.source())

    def history(self, tests):
        """Timings for these test ids, far enough apart that the schedulers reorder and cut."""

        def seconds(test):
            file, *_, name = test.partition("[")[0].split("::")
            return self.files[int(file[-4])].cases[int(name[-1])].seconds

        return {test: seconds(test) for test in tests}


def rarely(choices, odds):
    """One of the choices once in `odds`, and else None. Most suites should be nearly green."""
    return st.sampled_from([None] * (len(choices) * (odds - 1)) + list(choices))


_FIXTURES = 3
_fixtures = st.builds(
    Fixture, st.sampled_from(SCOPES), rarely(["set-up", "teardown", "skip"], 3), st.booleans()
)
_cases = st.builds(
    Case,
    body=rarely(BODIES, 3).map(lambda body: body or "passes"),
    mark=rarely(MARKS, 2),
    fixtures=st.frozensets(st.integers(0, _FIXTURES - 1), max_size=2),
    in_class=st.booleans(),
    seconds=st.sampled_from([0.001, 0.3, 20]),
)
_files = st.builds(File, rarely(IMPORTS, 6), st.lists(_cases, min_size=1, max_size=4))
suites = st.builds(
    Suite,
    fixtures=st.lists(_fixtures, min_size=_FIXTURES, max_size=_FIXTURES),
    files=st.lists(_files, min_size=2, max_size=3),
    order_hook=rarely(ORDER_HOOKS, 3),
    other_hook=rarely(OTHER_HOOKS, 4),
    has_history=st.booleans(),
)
