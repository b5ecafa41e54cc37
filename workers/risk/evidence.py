"""Estimating each test's risk of failing from its past, its edits, and the code it reaches."""

from __future__ import annotations

import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...durations.estimates.history import History
from ...durations.ids import function_of, scopes_of
from ...durations.reach import OUTSIDE_FUNCTIONS, ReachMap, load_reach
from ...durations.store.contents import FAILED, FLAKY
from ...durations.units import show_count
from ...scheduler.risks import Risks, plain_name, share_out
from ..runs.checkout import top_of_checkout
from ..text import clean
from .base import find_commit
from .changes import changes_since

# What each piece of evidence weighs. The tests that it points at share that weight.
# The weights are set by judgement: the more directly the evidence ties a test to a fault, the more
# it weighs. Only their ratios matter. Raising one starts its tests sooner, and delays all others.
_FAILED_LAST_TIME = 4.0
"""The strongest evidence: a test that has failed goes on failing until someone mends it."""
_EDITED_TEST = 2.0
"""An edited test certainly runs changed code, and may never have passed in this form."""
_REACHES_FUNCTION = 1.0
"""The test ran a function that has changed, though perhaps not the changed lines."""
_NAMED_AFTER_FUNCTION = 0.4
"""A matching name only suggests what a trace would show."""
_EDITED_TEST_FILE = 0.3
"""An edit in a test file leaves most of its tests as they were."""
_REACHES_FILE = 0.3
"""This applies to a change that is in no function, or in a function that no test reaches."""
_WAS_FLAKY = 0.1
"""A flaky test mostly passes, and its failure says little about the change."""
_NAMED_AFTER_FILE = 0.1
"""A file's name matches many tests that the change does not concern."""

_DECAY_PER_RUN = 0.3
"""What is left of a failure's weight after each later run of its test. After one pass a failure
weighs about as much as reaching a changed function, and after three as much as a file's name."""
_SHORTEST_WORD = 4
"""A shorter name is found in too many others."""
_MOST_WORDS = 50
"""Each word is looked for in every test's id, so a large change must not bring them all."""
_UPKEEP_SHARE = 0.02
"""This share of the traced tests is due again in each run, so that no trace stays old."""


@dataclass(frozen=True)
class RiskSources:
    """Where the evidence comes from, apart from the history."""

    root: Path
    reach: Path
    """The file that says which functions each test reaches."""
    base: str | None
    """A commit. Without one, changes count from the last recorded run."""


def weigh_risks(sources: RiskSources, history: History, note: Callable[[str], None]) -> Risks:
    """Gather all the evidence, and `note` in one line what it is based on."""
    reach = load_reach(sources.reach)
    risks = Risks(traced=set(filter(None, reach.tests)))
    risks.outdated = {test for test in risks.traced if random.random() < _UPKEEP_SHARE}
    if history.is_empty:
        note("failures first: there is no history yet, so the tests run in the usual order")
        return risks
    top = top_of_checkout(sources.root)
    base = sources.base or _last_recorded_commit(top, history) or "HEAD"
    changes = changes_since(top, base)
    risks.orders = True
    _add_reach(risks, changes, reach)
    _add_neighbourhoods(risks)
    _add_edits(risks, changes, top, sources.root)
    _add_names(risks, changes)
    failed = _add_failures(risks, history)
    files = show_count(len(changes), "file")
    tests = show_count(failed, "test")
    note(f"failures first: {files} changed since {base[:12]}, and {tests} failed lately")
    return risks


def _last_recorded_commit(top: Path, history: History) -> str | None:
    return find_commit(top, history.last_commit) if history.last_commit else None


def _add_reach(risks: Risks, changes: Mapping[str, set[str]], reach: ReachMap) -> None:
    """Add risk to the tests that reach a changed function, or else its file."""
    for path, names in changes.items():
        file = clean(path)
        has_unreached_change = OUTSIDE_FUNCTIONS in names
        for name in sorted(names - {OUTSIDE_FUNCTIONS}):
            tests = reach.reaching(file, [name])
            if not tests:
                has_unreached_change = True
                continue
            share_out(risks.by_test, tests, _REACHES_FUNCTION)
            risks.outdated.update(tests)
        if has_unreached_change:
            share_out(risks.by_test, reach.reaching(file), _REACHES_FILE)


def _add_neighbourhoods(risks: Risks) -> None:
    """Compute each scope's mean risk, which stands in for that of its untraced tests.

    Call this while `by_test` holds only the risk that `_add_reach` has added.
    """
    totals: dict[str, float] = defaultdict(float)
    for test, risk in risks.by_test.items():
        for scope in scopes_of(test):
            totals[scope] += risk
    if not totals:
        return
    cases_by_function = Counter(map(function_of, risks.traced))
    sizes: Counter[str] = Counter()
    for function, cases in cases_by_function.items():
        sizes.update(dict.fromkeys(scopes_of(function), cases))
    risks.neighbourhoods = {scope: total / max(sizes[scope], 1) for scope, total in totals.items()}


def _add_edits(risks: Risks, changes: Mapping[str, set[str]], top: Path, root: Path) -> None:
    """Mark every changed file and function as edited. Only collection shows which are tests."""
    for path, names in changes.items():
        file = clean(os.path.relpath(top / path, os.path.realpath(root)))
        risks.edited[file] = _EDITED_TEST_FILE
        for name in names - {OUTSIDE_FUNCTIONS}:
            risks.edited["::".join([file, *name.split(".")])] = _EDITED_TEST


def _add_names(risks: Risks, changes: Mapping[str, set[str]]) -> None:
    """Note the names of what has changed, so that tests which are named after it get some risk.

    A name is all that ties a test to compiled code, to data, or to another process.
    """
    weights = {}
    for file, names in changes.items():
        path = PurePosixPath(clean(file))
        module = path.parent.name if path.stem == "__init__" else path.stem
        weights[plain_name(module)] = _NAMED_AFTER_FILE
        for name in sorted(names):
            # A special method's name says nothing, and its class's does.
            parts = [part for part in name.split(".") if not part.endswith("__")]
            if parts:
                weights[plain_name(parts[-1])] = _NAMED_AFTER_FUNCTION
    long_words = [word for word in weights if len(word) >= _SHORTEST_WORD]
    risks.words = {word: weights[word] for word in long_words[:_MOST_WORDS]}


def _add_failures(risks: Risks, history: History) -> int:
    """Add risk to the tests that have failed or been flaky lately, and return their number."""
    by_weight = defaultdict(list)
    for test, timing in history.profile.tests.items():
        if timing.outcomes.endswith((FAILED, FLAKY)):
            risks.failing.add(test)
        for outcome, weight in ((FAILED, _FAILED_LAST_TIME), (FLAKY, _WAS_FLAKY)):
            if outcome in timing.outcomes:
                runs_since = len(timing.outcomes) - 1 - timing.outcomes.rindex(outcome)
                by_weight[weight * _DECAY_PER_RUN**runs_since].append(test)
    failed: set[str] = set()
    for weight, tests in by_weight.items():
        share_out(risks.by_test, tests, weight)
        failed.update(tests)
    return len(failed)
