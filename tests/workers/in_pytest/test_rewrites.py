"""Workers share the rewriting of asserts, and a test cannot tell."""

from shardctl.workers.in_pytest.rewrites import SharedRewrites


def test_a_worker_rewrites_later_files_while_another_is_at_the_same_one(tmp_path):
    first, second = tmp_path / "test_a.py", tmp_path / "test_b.py"
    first.write_text("1")
    second.write_text("2")
    one, other = (SharedRewrites(tmp_path, lambda file: [second]) for _ in range(2))
    done = []

    def usual(file):
        done.append(file.name)
        if len(done) == 1:  # The other worker arrives while the first file is being rewritten.
            assert eval(other.rewrite(first, usual)[1]) == 1
        return b"stamp", compile(file.read_text(), file, "eval")

    assert eval(one.rewrite(first, usual)[1]) == 1
    assert done == ["test_a.py", "test_b.py", "test_a.py"]
    assert [eval(each.rewrite(second, usual)[1]) for each in (one, other)] == [2, 2]
    assert len(done) == 3

    second.write_text("3")
    assert eval(one.rewrite(second, usual)[1]) == 3


def test_asserts_are_explained_and_a_rewrites_warning_or_error_is_met(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    for name in "abcd":
        project.write(f"test_{name}.py", "def test_it():\n    four = 4\n    assert four == 5")
    project.write("test_broken.py", "def test_it(:")
    project.write("test_tuple.py", "def test_it(): assert (0, 'always true')")
    done = project.shardctl("run", "-j2", env={"PYTHONDONTWRITEBYTECODE": "1"}, code=1)
    assert done.out.count("E       assert 4 == 5") == 4
    assert "ERROR test_broken.py" in done.out
    assert "ERROR test_tuple.py" in done.out
    assert "rewrites.py" not in done.out
