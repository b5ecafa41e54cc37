"""A suite whose tests a hook has put in order."""

import pytest


@pytest.mark.parametrize("options", [[], ["--failures-first"]], ids=["plain", "failures first"])
def test_a_pool_looks_for_ties_in_the_order_only_with_failures_first(project, options):
    project.write(
        "conftest.py",
        """
        is_sorted = False

        class Key:
            def __lt__(self, other):
                if is_sorted:
                    open("compared again", "w").close()
                return False

        def pytest_collection_modifyitems(items):
            global is_sorted
            items.sort(key=lambda item: Key())
            is_sorted = True
        """,
    )
    project.write("test_a.py", "def test_1(): pass\ndef test_2(): pass")
    project.commit()  # Without a commit, --failures-first has nothing to go by.
    project.shardctl("run", "-j2", *options)
    assert (project.root / "compared again").exists() == bool(options)
