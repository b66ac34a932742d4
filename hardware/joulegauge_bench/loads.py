"""The mains, and loads whose true energy is known."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass

_PULSE_RAD = math.radians(40)
MAX_STEPS = 200_000


def _pfc(angle: float) -> float:
    """Leads by 8°, with 13% of harmonics."""
    angle += math.radians(8)
    return math.sin(angle) + 0.12 * math.sin(3 * angle) + 0.05 * math.sin(5 * angle)


def _rectifier(angle: float) -> float:
    """Half-sine pulses 40° wide at the voltage's peaks, which gives a crest factor of 3."""
    half, from_peak = divmod(angle, math.pi)
    from_peak -= math.pi / 2
    if abs(from_peak) > _PULSE_RAD / 2:
        return 0.0
    return math.cos(from_peak * math.pi / _PULSE_RAD) * (-1 if half % 2 else 1)


SHAPES: dict[str, Callable[[float], float]] = {
    "resistive": math.sin,
    "pfc": _pfc,
    "rectifier": _rectifier,
    "inductive": lambda angle: math.sin(angle - math.acos(0.6)),
}


@dataclass(frozen=True, slots=True)
class Mains:
    volts: float = 120.0
    hz: float = 60.0
    wander: float = 0.0  # How far the voltage drifts, as a fraction.

    def level(self, time_s: float) -> float:
        """The voltage as a share of the nominal one."""
        if not self.wander:
            return 1.0
        return 1 + self.wander * (0.6 * math.sin(time_s / 4.3) + 0.4 * math.sin(time_s / 0.9 + 1))


class Load:
    """A demand for power that changes in steps, behind a supply that follows it with a lag."""

    def __init__(self, shape: str = "resistive", watts: float = 120.0, lag_s: float = 0.0) -> None:
        self.wave = SHAPES[shape]
        self.lag_s = lag_s
        angles = [(step + 0.5) * math.tau / 3600 for step in range(3600)]
        in_phase = sum(self.wave(angle) * math.sin(angle) for angle in angles) / len(angles)
        mean_square = sum(self.wave(angle) ** 2 for angle in angles) / len(angles)
        self.wave_scale = 1 / (math.sqrt(2) * in_phase)  # To amps, for one watt at one volt.
        self.power_factor = 1 / (self.wave_scale * math.sqrt(mean_square))
        self._times_s = [0.0]
        self._steps = [(watts, watts, 0.0)]  # The demand, and the draw and energy at its start.

    def step(self, time_s: float, watts: float) -> None:
        """Change the demand, at or after the last change."""
        if watts != self._steps[-1][0]:
            self._steps.append((watts, self.drawn_w(time_s), self._demanded_j(time_s)))
            self._times_s.append(time_s)
        if len(self._steps) > MAX_STEPS:
            del self._steps[: MAX_STEPS // 2], self._times_s[: MAX_STEPS // 2]

    def script(self, steps: Iterable[tuple[float, float]]) -> None:
        """Add steps of (seconds, watts)."""
        for time_s, watts in steps:
            self.step(time_s, watts)

    def drawn_w(self, time_s: float) -> float:
        """The power at the wall, at the nominal voltage and averaged over the cycle."""
        index = max(bisect_right(self._times_s, time_s) - 1, 0)
        demand_w, from_w, _ = self._steps[index]
        if not self.lag_s:
            return demand_w
        left = math.exp(min(self._times_s[index] - time_s, 0.0) / self.lag_s)
        return demand_w + (from_w - demand_w) * left

    def energy_j(self, start_s: float, end_s: float) -> float:
        """The truth: what was demanded, at the nominal voltage."""
        return self._demanded_j(end_s) - self._demanded_j(start_s)

    def _demanded_j(self, time_s: float) -> float:
        index = max(bisect_right(self._times_s, time_s) - 1, 0)
        demand_w, _, before_j = self._steps[index]
        return before_j + demand_w * (time_s - self._times_s[index])
