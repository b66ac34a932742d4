"""What each edit has gained and cost so far, and so which would add most to a front."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from joulegauge_search.algorithms.front import Front
from joulegauge_search.genome import Edit, Genome, Point

_DOUBT = 0.6  # Each time that an edit disappoints, so much of its promise is left.
_RECOMMENDABLE = 3.0  # How much more a gain within the tolerance is worth.
_LARGEST_RATIO = 0.98  # Of an edit whose gain one run could tell from noise.


class Gain(NamedTuple):
    ratio: float  # The cost with the edit, over the cost without.
    error: float  # What it added.


class Addition(NamedTuple):
    worth: float  # Roughly the hypervolume that it should add.
    parent: Point
    edit: Edit


class Gains:
    """Expects savings to multiply, and errors to add as independent ones do."""

    def __init__(self, tolerance: float, full_error: float) -> None:
        self._tolerance, self._full_error = tolerance, full_error
        self._known: dict[Edit, Gain] = {}
        self._misses: Counter[Edit] = Counter()

    def note(self, edit: Edit, parent: Point, child: Point) -> None:
        """What a variant that works did, with one edit more than its parent."""
        added_error = math.sqrt(max(child.error**2 - parent.error**2, 0.0))
        gain = Gain(child.ratio / parent.ratio, added_error)
        if gain.ratio < 1 and child.error < self._full_error:
            self._known.setdefault(edit, gain)

    def disappointed(self, edit: Edit) -> None:
        self._misses[edit] += edit in self._known

    def forget(self, edit: Edit) -> None:
        self._known.pop(edit, None)

    def harmless(self, genome: Genome) -> list[Edit]:
        """Edits that added no error and that a genome lacks, the most helpful first."""
        lines = {edit.line for edit in genome}
        spare = (e for e, gain in self._known.items() if not gain.error and e.line not in lines)
        return sorted(spare, key=lambda e: (self._known[e].ratio - 1) * _DOUBT ** self._misses[e])

    def additions(self, front: Front, parents: Iterable[Point]) -> Iterator[Addition]:
        """Each edit that should take one of these points beyond the front."""
        clear = [(edit, gain) for edit, gain in self._known.items() if gain.ratio < _LARGEST_RATIO]
        for parent in parents:
            lines = {edit.line for edit in parent.genome}
            for edit, gain in clear:
                error = math.hypot(parent.error, gain.error)
                if edit.line in lines or error >= self._full_error:
                    continue
                worth = front.best(error).ratio - parent.ratio * gain.ratio
                worth *= (1 - error / self._full_error) * _DOUBT ** self._misses[edit]
                if worth > 0:
                    weight = _RECOMMENDABLE if error <= self._tolerance else 1.0
                    yield Addition(weight * worth, parent, edit)
