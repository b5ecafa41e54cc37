"""Turning a packing into a plan's rules, which also place the tests that it has not seen."""

from __future__ import annotations

from collections import Counter, defaultdict

from ...durations.ids import file_of, function_of
from .pieces import WHOLE_SUITE, Layout
from .plan import PlanRules


def rules_for(layout: Layout, places: list[int], count: int) -> PlanRules:
    """Rules that put every known test where the packing did. `places` has each one's shard."""
    rules = PlanRules(count, keep=layout.keep)
    for start, end in layout.files:
        file = file_of(layout.tests[start])
        shards = places[start:end]
        is_on_one_shard = shards.count(shards[0]) == len(shards)
        if is_on_one_shard:
            rules.files[file] = shards[0]
            continue
        rules.files[file] = most_common(shards)
        if file in layout.suite.files:
            # Its tests are stand-ins. A shard with two is listed twice, for twice the share.
            rules.spread[file] = shards
        else:
            rules.spread[file] = sorted(set(shards))
            _add_cuts(rules, layout.tests[start:end], shards)
    rules.files.pop(WHOLE_SUITE, None)
    rules.spread_cases = bool(rules.spread)
    return rules


def most_common(shards: list[int]) -> int:
    if len(shards) == 1:  # Most functions have one case, and a `Counter` is slow to make.
        return shards[0]
    [(shard, _)] = Counter(shards).most_common(1)
    return shard


def _add_cuts(rules: PlanRules, tests: list[str], shards: list[int]) -> None:
    """Add a rule for each function of a file that is cut, and for the cases of a cut function."""
    functions: dict[str, dict[str, int]] = defaultdict(dict)
    for test, shard in zip(tests, shards, strict=True):
        function = function_of(test)
        functions[function][test.removeprefix(function)] = shard
    for function, cases in functions.items():
        rules.cuts[rules.scope_to_cut(function)] = most_common(list(cases.values()))
        if len(set(cases.values())) > 1:
            rules.cases[function] = cases
