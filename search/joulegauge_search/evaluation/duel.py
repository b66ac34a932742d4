"""Decides, from paired runs and as early as it can, whether a challenger beats a leader."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

SMALLEST_GAIN = 0.005
_FEWEST_PAIRS, _MOST_PAIRS = 3, 12
_Z = 3.0  # Thousands of challengers are tried, so one in twenty would crown many by luck.
_QUIETEST, _ASSUMED = 0.003, 0.02


class Referee:
    """Works on logarithms of the challenger's cost over the leader's, and learns their scatter."""

    def __init__(self) -> None:
        self._steps: deque[float] = deque([_ASSUMED] * 3, maxlen=60)

    @property
    def scatter(self) -> float:
        """The standard deviation of one pair, from differences between successive ones."""
        return max(statistics.median(self._steps) / (0.6745 * math.sqrt(2)), _QUIETEST)

    def worth_a_duel(self, first: float) -> bool:
        """Whether one run against the leader's recent ones is promising."""
        return first < -max(SMALLEST_GAIN, 0.5 * min(self.scatter, 0.05))

    def verdict(self, pairs: Sequence[float]) -> bool | None:
        """True if the challenger has won, False if it has lost, and None for another pair."""
        count, middle = len(pairs), statistics.median(pairs)
        if count > 1:
            self._steps.append(abs(pairs[-1] - pairs[-2]))
        doubt = self.scatter / math.sqrt(count)
        if count >= _FEWEST_PAIRS and middle < -max(SMALLEST_GAIN, _Z * doubt):
            return True
        needed = max(SMALLEST_GAIN, _Z * self.scatter / math.sqrt(_MOST_PAIRS))
        return False if count >= _MOST_PAIRS or middle - doubt > -needed else None
