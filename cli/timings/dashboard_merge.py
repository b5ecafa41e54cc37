"""The dashboard's way to the verdict that ``shardctl merge`` would give."""

from __future__ import annotations

from dataclasses import replace

from ...durations.backends import open_store
from ...durations.errors import Warn
from ...durations.settings.lookup import CommandSettings
from ...scheduler.results.verdict import Verdict
from ...workers.runs.ci import find_pipeline
from ...workers.runs.judging import RunQuery, check_suites_and_lanes, judge_run
from ...workers.runs.workspace import Workspace


class ProjectMerge:
    """Judges runs as ``merge --no-update`` does, with the project's settings for ``merge``.

    This implements the dashboard's `Merge` protocol. It lives here because the dashboard may not
    import `workers`.
    """

    def __init__(self, query: RunQuery, warn: Warn) -> None:
        settings = CommandSettings(query.root, "merge")
        self._warn = warn
        self._suites: dict[str, float] | None = None
        self._stamp_of_suites: object = None
        self._query = replace(
            query,
            run_id=query.run_id or settings.text("run-id"),
            expected_suites=settings.texts("expect-suite"),
            both_lanes=settings.switch("both-lanes"),
            read_suites=self._read_suites,
        )

    @property
    def run_id(self) -> str | None:
        """The run that the user or the CI system has named, if any."""
        pipeline = find_pipeline()
        if self._query.run_id:
            return self._query.run_id
        return pipeline.run_id if pipeline else None

    def judge(self, run_id: str | None) -> list[Verdict]:
        query = replace(self._query, run_id=self._query.run_id or run_id)
        return judge_run(query, self._warn)

    def check_suites_and_lanes(self, verdicts: list[Verdict]) -> None:
        check_suites_and_lanes(verdicts, self._query, self._warn)

    def read_checkout_version(self) -> str:
        """Return a text that changes with each commit and each edit."""
        query = self._query
        code = Workspace(query.root, query.logs, [query.store]).look()
        digest = code.version.digest if code.version else None
        return f"{code.commit} {digest}"

    def _read_suites(self) -> dict[str, float]:
        """Read the store's suites again only when the store has changed, since it may be large."""
        backend = open_store(self._query.store)
        stamp = backend.stamp()
        if self._suites is None or stamp != self._stamp_of_suites:
            self._suites = backend.read_suites()
            self._stamp_of_suites = stamp
        return self._suites
