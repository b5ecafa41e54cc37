"""What the ``--shardctl-*`` options ask of a pytest process. Their defaults are ``run``'s."""

from __future__ import annotations

import time
from functools import cached_property
from pathlib import Path
from typing import TypeVar, get_args

import pytest

from ...durations.errors import Warn, quote
from ...durations.history import History
from ...durations.settings import Settings, bad_setting
from ...durations.storage import project_root, store_path
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.planning.plan import Keep, load_plan
from ...scheduler.planning.share import Sharding, parse_shard
from ..clock import now
from ..gpu.devices import any_devices, local_profile
from ..runs.ci import find_shard
from ..runs.journal import Identity
from ..runs.timings import history_or_none

C = TypeVar("C", bound=str)


class Options:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._since = now() - time.process_time()
        self._root = project_root(config.invocation_params.dir)
        self._settings = Settings(self._root, "run")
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
            keep=self._choice("keep", get_args(Keep)),
            collect_all=self._choice("collect", ("own", "all")) == "all",
        )
        self.store = self._path("store") or store_path(self._root)
        self.profile = self._text("profile")
        # Read now: later, a bad setting would be an internal error to pytest.
        self._durations, self._select = self._path("durations"), self._text("select")
        self._run_id, self._suite = self._text("run-id"), self._text("suite")
        self._logs = self._path("logs")

    @cached_property
    def devices(self) -> list[Device]:
        return any_devices()

    def load_history(self, warn: Warn) -> History:
        # Shards must agree on a plan whatever their hardware; a whole run can go by its own.
        profile = self.profile if self.sharding.count > 1 else self.identity.profile
        return history_or_none(
            self.store,
            self._durations,
            profile,
            warn,
            select=self._select,
            root=self._root,
        )

    @cached_property
    def identity(self) -> Identity:
        return Identity(
            self._root,
            run_id=self._run_id,
            suite=self._suite or "",
            profile=self.profile or local_profile(self.devices),
            arguments=_without_ours(self._config.invocation_params.args),
            since=self._since,
            logs=self._logs,
        )

    def _text(self, key: str, *, is_path: bool = False) -> str | None:
        if flag := self._config.getoption(f"--shardctl-{key}", None):
            return str(flag)
        setting = self._settings.find(key, is_path=is_path)
        return str(setting.value) if setting else None

    def _path(self, key: str) -> Path | None:
        text = self._text(key, is_path=True)
        return self._config.invocation_params.dir / text if text else None

    def _choice(self, key: str, choices: tuple[C, ...]) -> C | None:
        text = self._text(key)
        chosen = next((choice for choice in choices if choice == text), None)
        if chosen is None and (setting := self._settings.find(key)):
            raise bad_setting(setting, f"{quote(text)} is not one of {', '.join(choices)}")
        return chosen


def _without_ours(arguments: tuple[str, ...]) -> list[str]:
    words = map(str, arguments)
    kept = []
    for word in words:
        if not word.startswith("--shardctl"):
            kept.append(word)
        elif word not in ("--shardctl", "--shardctl-debug") and "=" not in word:
            next(words, None)
    return kept
