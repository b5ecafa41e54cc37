"""What the ``--shardctl-*`` options ask of a pytest process. Their defaults are ``run``'s."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar, get_args

import pytest

from ...durations.backends.base import NoTimings
from ...durations.errors import ShardctlError, Warn
from ...durations.estimates.history import History
from ...durations.project import project_root
from ...durations.quarantine import Quarantine
from ...durations.settings.lookup import CommandSettings
from ...durations.store.location import is_local
from ...scheduler.declarations import NEED_SUPERVISOR
from ...scheduler.engine.catalog import Isolate
from ...scheduler.engine.gpu_sharing import Device
from ...scheduler.planning.plan import Keep, load_plan
from ...scheduler.planning.planner import SLOW_SECONDS
from ...scheduler.planning.share import Sharding, parse_shard
from ...scheduler.results.events import Lane, RunFlags
from ...scheduler.results.verdict import Verdict
from ...scheduler.rules import load_rules, refuse_unsupervised
from ..clock import now
from ..gpu.devices import any_devices, choose_devices, local_profile
from ..gpu.runner_check import check_runner
from ..pool.job import Job
from ..runs.attempt_logs import RunIdentity, path_for_log
from ..runs.ci import find_shard
from ..runs.timings import FetchedTimings, fetch_timings, load_history_or_warn, save_run_timings
from ..runs.workspace import CodeState

T = TypeVar("T")

_OPTIONS_WITH_VALUE = (
    "shard",
    "plan",
    "store",
    "durations",
    "logs",
    "profile",
    "run-id",
    "suite",
    "keep",
    "collect",
)
_SWITCHES = ("--shardctl", "--shardctl-debug", "--shardctl-no-update")


class PluginOptions:
    """The settings of ``run``, from pytest's command line and the project's files.

    All are read at once, since later a bad setting would be an internal error to pytest.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._since = now() - time.process_time()  # About when this process has started.
        here = config.invocation_params.dir
        self.root = project_root(here)
        flags = {key: config.getoption(f"--shardctl-{key}", None) for key in _OPTIONS_WITH_VALUE}
        settings = CommandSettings(self.root, "run", flags=flags, here=here)
        self._settings = settings
        self._rules = load_rules(self.root)
        self.memory = settings.size("memory")
        self.warnings: list[str] = []
        self.store = settings.store()
        self._no_update = config.option.shardctl_no_update or settings.switch("no-update")
        self._durations = settings.path("durations")
        self._select = settings.text("select")
        self._fetched = self._fetch_timings(_sharding(settings))
        self.sharding = self._fetched.sharding
        self.warnings += self._fetched.warnings
        self.logs = settings.path("logs")
        self.junit = settings.path("junit")
        self.profile = settings.text("profile")
        self.maxfail = 1 if settings.switch("exitfirst") else settings.count("maxfail")
        self.gpus = settings.text("gpus")
        if runner := self.sharding.runner:
            self.profile = runner.profile
            if not runner.gpus:  # One setting serves all runners of a matrix.
                self.gpus = None
            check_runner(runner, self.devices)
        quarantine = settings.path("quarantine")
        self._quarantine = quarantine
        self.job = Job(
            sharding=self.sharding,
            load_history=self.load_history,
            retries=settings.count("retries"),
            timeout=settings.seconds("timeout") or None,
            isolate=settings.choice("isolate", get_args(Isolate)),
            recycle_after=settings.count("recycle-after") or None,
            quarantine=Quarantine(quarantine) if quarantine else (),
            debug=config.option.shardctl_debug or settings.switch("debug"),
        )

    def refuse_what_needs_run(self, *, has_engine: bool) -> None:
        """Refuse the settings that only ``shardctl run`` honours, and that change the result."""
        settings = self._settings
        job = self.job
        unsupported = {
            "resume": settings.switch("resume"),
            "replay": settings.text("replay"),
            "kernels": settings.switch("kernels"),
            "op-trace": settings.text("op-trace"),
        }
        if not has_engine:  # These take a process that watches the one with the tests.
            if not self._config.getoption("tx", None):
                refuse_unsupervised(self._rules, NEED_SUPERVISOR, "pytest's own process")
            unsupported |= {
                "retries": bool(job.retries),
                "timeout": bool(job.timeout),
                "isolate": job.isolate,
                "recycle-after": bool(job.recycle_after),
                "gpus": self.gpus not in (None, "auto"),
            }
        for key, value in unsupported.items():
            if not value:
                continue
            setting = settings.find(key)
            assert setting is not None
            raise ShardctlError(
                f"{setting.origin}: pytest's own process cannot honour this setting",
                hint="use `shardctl run`, or give the setting to that command as a flag instead",
            )

    @cached_property
    def devices(self) -> list[Device]:
        return any_devices() if self.gpus is None else choose_devices(self.gpus)

    def load_history(self, warn: Warn) -> History:
        # Shards and lanes must agree on a plan whatever their hardware; a whole run need not.
        is_part = self.sharding.count > 1 or self.sharding.lane
        return load_history_or_warn(
            self._fetched.store,
            self._durations,
            self.profile if is_part else self._recording_profile,
            warn,
            select=self._select,
            root=self.root,
        )

    def identity(self, code: CodeState) -> RunIdentity:
        return RunIdentity(
            self.root,
            run_id=self._settings.text("run-id"),
            suite=self._settings.text("suite") or "",
            profile=self._recording_profile,
            arguments=_without_our_options(self._config.invocation_params.args),
            since=self._since,
            logs=self.logs,
            code=code,
            store_is_local=is_local(self.store),
            started_in=self._config.invocation_params.dir,
            flags=RunFlags(
                timeout=self.job.timeout,
                retries=self.job.retries,
                keep=self.sharding.keep,
                isolate=self.job.isolate,
                recycle_after=self.job.recycle_after,
                collect_all=self.sharding.collect_all,
                quarantine=path_for_log(self._quarantine, self.root),
            ),
        )

    def save_timings(self, verdict: Verdict) -> None:
        from ...scheduler.results.save_timings import measure  # A shard only reads timings.

        if self._no_update:
            return
        if isinstance(self._fetched.store, NoTimings):  # That has been waited for, and said.
            return
        try:
            save = partial(save_run_timings, self.store, measure(verdict))
            self.warnings += self._call_with_store(save)
        except ShardctlError as error:
            self.warnings.append(f"the timings were not saved: {error}")

    def _fetch_timings(self, sharding: Sharding) -> FetchedTimings:
        fetch = partial(
            fetch_timings,
            self.store,
            sharding,
            self.root,
            run_id=self._settings.text("run-id"),
            has_durations=self._durations is not None,
            no_update=self._no_update,
            names_suite=bool(self._settings.text("suite")),
        )
        return self._call_with_store(fetch)

    def _call_with_store(self, call: Callable[[], T]) -> T:
        """Call something that uses the store. A remote one is used from a process of its own."""
        if is_local(self.store):
            return call()
        from ..runs.fresh_python import call_in_fresh_python

        # That process gets the variables from before the conftest.py files: see `workers.plugin`.
        variables, _ = vars(self._config).get("shardctl_variables", (os.environ, None))
        return call_in_fresh_python(call, variables, self.root)

    @property
    def _recording_profile(self) -> str:
        return self.profile or local_profile(self.devices)


def _sharding(settings: CommandSettings) -> Sharding:
    shard = settings.text("shard")
    plan = settings.path("plan")
    index = 1
    count = 1
    if shard == "auto":
        _, index, count = find_shard()
    elif shard is not None:
        index, count = parse_shard(shard)
    threshold = settings.seconds("slow-threshold")
    return Sharding(
        index,
        count,
        plan=load_plan(plan) if plan else None,
        keep=settings.choice("keep", get_args(Keep)),
        lane=settings.choice("lane", get_args(Lane)),
        slow_threshold=SLOW_SECONDS if threshold is None else threshold,
        collect_all=settings.choice("collect", ("own", "all")) == "all",
        awaits_merge=shard is not None,
    )


def _without_our_options(arguments: tuple[str, ...]) -> list[str]:
    words = map(str, arguments)
    kept = []
    for word in words:
        if not word.startswith("--shardctl"):
            kept.append(word)
        elif word not in _SWITCHES and "=" not in word:
            next(words, None)  # Its value.
    return kept
