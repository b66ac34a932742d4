"""Fits the constants of equations 4 to 6 to kernels that were timed at every frequency."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

FITTED_SLOWDOWN = 0.05  # Equation 4 scales from here to other bounds.
_SATURATED = 0.9


@dataclass(frozen=True, slots=True)
class Timing:
    """One kernel. Its counter ratios are 0 where there are no counters."""

    name: str
    seconds: tuple[float, ...]  # At each step.
    misses_per_instruction: float
    instructions_per_cycle: float

    def intensity(self, speeds: Sequence[float]) -> float:
        """The share of its time that does not depend on the frequency."""
        stretched = (self.seconds[-1] / self.seconds[0] - 1) / (1 / speeds[-1] - 1)
        return min(max(1 - stretched, 0.0), 1.0)

    def beta(self, speeds: Sequence[float]) -> float:
        """The share of full speed at which it is just as much slower as the bound allows."""
        slowdowns = np.maximum.accumulate(np.array(self.seconds) / self.seconds[0] - 1)
        return 1 / float(np.interp(FITTED_SLOWDOWN, slowdowns, 1 / np.array(speeds)))


def fit_rule(timings: Sequence[Timing], speeds: Sequence[float]) -> tuple[float, float, float]:
    """k0, k1 and k2, or zeros if the counters say nothing of how the kernels slow down."""
    # Equation 5 is a straight line, which cannot follow an intensity that levels off at 1.
    mixed = [t for t in timings if t.intensity(speeds) < _SATURATED] or timings
    misses = np.array([[timing.misses_per_instruction] for timing in mixed])
    k1 = float(nnls(misses, np.array([timing.intensity(speeds) for timing in mixed]))[0][0])
    # A kernel that tolerates the lowest step does not show how much lower it could have gone.
    bounded = [t for t in timings if t.beta(speeds) > speeds[-1] + 1e-9] or timings
    ratios = np.array([(t.misses_per_instruction, -t.instructions_per_cycle) for t in bounded])
    reductions = np.array([(1 - timing.beta(speeds)) / FITTED_SLOWDOWN for timing in bounded])
    k0_k1, k0_k2 = map(float, nnls(ratios, reductions)[0])
    if not (k1 and k0_k1):
        return 0.0, 0.0, 0.0
    return k0_k1 / k1, k1, k0_k2 * k1 / k0_k1
