import shutil

import pytest

from shardctl.durations.reach import load_reach
from shardctl.durations.store.store_file import editing
from support.executors import execute  # noqa: F401

# No name in the tests gives away which function they call.
LIBRARY = """
def first(number):
    return number + 1

def second(number):
    return number + 2

class Counter:
    def third(self, number):
        def inner():
            return number + 3
        return inner()
"""


@pytest.fixture
def suite(project):
    """A committed project whose last tests are the only ones to reach `second` and `third`."""
    project.write("lib.py", LIBRARY)
    for name in "abc":
        tests = "".join(f"def test_{n}(): assert lib.first({n}) == {n + 1}\n" for n in range(4))
        project.write(f"test_{name}.py", f"import lib\n{tests}")
    project.write(
        "test_z.py",
        """
        import lib, pytest

        @pytest.fixture
        def three():
            return lib.Counter().third(0)

        def test_x(three): assert three == 3
        def test_y(): assert lib.second(0) == 2
        """,
    )
    project.commit()

    def edit(name, old, new):
        text = (project.root / name).read_text()
        assert old in text
        project.write(name, text.replace(old, new))

    def run_order(*options, code=0, **more):
        """Run with --failures-first, and return the tests in the order in which they started."""
        project.witnessed()  # Reading clears the record of earlier runs.
        done = project.shardctl("run", "--failures-first", *options, code=code, **more)
        project.last_stderr = done.err
        return [test for _, test in project.witnessed()]

    def learn(run=run_order):
        """Run the suite, and leave the history that a quiet machine would.

        Tracing has a budget of time, and the order goes by risk per second. So one stall on a busy
        machine can leave tests untraced, or make one look slow.
        """
        folder = project.root / ".shardctl"
        for _ in range(10):
            shutil.rmtree(folder, ignore_errors=True)
            run()
            with editing(project.store) as store:
                timings = store.profile("cpu").tests
                for timing in timings.values():
                    timing.seconds = [0.001]
            if set(load_reach(folder / "reach.json").tests) == set(timings):
                return
        pytest.fail("no run has traced every test")

    project.edit = edit
    project.learn = learn
    project.run_order = run_order
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # An edit within a second would not be noticed.
    return project
