"""Which tests may run side by side in a machine's memory."""

from shardctl.scheduler.engine.host_memory import HostMemory, workers_that_fit


def machine():
    """A limit of 1000, and three workers that each hold 100 between tests."""
    memory = HostMemory(1000)
    memory.note_process("1", 100, ["1", "2", "3"])
    return memory


def test_a_test_waits_until_it_fits_beside_the_running_ones_and_the_resting_workers():
    memory = machine()
    assert memory.admit("1", 500, alone=False)
    assert not memory.admit("2", 450, alone=False)
    memory.release("1")
    assert memory.admit("2", 450, alone=False)
    assert memory.admit("1", 450, alone=False)


def test_only_a_test_that_needs_no_room_overtakes_one_that_waits():
    memory = machine()
    memory.admit("1", 500, alone=False)
    assert not memory.admit("2", 800, alone=False)
    assert not memory.admit("3", 200, alone=False)
    memory.release("3")
    assert memory.admit("3", 102, alone=False)


def test_a_test_that_is_larger_than_the_limit_runs_when_no_other_does():
    assert machine().admit("1", 5000, alone=False)


def test_a_test_that_must_be_alone_is_never_crowded():
    memory = machine()
    memory.admit("1", 0, alone=False)
    memory.admit("3", 0, alone=False)
    assert memory.was_crowded("1")
    assert not memory.admit("2", 0, alone=True)
    memory.release("1")
    memory.release("3")
    assert memory.admit("2", 0, alone=True)
    assert not memory.admit("1", 0, alone=False)
    assert not memory.was_crowded("2")


def test_there_are_as_many_workers_as_leave_room_for_the_largest_test():
    assert workers_that_fit([], 1000, 8) == 8
    assert workers_that_fit([100, 100, 600], 1000, 8) == 4
    assert workers_that_fit([100, 400, 400], 1000, 8) == 2
    assert workers_that_fit([2000], 1000, 8) == 1
