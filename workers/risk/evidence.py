"""Weighing what speaks for each test's failure: its past, its edits, and the code it reaches."""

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
_FAILED_LAST_TIME = 4.0
_EDITED_TEST = 2.0
_REACHES_FUNCTION = 1.0
_NAMED_AFTER_FUNCTION = 0.4
_EDITED_TEST_FILE = 0.3
_REACHES_FILE = 0.3
"""Where nothing closer is known: the change is in no function, or in one that no test reaches."""
_WAS_FLAKY = 0.1
_NAMED_AFTER_FILE = 0.1

_FADING = 0.3
"""What is left of a failure's weight after each later run of its test."""
_SHORTEST_WORD = 4
"""A shorter name is found in too many others."""
_MOST_WORDS = 50
_UPKEEP_SHARE = 0.02
"""This share of the traced tests is drawn in each run, so that no trace stays old for ever."""


@dataclass(frozen=True)
class RiskSources:
    root: Path
    reach: Path
    base: str | None
    """A commit. Without one, changes count from the last recorded run."""


def weigh_risks(sources: RiskSources, history: History, say: Callable[[str], None]) -> Risks:
    reach = load_reach(sources.reach)
    risks = Risks(traced=set(filter(None, reach.tests)))
    risks.outdated = {test for test in risks.traced if random.random() < _UPKEEP_SHARE}
    if history.is_empty:
        say("failures first: there is no history yet, so the tests run in the usual order")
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
    files, tests = show_count(len(changes), "file"), show_count(failed, "test")
    say(f"failures first: {files} changed since {base[:12]}, and {tests} failed lately")
    return risks


def _last_recorded_commit(top: Path, history: History) -> str | None:
    return find_commit(top, history.last_commit) if history.last_commit else None


def _add_reach(risks: Risks, changes: Mapping[str, set[str]], reach: ReachMap) -> None:
    for file, names in changes.items():
        is_explained = True
        for name in sorted(names):
            tests = reach.reaching(clean(file), [name]) if name != OUTSIDE_FUNCTIONS else []
            share_out(risks.by_test, tests, _REACHES_FUNCTION)
            risks.outdated.update(tests)
            is_explained &= bool(tests)
        if not is_explained:
            share_out(risks.by_test, reach.reaching(clean(file)), _REACHES_FILE)


def _add_neighbourhoods(risks: Risks) -> None:
    """Call while `by_test` holds only what the tests reach."""
    totals: dict[str, float] = defaultdict(float)
    for test, risk in risks.by_test.items():
        for scope in scopes_of(test):
            totals[scope] += risk
    sizes: Counter[str] = Counter()
    for function, cases in Counter(map(function_of, risks.traced) if totals else ()).items():
        sizes.update(dict.fromkeys(scopes_of(function), cases))
    risks.neighbourhoods = {scope: total / max(sizes[scope], 1) for scope, total in totals.items()}


def _add_edits(risks: Risks, changes: Mapping[str, set[str]], top: Path, root: Path) -> None:
    """Any changed file may hold tests. Only collection shows which do."""
    for path, names in changes.items():
        file = clean(os.path.relpath(top / path, os.path.realpath(root)))
        risks.edited[file] = _EDITED_TEST_FILE
        for name in names - {OUTSIDE_FUNCTIONS}:
            risks.edited["::".join([file, *name.split(".")])] = _EDITED_TEST


def _add_names(risks: Risks, changes: Mapping[str, set[str]]) -> None:
    """This is all that ties a test to compiled code, to data, or to another process."""
    words = {}
    for file, names in changes.items():
        path = PurePosixPath(clean(file))
        words[plain_name(path.parent.name if path.stem == "__init__" else path.stem)] = (
            _NAMED_AFTER_FILE
        )
        for name in sorted(names):
            # A special method's name says nothing, and its class's does.
            parts = [part for part in name.split(".") if not part.endswith("__")]
            words[plain_name(parts[-1] if parts else "")] = _NAMED_AFTER_FUNCTION
    telling = [word for word in words if len(word) >= _SHORTEST_WORD]
    risks.words = {word: words[word] for word in telling[:_MOST_WORDS]}


def _add_failures(risks: Risks, history: History) -> int:
    """Returns how many tests have a failure among their samples."""
    by_weight = defaultdict(list)
    for test, timing in history.profile.tests.items():
        if timing.outcomes.endswith((FAILED, FLAKY)):
            risks.failing.add(test)
        for outcome, weight in ((FAILED, _FAILED_LAST_TIME), (FLAKY, _WAS_FLAKY)):
            if outcome in timing.outcomes:
                runs_since = len(timing.outcomes) - 1 - timing.outcomes.rindex(outcome)
                by_weight[weight * _FADING**runs_since].append(test)
    for weight, tests in by_weight.items():
        share_out(risks.by_test, tests, weight)
    return len({test for tests in by_weight.values() for test in tests})
