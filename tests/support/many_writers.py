"""``python -m support.many_writers URL WRITERS RUNS``: writers at once, of which some are killed.

Each adds its runs to one store. A writer that was killed begins again, as a CI job would, but only
with the runs that it had not seen saved. Prints how many kills there were, and the lost samples.
"""

import itertools
import json
import os
import random
import signal
import sys
import traceback

import obstore  # noqa: F401  Loaded once, rather than in every writer.

from shardctl.durations.backends import compaction, open_store
from shardctl.durations.backends.objects import ObjectClient
from shardctl.durations.store.location import parse_location
from shardctl.durations.updates.changes import AddRun
from support.measured_runs import measured_run

_KILLED_SHARE = 0.5


def write(url, writer, runs, saved, fatal_request):
    """`saved` is a file descriptor, which gets a byte for each run that the bucket has taken."""
    ask, put, requests = ObjectClient._ask, ObjectClient.put, itertools.count()

    def ask_or_die(*arguments):
        if next(requests) == fatal_request:
            os.kill(os.getpid(), signal.SIGKILL)
        return ask(*arguments)

    def put_and_tell(objects, name, data):
        put(objects, name, data)
        if name.startswith("changes/"):
            os.write(saved, b".")

    ObjectClient._ask, ObjectClient.put = ask_or_die, put_and_tell
    for number in runs:
        run = measured_run(f"{writer}-{number}", {f"a.py::test_{writer}": number + 1}, day=number)
        with open_store(url).editing(sys.exit) as edit:
            edit.apply(AddRun(run))


def main(url, writers, runs):
    chance, running, kills = random.Random(1), {}, 0

    def start(writer, first_run, may_die):
        fatal_request = chance.randrange(30 * (runs - first_run)) if may_die else None
        reading, writing = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                write(url, writer, range(first_run, runs), writing, fatal_request)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writing)
        running[pid] = writer, first_run, reading

    for writer in range(writers):
        start(writer, 0, chance.random() < _KILLED_SHARE)
    errors = 0
    while running:
        pid, status = os.wait()
        writer, first_run, reading = running.pop(pid)
        next_run = first_run + len(os.read(reading, runs))
        os.close(reading)
        kills += os.WIFSIGNALED(status)
        errors += os.WIFEXITED(status) and os.WEXITSTATUS(status) != 0
        if os.WIFSIGNALED(status) and next_run < runs:
            start(writer, next_run, chance.random() < _KILLED_SHARE)
    store, trend = open_store(url).read_with_trend()
    tests, expected = store.profile("cpu").tests, list(range(1, runs + 1))
    found = [getattr(tests.get(f"a.py::test_{w}"), "seconds", []) for w in range(writers)]
    report = {"kills": kills, "errors": errors, "summaries": len(trend.runs)}
    print(json.dumps({**report, "wrong": [each for each in found if each != expected]}))


if __name__ == "__main__":
    compaction.MAX_GENERATIONS = 3  # So that objects are deleted under the readers' hands.
    main(parse_location(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
