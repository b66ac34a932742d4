"""The Pareto front of energy and error, and the area that it dominates."""

from collections.abc import Iterable, Sequence

from joulegauge_search.genome import ORIGINAL, Genome, Point, Score


def non_dominated(points: Iterable[Point]) -> tuple[Point, ...]:
    """The points that no other beats on both counts, by rising error."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.error, point.ratio, len(point.genome))):
        if not front or point.ratio < front[-1].ratio:
            front.append(point)
    return tuple(front)


def hypervolume(points: Sequence[Point], full_error: float) -> float:
    """The share of the space from 0 to 100% energy and error that the points dominate."""
    import moocore

    inside = [
        (p.ratio, p.error / full_error) for p in points if p.ratio < 1 and p.error < full_error
    ]
    return float(moocore.hypervolume(inside, ref=[1.0, 1.0])) if inside else 0.0


def thinned(front: Sequence[Point], count: int, keep: Iterable[Point] = ()) -> list[Point]:
    """At most so many points, dropping those that save the least over the one before."""
    points, kept = list(front), set(keep)
    while len(points) > count:
        steps = zip(points, [ORIGINAL, *points], strict=False)
        points.remove(min(steps, key=lambda s: (s[0] in kept, s[1].ratio - s[0].ratio))[0])
    return points


class Front:
    """The variants that have earned a lead. Those overtaken are kept, in case a leader is flaky."""

    def __init__(self) -> None:
        self.confirmed = {ORIGINAL.genome: ORIGINAL}
        self.points: tuple[Point, ...] = (ORIGINAL,)

    def add(self, genome: Genome, score: Score) -> None:
        if score.confirmed and score.ratio is not None and score.error is not None:
            self.confirmed[genome] = Point(genome, score.ratio, score.error)
            self.points = non_dominated([*self.points, self.confirmed[genome]])

    def discard(self, genome: Genome) -> None:
        self.confirmed.pop(genome, None)
        self.points = non_dominated(self.confirmed.values())

    def best(self, tolerance: float) -> Point:
        """The cheapest point whose error is acceptable."""
        return [point for point in self.points if point.error <= tolerance][-1]
