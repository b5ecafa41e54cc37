"""Everything that runs tests.

pytest imports this package on every start, so it imports nothing itself.
"""

WORKER_MARK = "_SHARDCTL_XDIST_WORKER"
"""Set for an xdist worker of ours, which has no ``workerinput`` yet while its plugins load."""
