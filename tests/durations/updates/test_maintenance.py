import copy
import subprocess

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store import contents as store_module
from shardctl.durations.store.contents import FileSelection, Selection, StoreContents, Timing
from shardctl.durations.store.dumping import dump_store
from shardctl.durations.updates.changes import DropTests, Rename
from shardctl.durations.updates.joining import join, read_joined
from shardctl.durations.updates.maintenance import count_renamed, drop_profile, find_gone


def ran(store, time, seconds, *, profile="cpu", writer=None):
    """A copy of the store after one more run."""
    store = copy.deepcopy(store)
    run = store.add_run(f"run-{time}", time, {writer or f"writer-{time}": 5})
    for test, value in seconds.items():
        store.profile(profile).tests.setdefault(test, Timing()).add(value, run.serial)
    return store


def holding(*tests):
    return ran(StoreContents(), 1, dict.fromkeys(tests, 1))


def samples(store):
    times = {run.serial: run.time for run in store.runs}
    return {
        test: [(times.get(run), value) for run, value in zip(t.runs, t.seconds, strict=True)]
        for test, t in store.profile("cpu").tests.items()
    }


class TestJoin:
    def test_shared_samples_count_once_and_new_ones_fall_in_order(self):
        base = ran(StoreContents(), 1, {"a": 1})
        ours, theirs = ran(base, 3, {"a": 3}), ran(base, 2, {"a": 1, "b": 2})
        joined = join(ours, theirs)
        assert samples(joined) == {"a": [(1, 1), (2, 1), (3, 3)], "b": [(2, 2)]}
        assert joined.events_by_writer().keys() == {"writer-1", "writer-2", "writer-3"}
        assert joined == join(theirs, ours) == join(joined, theirs) == join(joined, joined)

    def test_a_run_that_both_merged_counts_once_under_any_serial(self):
        ours = ran(ran(StoreContents(), 1, {"a": 1}), 2, {"a": 2})
        assert join(ours, ran(StoreContents(), 2, {"a": 2})) == ours

    def test_a_sample_counts_once_where_one_side_has_forgotten_its_run(self, monkeypatch):
        base = ran(StoreContents(), 1, {"a": 1})
        monkeypatch.setattr(store_module, "MAX_RUNS", 1)
        later = ran(base, 2, {"a": 2})
        assert samples(join(later, base)) == samples(join(base, later)) == {"a": [(1, 1), (2, 2)]}

    def test_the_later_side_says_what_a_test_uses_and_a_selection_runs(self):
        sides = [ran(StoreContents(), time, {"a": 1}) for time in (1, 2)]
        for side, name in zip(sides, ("old", "new"), strict=True):
            side.profile("cpu").tests["a"].uses = (name,)
            side.profile("cpu").selections["all"] = Selection(1, [name])
        for joined in (join(*sides), join(*reversed(sides))):
            assert joined.profile("cpu").tests["a"].uses == ("new",)
            assert joined.profile("cpu").selections["all"] == Selection(2, ["new"])

    @pytest.mark.parametrize("style", [[], ["--diff3"]])
    def test_a_git_conflict_loses_and_doubles_no_sample(self, tmp_path, style):
        base = ran(StoreContents(), 1, {f"t{number:02}": 1 for number in range(30)})
        ours = ran(base, 3, {"t00": 3, "t10": 3})
        theirs = ran(ran(base, 2, {"t00": 2, "t20": 2}), 4, {"t29": 4})
        sides = {"ours": ours, "base": base, "theirs": theirs}
        for name, store in sides.items():
            (tmp_path / name).write_bytes(dump_store(store))
        assert subprocess.call(["git", "merge-file", *style, *sides], cwd=tmp_path) > 0

        joined = read_joined(tmp_path / "ours")

        tests = joined.profile("cpu").tests
        changed = {name: t.seconds for name, t in tests.items() if t.seconds != [1]}
        assert changed == {"t00": [1, 2, 3], "t10": [1, 3], "t20": [1, 2], "t29": [1, 4]}
        assert (len(tests), len(joined.runs)) == (30, 4)

    def test_half_resolved_markers_are_refused(self, tmp_path):
        (tmp_path / "store").write_text('{\n<<<<<<< ours\n"a": 1\n>>>>>>> theirs\n}')
        with pytest.raises(ShardctlError, match="line 4: the conflict markers are incomplete"):
            read_joined(tmp_path / "store")


class TestPrune:
    def test_deleted_tests_and_files_go_with_their_imports_and_fixtures(self, tmp_path):
        store = holding("a.py::test_kept", "a.py::test_gone", "b.py::test_gone")
        profile = store.profile("cpu")
        profile.files = {"a.py": Timing(), "b.py": Timing()}
        profile.shared = {"module:b.py::db": Timing()}
        profile.tests["b.py::test_gone"].uses = ("module:b.py::db",)
        store.whole = {"a.py": "why", "b.py::test_gone": "why"}
        dropped = find_gone(store, "cpu", ["a.py::test_kept"], ["a.py"], tmp_path)
        DropTests(dropped).apply(store, None)
        assert dropped == {"cpu": ["a.py::test_gone", "b.py::test_gone"]}
        assert [*profile.tests, *profile.files, *profile.shared] == ["a.py::test_kept", "a.py"]
        assert list(store.whole) == ["a.py"]

    @pytest.mark.parametrize(
        "name",
        [
            "a.py::TestOpsCUDA::test_add_cuda_float16",
            "a.py::TestOpsCPU",
            "a.py",
            "old_root/a.py::TestOpsCPU::test_add_cpu_float32",
            "skipped_here.py::test_x",
            "test_bare (__main__.TestElsewhere)",
            "com.acme.IoTest::reads",
        ],
    )
    def test_what_may_exist_elsewhere_stays(self, tmp_path, name):
        (tmp_path / "skipped_here.py").touch()
        today = ["a.py::TestOpsCPU::test_add_cpu_float32"]
        assert find_gone(holding(name), "cpu", today, ["a.py"], tmp_path) == {}

    def test_another_profile_loses_only_deleted_files(self, tmp_path):
        store = ran(StoreContents(), 1, {"a.py::test_x[cuda]": 1, "b.py::test_y": 1}, profile="gpu")
        dropped = find_gone(store, "cpu", ["a.py::test_x[cpu]"], ["a.py"], tmp_path)
        assert dropped == {"gpu": ["b.py::test_y"]}

    def test_another_projects_folder_prunes_nothing(self, tmp_path):
        store = holding("a.py::test_x", "bare_name")
        with pytest.raises(ShardctlError, match="nothing was pruned"):
            find_gone(store, "cpu", ["other.py::test_y"], ["other.py"], tmp_path)
        assert store == holding("a.py::test_x", "bare_name")

    def test_dropping_the_default_profile_picks_another(self):
        store = ran(holding("a"), 2, {"a": 1}, profile="gpu")
        drop_profile(store, "cpu")
        assert (list(store.profiles), store.default_profile) == (["gpu"], "gpu")


class TestRename:
    @pytest.mark.parametrize(
        ("old", "new", "names"),
        [
            ("./t/", "x/y", ["x/y/a.py::C::f[t/1]", "tt/b.py::g"]),
            ("t", ".", ["a.py::C::f[t/1]", "tt/b.py::g"]),
            (".", "src", ["src/t/a.py::C::f[t/1]", "src/tt/b.py::g"]),
            ("t/a.py::C", "t/c.py::D", ["t/c.py::D::f[t/1]", "tt/b.py::g"]),
        ],
    )
    def test_only_whole_leading_parts_are_renamed(self, old, new, names):
        store = holding("t/a.py::C::f[t/1]", "tt/b.py::g", "bare")
        Rename(old, new).apply(store, None)
        assert store.profile("cpu").tests.keys() == {*names, "bare"}

    def test_everything_that_names_the_path_follows(self):
        def store_at(folder):
            file, fixture = f"{folder}/a.py", f"package:{folder}::db"
            store = holding(f"{file}::f")
            profile = store.profile("cpu")
            profile.tests[f"{file}::f"].uses = (fixture,)
            profile.files[file] = Timing(uses=("library:old",))
            profile.shared = {fixture: Timing(), "library:old": Timing()}
            profile.selections["all"] = Selection(1, [], {file: FileSelection()})
            store.whole[file] = "why"
            return store

        store = store_at("old")
        assert count_renamed(store, "old", "new") == 1
        Rename("old", "new").apply(store, None)
        assert store == store_at("new")

    def test_samples_under_both_names_are_joined(self):
        store = ran(holding("old.py::f"), 2, {"new.py::f": 2})
        Rename("old.py", "new.py").apply(store, None)
        assert samples(store) == {"new.py::f": [(1, 1), (2, 2)]}
