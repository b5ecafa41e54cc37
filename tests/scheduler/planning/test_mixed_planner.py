"""The planner for unlike runners, on made-up stores."""

import itertools
import json
import random

import pytest
from msgspec.structs import replace

from shardctl.durations.errors import ShardctlError
from shardctl.durations.estimates.history import History
from shardctl.durations.settings.runners import Runner
from shardctl.durations.store.contents import StoreContents, Unserved
from shardctl.scheduler.planning.mixed_planner import make_mixed_plan, plan_cheapest_mix
from shardctl.scheduler.planning.mixed_suite import mixed_suite, with_profile
from shardctl.scheduler.planning.plan import load_plan
from shardctl.scheduler.planning.share import Sharding, Share
from shardctl.scheduler.results.events import Collected, Needs, Walk
from support.stores import store_with, timing_of

GB = 10**9
CPU = Runner("cpu", profile="cpu", price=1.0)
GPU = Runner("gpu", 1, 80 * GB, "gpu", price=10.0)
PAIR = Runner("pair", 2, 16 * GB, "pair", price=30.0)


def store_of(**profiles):
    store = StoreContents()
    for name, seconds in profiles.items():
        store_with({test: [each] for test, each in seconds.items()}, store=store, profile=name)
    return store


def collections_of(tests, needs):
    files = {}
    for test in tests:
        file = test.partition("::")[0]
        collected = files.setdefault(file, Collected(file=file))
        collected.tests.append(test)
        if test in needs:
            collected.needs[test] = needs[test]
    return list(files.values())


def suite_of(store, runners, needs=None, new=()):
    return mixed_suite(runners, store, collections_of([*sorted(store.tests()), *new], needs or {}))


def plan_of(store, counts, needs=None, new=(), **options):
    return make_mixed_plan(suite_of(store, counts, needs, new), counts, **options)


def runners_of(plan):
    return {test: shard.runner for shard in plan.shards for test in shard.tests}


def test_each_test_is_weighed_by_its_runners_profile():
    store = store_of(cpu={"a::x": 100, "a::y": 5}, gpu={"a::x": 4, "a::y": 6})
    plan = plan_of(store, {CPU: 1, GPU: 1})
    assert [(shard.tests, shard.seconds) for shard in plan.shards] == [(["a::y"], 5), (["a::x"], 4)]


def test_workers_share_a_shards_tests_but_not_one_test():
    wide = replace(CPU, workers=4)
    seconds = {f"a::{n}": 10 for n in range(8)}
    assert plan_of(store_of(cpu=seconds), {wide: 1}).makespan == 20
    assert plan_of(store_of(cpu=seconds | {"a::long": 90}), {wide: 1}).makespan == 90


def test_tests_that_stay_together_take_the_largest_needs():
    store = store_of(cpu={"a::x": 1, "a::y": 1, "b::z": 1}, gpu={"a::x": 9, "a::y": 9, "b::z": 9})
    counts, needs = {CPU: 1, GPU: 1, PAIR: 1}, {"a::x": Needs(gpus=2)}
    assert runners_of(plan_of(store, counts, needs, keep="file"))["a::y"] == "pair"
    needs = {"a::x": Needs("g", gpu_memory=40 * GB), "b::z": Needs("g")}
    assert runners_of(plan_of(store, counts, needs))["b::z"] == "gpu"
    with pytest.raises(ShardctlError, match="b::z, which needs 2 GPUs, together with a::x, which"):
        plan_of(store, counts, needs | {"b::z": Needs("g", gpus=2)})


def test_recorded_memory_keeps_a_test_on_a_gpu_that_holds_it_unless_it_has_passed_without():
    store = store_of(cpu={"a::either": 1}, gpu={"a::either": 50, "a::large": 50})
    for timing in store.profiles["gpu"].tests.values():
        timing.gpu_memory = 40 * GB
    placed = runners_of(plan_of(store, {CPU: 1, GPU: 1, PAIR: 1}))
    assert placed == {"a::either": "cpu", "a::large": "gpu"}


def test_a_new_test_is_tried_on_the_largest_runner_unless_ids_there_are_others():
    tests = [f"a::{n}" for n in range(20)]
    store = store_of(cpu=dict.fromkeys(tests, 1), gpu=dict.fromkeys(tests, 99))
    assert runners_of(plan_of(store, {CPU: 1, GPU: 1}, new=["a::new"]))["a::new"] == "gpu"
    store.unserved["."] = {"gpu": Unserved(lacks=["a::0"])}
    assert runners_of(plan_of(store, {CPU: 1, GPU: 1}, new=["a::new"]))["a::new"] == "cpu"


def test_a_runner_without_a_profile_takes_the_only_one_that_fits():
    store = store_of(**{"cpu": {"a::x": 1}, "cuda:A": {"a::x": 1}})
    one, two = Runner("one", 1), Runner("two", 2)
    assert with_profile(one, [one, CPU], store).profile == "cuda:A"
    assert with_profile(one, [one, two], store).profile == "one"


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_is_below_the_best_plan_and_the_plan_is_near_it(seed):
    rng = random.Random(seed)
    tests = [f"f{n % 3}::t{n}" for n in range(7)]
    times = {name: {test: rng.randint(1, 60) for test in tests} for name in ("cpu", "gpu")}
    store = store_of(**times)
    for profile in store.profiles.values():
        profile.startup = timing_of([3])
        profile.files = {f"f{n}": timing_of([2]) for n in range(3)}

    def slowest(places):
        loads = []
        for shard, name in enumerate(["gpu", "cpu", "cpu"]):
            own = [test for test, place in zip(tests, places, strict=True) if place == shard]
            files = len({test[:2] for test in own}) if shard == 2 else 3
            loads.append(3 + 2 * files + sum(times[name][test] for test in own))
        return max(loads)

    best = min(slowest((0, *places)) for places in itertools.product(range(3), repeat=6))
    plan = plan_of(store, {GPU: 1, CPU: 2}, {tests[0]: Needs(gpus=1)})
    assert plan.lower_bound <= best <= plan.makespan <= best * 1.1


@pytest.mark.parametrize("seed", range(10))
def test_a_stale_plan_gives_every_test_one_shard_that_imports_and_can_serve_it(seed):
    rng = random.Random(seed)
    choices = [Needs(gpus=1), Needs(gpus=2), Needs("g"), Needs("h", gpus=1), *[Needs()] * 6]
    tests = [f"f{n % 7}::C{n % 2}::t{n % 5}[{n}]" for n in range(60)]
    old = [test for test in rng.sample(tests, 40) if not test.startswith("f6")]
    store = store_of(cpu={test: rng.random() for test in old})
    keep = rng.choice([None, "class", "file"])
    counts = {CPU: 3, PAIR: 2, GPU: 2}
    plan = plan_of(store, counts, {test: rng.choice(choices) for test in old}, keep=keep)
    needs = {test: rng.choice(choices) for test in tests}
    collections = collections_of(tests, needs)
    walk = Walk([each.file for each in collections], [""], [], "", "")
    ran = []
    for index in range(1, 8):
        share = Share(Sharding(index, 7, plan), History(), walk)
        share.settle()
        imported = [each for each in collections if share.imports_all or each.file in share.files]
        own = [test for collected in imported for test in share.divide(collected).tests]
        assert all(needs[test].gpus <= share.sharding.runner.gpus for test in own)
        ran += own
    assert sorted(ran) == sorted(tests)


def test_a_target_is_met_where_the_time_costs_least():
    cpu = {f"a::{n}": 100 for n in range(6)} | {"b::quick_on_gpu": 200, "b::too_long": 400}
    gpu = {f"a::{n}": 50 for n in range(6)} | {"b::quick_on_gpu": 10, "b::too_long": 90}
    suite = suite_of(store_of(cpu=cpu, gpu=gpu), [GPU, CPU])
    plan = plan_cheapest_mix(suite, {GPU: None, CPU: None}, 200)
    assert [shard.runner for shard in plan.shards] == ["gpu", "cpu", "cpu", "cpu"]
    assert plan.cost == pytest.approx((100 * 10 + 600) / 3600, abs=1e-5)
    limited = plan_cheapest_mix(suite, {GPU: None, CPU: 1}, 200)
    assert [shard.runner for shard in limited.shards] == ["gpu", "gpu", "cpu"]
    with pytest.raises(ShardctlError, match="no mix of these runners meets a target of 80"):
        plan_cheapest_mix(suite, {GPU: None, CPU: None}, 80)


def test_the_cheapest_mix_keeps_the_largest_runner_and_drops_others():
    suite = suite_of(store_of(cpu={"a::x": 10}), [PAIR, GPU, CPU])
    plan = plan_cheapest_mix(suite, dict.fromkeys([PAIR, GPU, CPU]), 60)
    assert [(s.runner, s.tests) for s in plan.shards] == [("pair", []), ("cpu", ["a::x"])]


def test_a_plan_whose_runner_was_edited_is_refused(tmp_path):
    plan, path = plan_of(store_of(cpu={"a::x": 1}), {GPU: 1, CPU: 1}), tmp_path / "plan.json"
    plan.save(path)
    assert load_plan(path) == plan
    edited = json.loads(path.read_text())
    edited["shards"][0]["runner"] = "cpu"
    path.write_text(json.dumps(edited))
    with pytest.raises(ShardctlError, match="was changed after it was written"):
        load_plan(path)
