"""Finding a run in Redis, creating it, or starting a further attempt at it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from ...durations.errors import ShardctlError, Warn, quote
from ...durations.estimates.history import History
from ...scheduler.planning.share import Sharding, Share
from ...scheduler.results.runs import LOCAL_PREFIX
from ...scheduler.results.verdict import ExitCode, Verdict, judge
from ..pool.intake import together
from ..pool.job import WeighRisks
from ..pool.survey import CollectedSuite, survey
from ..runs.journal import Identity, first_line, plan_fields
from .fitness import difference, other_order
from .link import Link
from .log_reader import read_run
from .records import Estimates, Order, Spec
from .run_state import RunState, attempts_of, part_of


@dataclass(frozen=True)
class SubmitRequest:
    order: Order
    identity: Identity
    sharding: Sharding
    history: Callable[[Warn], History]
    join: bool = False
    resume: bool = False
    kinds: frozenset[str] = frozenset()
    """Those of the workers that a joining job brings."""
    weigh_risks: WeighRisks | None = None


class Submission:
    def __init__(self, link: Link, request: SubmitRequest, note: Callable[[str], None]) -> None:
        self._link, self._request, self._note = link, request, note
        self._found = _walk(request.order)
        self.hello = self._found.hello
        self._code = request.identity.code
        self._lead = lead = first_line(request.identity)
        moment = datetime.fromtimestamp(lead.time, UTC)
        lead.run = lead.run or f"{LOCAL_PREFIX}{moment:%Y%m%d-%H%M%S}-{lead.writer[:6]}"

    def attempts(self) -> list[RunState]:
        """The run's attempts, oldest first. The last is new if this request calls for one."""
        chain = self._chain()
        if not chain or chain[-1].standing().phase == "gone":
            if self._request.resume and not self._request.join:
                raise ShardctlError(
                    f"Redis at {self._link.address} has no run {quote(self._lead.run)} to resume",
                    hint="give the same --run-id and --suite as before, or leave out --resume",
                )
            created = self._create(chain, None, set())
        else:
            created = self._go_on(chain) or self._try_skipped(chain)
        chain = self._chain()
        if not chain:
            raise self._link.lost_run()
        if not created:
            self._check(chain[-1].spec)
            self._note(f"attached to run {self._lead.run}")
        return chain

    def comes_too_late(self, chain: list[RunState]) -> bool:
        """Whether the run has passed without any worker of this job's kind."""
        if not self._request.kinds or chain[-1].standing().phase != "done":
            return False
        latest, tried = chain[-1].spec.lead, set[str]()
        for state in chain:
            seen = state.standing()
            if seen.phase == "done" and state.spec.lead.has_same_code(latest):
                tried.update(seen.kinds)
        if self._request.kinds <= tried:
            return False
        return judge(read_run(chain, self._request.identity.runs)).code == ExitCode.PASSED

    def _try_skipped(self, chain: list[RunState]) -> bool:
        """Start an attempt at what the others have skipped, or have not collected."""
        if not self.comes_too_late(chain):
            return False
        self._check(chain[-1].spec)
        verdict = judge(read_run(chain, self._request.identity.runs))
        done = {test for test, result in verdict.results.items() if result.outcome != "skipped"}
        return self._create(chain, verdict, done)

    def _warn(self, message: str) -> None:
        self._note(f"warning: {message}")

    def _chain(self) -> list[RunState]:
        part = part_of(self._lead.suite, self._request.sharding.lane)
        return attempts_of(self._link, self._lead.run).get(part, [])

    def _go_on(self, chain: list[RunState]) -> bool:
        """Start an attempt at what failed or has no result, if that is asked for and needed."""
        spec, request = chain[-1].spec, self._request
        wanted = request.resume or self._lead.ci_attempt > spec.lead.ci_attempt
        if not wanted or chain[-1].standing().phase != "done":
            return False
        changed = difference(spec, self.hello.walk, self._code)
        ours, theirs = self.hello.walk, spec.walk
        same_tests = (ours.selection, ours.own_options) == (theirs.selection, theirs.own_options)
        if not (request.resume and same_tests):
            self._check(spec)
        verdict = judge(read_run(chain, request.identity.runs))
        if verdict.code == ExitCode.PASSED and not changed:
            return False
        if changed:
            self._note(f"{changed}, so all tests run again")
        return self._create(chain, verdict, set() if changed else verdict.settled_tests)

    def _check(self, spec: Spec) -> None:
        """Another suite's verdict, or that of other code, must not pass for this one's."""
        reason = difference(spec, self.hello.walk, self._code)
        if reason := reason or other_order(spec, self._request.order):
            raise ShardctlError(
                f"the run {quote(spec.lead.run)} exists, and {reason}",
                hint="give each run its own --run-id, and each suite of a pipeline a --suite",
            )

    def _create(self, chain: list[RunState], earlier: Verdict | None, done: set[str]) -> bool:
        """`done` has the tests that need not run again."""
        request, walk = self._request, self.hello.walk
        order = request.order
        share = Share(request.sharding, request.history(self._warn), walk)
        share.settle(survey(order.pytest_arguments()).collections if share.must_collect else ())
        plan = share.plan
        if share.history.entangled or request.sharding.collect_all:
            order = replace(order, collect_all=True)
        # Nothing is predicted, since the workers are not known yet.
        fields = plan_fields(share, self._lead) | {"predicted": 0.0, "lower_bound": 0.0}
        lead = replace(self._lead, **fields)
        if earlier is not None:
            before = earlier.run.started
            lead.resumed, lead.environment = True, before.environment
            lead.ci_attempt = max(lead.ci_attempt, before.ci_attempt)
            lead.time = max(lead.time, before.time + 1e-3)  # Another machine's clock set that.
            lead.job = before.job  # Any job of a fleet may be the one that goes on with it.
        spec = Spec(
            order=order,
            lead=lead,
            walk=walk,
            walked=share.walked(),
            maxfail=self.hello.maxfail,
            together=together(self.hello.dist, order.keep),
            joined=request.join,
            contents=self._code.contents,
            expected_kinds=_kinds_left_over(chain[-1]) if earlier else [],
            measures_coverage=self.hello.measures_coverage,
            lanes=replace(plan, shards=[replace(plan.shards[0], tests=[])])
            if plan.rules.lane
            else None,
        )
        state = RunState(self._link, lead.writer)
        risks = request.weigh_risks(share.history, self._note) if request.weigh_risks else None
        if not state.create(spec, Estimates(share.suite, done, risks), chain):
            return False
        if not (share.files or self._found.errors):
            state.end()
        resumed = f": {len(done):,} tests need not run again" if earlier else ""
        self._note(f"{'resuming' if earlier else 'submitted'} run {lead.run}{resumed}")
        return True


def _kinds_left_over(state: RunState) -> list[str]:
    """An attempt that was cut short has not shown what its kinds make of the skipped tests."""
    seen = state.standing()
    return sorted(seen.expected_kinds) if seen.ending or seen.must_stop else []


def _walk(order: Order) -> CollectedSuite:
    """What pytest finds here, without importing a test file."""
    found = survey(order.pytest_arguments(), imports=False, cwd_first=order.cwd_first)
    if found.walk.needs_all:
        raise ShardctlError(
            f"{found.walk.needs_all}, by a cache that a fleet's workers do not share",
            hint="leave it out; `--resume` runs what failed in an earlier run",
        )
    return found
