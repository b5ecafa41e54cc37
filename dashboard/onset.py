"""Finding the sample at which a series of times stepped up, and stayed up."""

from __future__ import annotations

import math
from statistics import median

from ..durations.trend.updating import LEAST_RATIO, LEAST_SECONDS

_BASELINE_SAMPLES = 6
"""A step is measured against this many samples before it."""
_LEAST_RATIO_TO_ONE_SAMPLE = 1.8
"""One earlier sample says nothing about the noise, so the step must be above `LEAST_RATIO`."""
_LEAST_DEVIATIONS = 4
"""The step must be this many times the baseline's median deviation, so that noise is no step."""
_LEAST_RATIO_TO_HIGHEST = 1.1
"""Every slow sample must be this far above the baseline's samples, and not just their median."""


def find_onset(seconds: list[float], adjusted: list[float]) -> int | None:
    """Return the index of the first slow sample, or None if there is no lasting step.

    `adjusted` holds the same samples, each divided by its machine's pace. The step must show in
    both lists: on a faster machine a test that sleeps rises when adjusted, but has not slowed down.
    """
    steps = []
    for index in range(1, len(seconds)):
        if _is_step(seconds, index) and _is_step(adjusted, index):
            steps.append(index)

    def scatter_of_both_sides(index: int) -> float:
        return _scatter(adjusted[:index]) + _scatter(adjusted[index:])

    return min(steps, key=scatter_of_both_sides, default=None)


def baseline(values: list[float], onset: int) -> list[float]:
    """Return the last few values before the index `onset`."""
    return values[:onset][-_BASELINE_SAMPLES:]


def _is_step(seconds: list[float], index: int) -> bool:
    """Return whether every sample from `index` on is clearly slower than those before."""
    before = baseline(seconds, index)
    after = seconds[index:]
    usual = median(before)
    noise = median(abs(sample - usual) for sample in before)
    least_ratio = LEAST_RATIO if len(before) > 1 else _LEAST_RATIO_TO_ONE_SAMPLE
    least_rise = max(LEAST_SECONDS, usual * (least_ratio - 1), noise * _LEAST_DEVIATIONS)
    # One earlier spike, such as from a cold cache, must not hide a rise that has lasted.
    ignores_one_spike = len(before) > 2 and len(after) > 1
    highest = sorted(before)[-2] if ignores_one_spike else max(before)
    return min(after) >= max(usual + least_rise, highest * _LEAST_RATIO_TO_HIGHEST)


def _scatter(seconds: list[float]) -> float:
    """Return how far the samples lie from their median in all, on a logarithmic scale."""
    logarithms = [math.log(max(sample, 1e-6)) for sample in seconds]
    centre = median(logarithms)
    return sum(abs(value - centre) for value in logarithms)
