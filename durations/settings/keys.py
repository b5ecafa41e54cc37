"""The keys of ``[tool.shardctl]``. The plugin and the API check them without loading a command."""

from __future__ import annotations

_PLANNING = "store durations select profile keep lane slow-threshold kernels op-trace"
_WORKERS = "jobs gpus workers-per-gpu memory redis lease debug"
_LOGGED_RUN = "run-id suite logs store logged-arguments"

# A test holds these against the commands' options.
_KEYS = {
    "try": "jobs gpus workers-per-gpu timeout kernels op-trace format",
    "plan": f"{_PLANNING} shards runners target shard tests no-collect out format",
    "run": f"{_PLANNING} {_WORKERS} shard plan collect retries timeout exitfirst maxfail isolate "
    "failures-first base recycle-after resume replay quarantine join wait run-id suite logs junit "
    "no-update format",
    "merge": "run-id redis suite expect-suite both-lanes logs store no-update junit format",
    "rerun": f"{_LOGGED_RUN} expect-suite both-lanes jobs gpus workers-per-gpu memory timeout "
    "retries isolate quarantine keep collect debug format",
    "bisect": f"{_LOGGED_RUN} jobs timeout format",
    "worker": f"{_WORKERS} burst profile allow",
    "init": "copy shards install python timings store force",
    "cache": "bytecode-only max-size",
    "explain": "format",
    "status": "redis format",
    "cancel": "redis run-id suite",
    "import": "store profile select format",
    "export": "store durations select profile threshold out format",
    "store": "store profile collect dry-run format",
    "slow": "store durations select profile by top within flaky regressions fail-on-regression "
    "format",
    "dashboard": "store durations select profile logs run-id shards out open serve port",
    "ops": "store profile by compare sort top format",
    "profile": "store profile from kernels op-trace slowest timeout top format",
}

KEYS_BY_COMMAND = {command: frozenset(keys.split()) for command, keys in _KEYS.items()}
