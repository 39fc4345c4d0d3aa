"""The ratio of two means, with its 95% interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_CONFIDENCE = 0.95


class Ratio(NamedTuple):
    estimate: float | None = None
    low: float | None = None
    high: float | None = None


def ratio_of_means(base: Sequence[float], new: Sequence[float]) -> Ratio:
    """Welch's interval on the logarithm of the ratio. It needs two samples a side."""
    sides = [np.asarray(side, dtype=float) for side in (base, new)]
    if not all(side.mean() > 0 for side in sides):
        return Ratio()
    estimate = float(sides[1].mean() / sides[0].mean())
    if min(map(len, sides)) < 2:
        return Ratio(estimate)
    variances = [float(np.var(side / side.mean(), ddof=1)) / len(side) for side in sides]
    total = sum(variances)
    if total < 1e-24:
        return Ratio(estimate, estimate, estimate)
    freedom = total**2 / sum(variance**2 / (len(side) - 1) for variance, side in zip(variances, sides, strict=True))
    factor = math.exp(student_t(round(freedom, 2)) * math.sqrt(total))
    return Ratio(estimate, estimate / factor, estimate * factor)


@lru_cache(maxsize=4096)
def student_t(freedom: float) -> float:
    """The two-sided critical value. With t = sqrt(freedom) tan(a), the density is a power of cos(a) on [0, pi/2]."""
    edges = np.linspace(0, np.pi / 2, 4001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(float(np.interp(_CONFIDENCE * mass[-1], mass, edges[1:])))
