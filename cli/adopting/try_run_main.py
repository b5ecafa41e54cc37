"""The process in which ``try`` calls ``shardctl run``. It is no command for people.

It takes no defaults from the project's settings. Those could make the run retry, run one shard,
write a report or use a fleet, so ``try`` passes on as flags only those that suit a comparison.
"""

from __future__ import annotations

import sys

from ...workers import supervisor_link
from ...workers.pool.head_start import head_start


def start() -> None:
    sys.argv = ["shardctl", *supervisor_link.connect(sys.argv[1:])]
    with head_start() as process:
        from ..main import main
        from ..running.run import command

        main(process, command)


if __name__ == "__main__":
    start()
