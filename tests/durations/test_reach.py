from hypothesis import given
from hypothesis import strategies as st

from shardctl.durations.reach import Function, ReachMap, Trace

TESTS = st.sampled_from([f"t.py::test_{number}" for number in range(20)])
FUNCTIONS = [Function(file, name) for file in ("a.py", "b.py") for name in "fg"]
TRACES = st.builds(Trace, st.sets(st.sampled_from(FUNCTIONS)), st.booleans())


@given(st.lists(st.tuples(st.dictionaries(TESTS, TRACES), st.sets(TESTS)), max_size=6))
def test_the_map_answers_as_plain_sets_would(updates):
    reach, expected = ReachMap(), {}
    for traces, gone in updates:
        reach.update(traces, forget=gone)
        expected = {test: functions for test, functions in expected.items() if test not in gone}
        for test, trace in traces.items():
            kept = expected.get(test, set()) if trace.is_partial else set()
            expected[test] = kept | trace.functions
    assert sorted(filter(None, reach.tests)) == sorted(expected)
    for function in FUNCTIONS:
        reaching = [test for test, functions in expected.items() if function in functions]
        assert sorted(reach.reaching(function.file, [function.name])) == sorted(reaching)
