"""Finding a run in Redis, creating it, or starting a further attempt at it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from ...durations.errors import ShardctlError, Warn, quote
from ...durations.estimates.history import History
from ...scheduler.planning.share import Sharding, Share
from ...scheduler.results.events import Started
from ...scheduler.results.runs import LOCAL_PREFIX
from ...scheduler.results.verdict import ExitCode, Verdict, judge
from ..pool.collect_only import CollectedSuite, collect_suite
from ..pool.job import WeighRisks
from ..pool.shard_selection import together
from ..runs.attempt_logs import RunIdentity, first_line
from ..runs.logged_plan import plan_fields
from .keys import index_field
from .link import RedisLink
from .log_reader import read_run
from .records import AttemptSpec, Estimates, SubmittedOptions
from .run_checks import order_difference, suite_difference
from .run_state import RunState, attempts_of


@dataclass(frozen=True)
class SubmitRequest:
    """The run that a command asks for."""

    order: SubmittedOptions
    identity: RunIdentity
    sharding: Sharding
    history: Callable[[Warn], History]
    join: bool = False
    """The command is a CI job that brings workers of its own."""
    resume: bool = False
    kinds: frozenset[str] = frozenset()
    """The kinds of the workers that a joining job brings."""
    weigh_risks: WeighRisks | None = None


class Submission:
    """Several commands may submit one run at once. One creates each attempt, and the rest attach.

    A *chain* is the list of a run's attempts, oldest first.
    """

    def __init__(
        self, link: RedisLink, request: SubmitRequest, note: Callable[[str], None]
    ) -> None:
        self._link = link
        self._request = request
        self._note = note
        self._suite = _walk_folders(request.order)
        self.hello = self._suite.hello
        self._code = request.identity.code
        lead = first_line(request.identity)
        if not lead.run:
            moment = datetime.fromtimestamp(lead.time, UTC)
            lead.run = f"{LOCAL_PREFIX}{moment:%Y%m%d-%H%M%S}-{lead.writer[:6]}"
        self._lead = lead

    def attempts(self) -> list[RunState]:
        """The run's attempts, oldest first. The last is new if this request calls for one."""
        chain = self._read_chain()
        if not chain or chain[-1].status().phase == "gone":
            if self._request.resume and not self._request.join:
                raise ShardctlError(
                    f"Redis at {self._link.address} has no run {quote(self._lead.run)} to resume",
                    hint="give the same --run-id and --suite as before, or leave out --resume",
                )
            created = self._create(chain, None, set())
        else:
            created = self._resume(chain) or self._try_skipped(chain)
        chain = self._read_chain()  # Another command may have created the attempt meanwhile.
        if not chain:
            raise self._link.lost_run()
        if not created:
            self._check_same_run(chain[-1].spec)
            self._note(f"attached to run {self._lead.run}")
        return chain

    def comes_too_late(self, chain: list[RunState]) -> bool:
        """Whether the run has passed without any worker of this job's kind."""
        if not self._request.kinds or chain[-1].status().phase != "done":
            return False
        latest = chain[-1].spec.lead
        tried: set[str] = set()
        for state in chain:
            status = state.status()
            if status.phase == "done" and state.spec.lead.has_same_code(latest):
                tried.update(status.kinds)
        if self._request.kinds <= tried:
            return False
        return self._judge(chain).code == ExitCode.PASSED

    def _try_skipped(self, chain: list[RunState]) -> bool:
        """Start an attempt at what the others have skipped, or have not collected."""
        if not self.comes_too_late(chain):
            return False
        self._check_same_run(chain[-1].spec)
        verdict = self._judge(chain)
        done = {test for test, result in verdict.results.items() if result.outcome != "skipped"}
        return self._create(chain, verdict, done)

    def _judge(self, chain: list[RunState]) -> Verdict:
        return judge(read_run(chain, self._request.identity.runs))

    def _warn(self, message: str) -> None:
        self._note(f"warning: {message}")

    def _read_chain(self) -> list[RunState]:
        field = index_field(self._lead.suite, self._request.sharding.lane)
        return attempts_of(self._link, self._lead.run).get(field, [])

    def _resume(self, chain: list[RunState]) -> bool:
        """Start an attempt at what failed or has no result, if that is asked for and needed."""
        spec = chain[-1].spec
        request = self._request
        wanted = request.resume or self._lead.ci_attempt > spec.lead.ci_attempt
        if not wanted or chain[-1].status().phase != "done":
            return False
        changed = suite_difference(spec, self.hello.walk, self._code)
        ours = self.hello.walk
        theirs = spec.walk
        same_tests = (ours.selection, ours.own_options) == (theirs.selection, theirs.own_options)
        if not (request.resume and same_tests):  # Only --resume may follow an edit of the code.
            self._check_same_run(spec)
        verdict = self._judge(chain)
        if verdict.code == ExitCode.PASSED and not changed:
            return False
        if changed:
            self._note(f"{changed}, so all tests run again")
            return self._create(chain, verdict, set())
        return self._create(chain, verdict, verdict.settled_tests)

    def _check_same_run(self, spec: AttemptSpec) -> None:
        """Another suite's verdict, or that of other code, must not pass for this one's."""
        reason = suite_difference(spec, self.hello.walk, self._code)
        reason = reason or order_difference(spec, self._request.order)
        if reason:
            raise ShardctlError(
                f"the run {quote(spec.lead.run)} exists, and {reason}",
                hint="give each run its own --run-id, and each suite of a pipeline a --suite",
            )

    def _create(self, chain: list[RunState], earlier: Verdict | None, done: set[str]) -> bool:
        """Add an attempt to the chain. Returns False if another command has been quicker.

        `earlier` is the chain's verdict if the attempt resumes it, and `done` has the tests that
        need not run again.
        """
        request = self._request
        share = Share(request.sharding, request.history(self._warn), self.hello.walk)
        if share.must_collect:
            share.settle(collect_suite(request.order.pytest_arguments()).collections)
        else:
            share.settle(())
        lead = self._first_line(share, earlier)
        expected_kinds = _kinds_left_over(chain[-1]) if earlier else []
        spec = self._spec(share, lead, expected_kinds)
        risks = request.weigh_risks(share.history, self._note) if request.weigh_risks else None
        state = RunState(self._link, lead.writer)
        if not state.create(spec, Estimates(share.suite, done, risks), chain):
            return False
        if not (share.files or self._suite.errors):  # A worker would have nothing to collect.
            state.end()
        if earlier:
            self._note(f"resuming run {lead.run}: {len(done):,} tests need not run again")
        else:
            self._note(f"submitted run {lead.run}")
        return True

    def _first_line(self, share: Share, earlier: Verdict | None) -> Started:
        # Nothing is predicted, since the workers are not known yet.
        fields = plan_fields(share, self._lead) | {"predicted": 0.0, "lower_bound": 0.0}
        lead = replace(self._lead, **fields)
        if earlier is not None:
            before = earlier.run.started
            lead.resumed = True
            lead.environment = before.environment
            lead.ci_attempt = max(lead.ci_attempt, before.ci_attempt)
            # The earlier time may come from a clock that is ahead of this machine's.
            lead.time = max(lead.time, before.time + 1e-3)
            lead.job = before.job  # Any job of a fleet may be the one that goes on with the run.
        return lead

    def _spec(self, share: Share, lead: Started, expected_kinds: list[str]) -> AttemptSpec:
        request = self._request
        order = request.order
        if share.history.entangled or request.sharding.collect_all:
            order = replace(order, collect_all=True)
        lanes = None
        if share.plan.rules.lane:  # The workers need the plan's rules, but not its list of tests.
            shard = replace(share.plan.shards[0], tests=[])
            lanes = replace(share.plan, shards=[shard])
        return AttemptSpec(
            order=order,
            lead=lead,
            walk=self.hello.walk,
            walked=share.walked(),
            maxfail=self.hello.maxfail,
            together=together(self.hello.dist, order.keep),
            joined=request.join,
            contents=self._code.contents,
            expected_kinds=expected_kinds,
            measures_coverage=self.hello.measures_coverage,
            lanes=lanes,
        )


def _kinds_left_over(state: RunState) -> list[str]:
    """An attempt that was cut short has not shown what its kinds make of the skipped tests."""
    status = state.status()
    return sorted(status.expected_kinds) if status.ending or status.must_stop else []


def _walk_folders(order: SubmittedOptions) -> CollectedSuite:
    """What pytest finds here, without importing a test file."""
    suite = collect_suite(order.pytest_arguments(), imports=False, cwd_first=order.cwd_first)
    if suite.walk.needs_all:
        raise ShardctlError(
            f"{suite.walk.needs_all}, by a cache that a fleet's workers do not share",
            hint="leave it out; `--resume` runs what failed in an earlier run",
        )
    return suite
