"""What the ``--shardctl-*`` options and ``SHARDCTL_*`` variables ask of a pytest process."""

from __future__ import annotations

import os
import time
from functools import cached_property
from pathlib import Path

import pytest

from ..durations.history import History
from ..durations.storage import project_root, store_path
from ..scheduler.admission import Device
from ..scheduler.plan import load_plan
from ..scheduler.share import Sharding, parse_shard
from .ci import find_shard
from .clock import now
from .devices import any_devices, local_profile
from .journal import Identity
from .timings import history_or_none


class Options:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._since = now() - time.process_time()
        self._root = project_root(config.invocation_params.dir)
        self.warnings: list[str] = []
        shard, plan = config.option.shardctl_shard, self._path("plan")
        self.sharded = shard is not None
        index, count = (
            find_shard()[1:] if shard == "auto" else parse_shard(shard if self.sharded else "1/1")
        )
        self.sharding = Sharding(
            index,
            count,
            plan=load_plan(plan) if plan else None,
            keep=config.option.shardctl_keep,
            collect_all=config.option.shardctl_collect == "all",
        )
        self.store = self._path("store") or store_path(self._root)
        self.profile = self._text("profile")

    @cached_property
    def devices(self) -> list[Device]:
        return any_devices()

    @cached_property
    def history(self) -> History:
        # Shards must agree on a plan whatever their hardware; a whole run can go by its own.
        profile = self.profile if self.sharding.count > 1 else self.identity.profile
        durations = self._path("durations")
        return history_or_none(
            self.store, durations, profile, root=self._root, warn=self.warnings.append
        )

    @cached_property
    def identity(self) -> Identity:
        return Identity(
            self._root,
            run_id=self._text("run_id"),
            suite=self._text("suite") or "",
            profile=self.profile or local_profile(self.devices),
            arguments=_without_ours(self._config.invocation_params.args),
            since=self._since,
            logs=self._path("logs"),
        )

    def _text(self, name: str) -> str | None:
        value: str | None = self._config.getoption(f"shardctl_{name}")
        return value or os.environ.get(f"SHARDCTL_{name.upper()}") or None

    def _path(self, name: str) -> Path | None:
        text = self._text(name)
        return self._config.invocation_params.dir / text if text else None


def _without_ours(arguments: tuple[str, ...]) -> list[str]:
    words = map(str, arguments)
    kept = []
    for word in words:
        if not word.startswith("--shardctl"):
            kept.append(word)
        elif word != "--shardctl" and "=" not in word:
            next(words, None)
    return kept
