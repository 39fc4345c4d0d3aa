"""Whether two sets of launches differ: the ratio of their means with its interval, and a rise in a share of errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

# Saved launches cannot show how far the machine drifted between two sets, so a margin is assumed. It grows with their
# spread, since a machine that is steady within each set is likely to be steady between them. benchmarks/gate.py has the
# rates that these two figures give.
_DRIFT_IN_DEVIATIONS = 3
_MOST_DRIFT = 0.1


class Ratio(NamedTuple):
    estimate: float | None = None
    low: float | None = None
    high: float | None = None


def ratio_of_means(base: Sequence[float], new: Sequence[float], confidence: float = 0.95) -> Ratio:
    """Welch's interval on the logarithm of the ratio. It needs two samples a side."""
    sides = [np.asarray(side, dtype=float) for side in (base, new)]
    if not all(len(side) and side.mean() > 0 for side in sides):
        return Ratio()
    estimate = float(sides[1].mean() / sides[0].mean())
    if min(map(len, sides)) < 2:
        return Ratio(estimate)
    return _around(estimate, _margin([side / side.mean() for side in sides], confidence))


def ratio_of_pairs(base: Sequence[float], new: Sequence[float], confidence: float = 0.95) -> Ratio:
    """The geometric mean of each pair's ratio. Whatever slowed both launches of a pair cancels."""
    if not base or min(*base, *new) <= 0:
        return ratio_of_means(base, new, confidence)
    logs = np.log(np.divide(new, base))
    estimate = math.exp(logs.mean())
    return _around(estimate, _margin([logs], confidence)) if len(logs) > 1 else Ratio(estimate)


def with_drift(ratio: Ratio, base: Sequence[float], new: Sequence[float]) -> Ratio:
    """The interval of `ratio_of_means`, widened for sets that were made one after the other."""
    if ratio.estimate is None or ratio.high is None:
        return ratio
    deviation = math.sqrt(sum(np.var(side, ddof=1) / np.mean(side) ** 2 for side in (base, new)) / 2)
    drift = min(_DRIFT_IN_DEVIATIONS * deviation, _MOST_DRIFT)
    return _around(ratio.estimate, math.hypot(math.log(ratio.high / ratio.estimate), drift))


def has_share_risen(base: Sequence[tuple[int, int]], new: Sequence[tuple[int, int]], confidence: float) -> bool:
    """Each launch gives its errors and its calls. The rise must be more than chance among calls and among launches."""
    (errors, calls), (new_errors, new_calls) = (np.sum(side, axis=0) for side in (base, new))
    pooled, weight = (errors + new_errors) / (calls + new_calls), 1 / calls + 1 / new_calls
    chance = NormalDist().inv_cdf((1 + confidence) / 2) * math.sqrt(max(pooled * (1 - pooled), 0) * weight)
    if new_errors / new_calls - errors / calls - weight / 2 <= chance:  # half an error is the continuity correction
        return False
    shares = [np.array([errors / calls for errors, calls in side]) for side in (base, new)]
    varying = [side for side in shares if len(side) > 1]
    return bool(shares[1].mean() - shares[0].mean() > _margin(varying, confidence))


@lru_cache(maxsize=4096)
def student_t(freedom: float, confidence: float = 0.95) -> float:
    """The two-sided critical value. With t = sqrt(freedom) tan(a), the density is a power of cos(a) on [0, pi/2]."""
    edges = np.linspace(0, np.pi / 2, 4001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(float(np.interp(confidence * mass[-1], mass, edges[1:])))


def _margin(samples: Sequence[np.ndarray], confidence: float) -> float:
    """Of the sum or the difference of their means."""
    variances = [float(np.var(sample, ddof=1)) / len(sample) for sample in samples]
    if (total := sum(variances)) < 1e-24:
        return 0
    freedom = total**2 / sum(part**2 / (len(sample) - 1) for part, sample in zip(variances, samples, strict=True))
    return student_t(round(freedom, 2), confidence) * math.sqrt(total)


def _around(estimate: float, margin: float) -> Ratio:
    factor = math.exp(min(margin, 20))  # two launches at a high confidence say nothing, and must not overflow
    return Ratio(estimate, estimate / factor, estimate * factor)
