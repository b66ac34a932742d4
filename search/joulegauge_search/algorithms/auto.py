"""The default search: sweeps the most promising edits, then evolves and combines what worked."""

import math
import random
from collections import Counter, deque

from joulegauge_search.algorithms.base import Space
from joulegauge_search.algorithms.front import Front
from joulegauge_search.genome import Edit, Genome, Point, Score

_OWN_MOVES = ("vary", "combine", "remove", "retry")
_PRIORS = {"swap": 0.1, "copy": 0.1, "invert": 0.3, "remove": 0.3}  # Others start at 1.
_SWEEP_SHARE, _SWEEP_HEAD = 0.7, 150  # Evolution waits for the head, then takes turns with it.
_TRADE_OFF_SHARE = 0.3  # Of the effort, for points other than the recommended one.
_MEMORY = 0.995
_ATTEMPTS, _WANDER_AFTER = 3000, 100


def with_edit(genome: Genome, edit: Edit) -> Genome:
    """A genome with an edit added, in place of any that it would overwrite."""
    if edit.kind in ("swap", "copy"):
        return (*genome, edit)
    return (*(e for e in genome if e.line != edit.line or e.kind in ("swap", "copy")), edit)


class Auto:
    """Every candidate is a point of the front with a small change, so gains add up at once."""

    def __init__(
        self, space: Space, rng: random.Random, tolerance: float = 0.0, full_error: float = 1.0
    ) -> None:
        self._space, self._rng, self._tolerance, self._full_error = (
            space,
            rng,
            tolerance,
            full_error,
        )
        self.front = Front()
        self._sweep = deque(space.sweep())
        self._swept = 0
        self._tried: set[Genome] = set()
        self._judged: set[Edit] = set()
        self._failures: Counter[Edit] = Counter()
        self._helpful: dict[Edit, float] = {}  # Edits that passed, with the ratio that they gave.
        self._follow_ups: deque[tuple[Edit, float]] = (
            deque()
        )  # With the error of the parent to use.
        self._moves = (*space.operators, *_OWN_MOVES)
        self._origins: dict[Genome, tuple[str, Point]] = {}
        self._wins = dict.fromkeys(self._moves, 0.0)
        self._tries = dict.fromkeys(self._moves, 0.0)

    def ask(self) -> Genome | None:
        for attempt in range(_ATTEMPTS + len(self._sweep) + len(self._follow_ups)):
            move, parent, child = self._propose(wander=attempt > _WANDER_AFTER)
            if child not in self._tried and child != parent.genome:
                self._tried.add(child)
                self._origins[child] = move, parent
                return child
        return None

    def tell(self, genome: Genome, score: Score) -> None:
        self._tried.add(genome)
        move, parent = self._origins.pop(genome, ("", self._nearest(genome)))
        added = [edit for edit in genome if edit not in parent.genome]
        self._judged.update(added)
        self.front.add(genome, score)
        if move in self._tries:
            for other in self._moves:
                self._tries[other] *= _MEMORY
                self._wins[other] *= _MEMORY
            self._tries[move] += 1
            self._wins[move] += score.confirmed
        if len(added) == 1:
            self._learn(added[0], parent, score)

    def discard(self, genome: Genome) -> None:
        self.front.discard(genome)
        for edit in set(genome) - set(self._nearest(genome).genome):
            self._helpful.pop(edit, None)
            self._failures[edit] += 10

    def _nearest(self, genome: Genome) -> Point:
        edits = set(genome)
        return min(
            self.front.points, key=lambda point: len(edits.symmetric_difference(point.genome))
        )

    def _learn(self, edit: Edit, parent: Point, score: Score) -> None:
        if score.ratio is None or score.error is None:
            self._failures[edit] += 1
            return
        if score.change is not None and (score.confirmed or score.error <= parent.error):
            self._helpful[edit] = min(score.change, self._helpful.get(edit, math.inf))
        if not score.confirmed:
            return
        if (
            edit.kind in ("cap", "constant")
            and edit.argument > 1
            and score.error <= self._tolerance
        ):
            for argument in {edit.argument - 1, edit.argument // 2}:
                self._follow_ups.append((edit._replace(argument=argument), score.error))
        if score.error <= parent.error:  # A free gain belongs in every other point too.
            others = (p for p in self.front.points if p.error != score.error)
            self._follow_ups.extend((edit, p.error) for p in others if p.error < self._full_error)
        elif score.error < self._full_error:  # Savings multiply, and errors often do not add.
            apart = (p for p in self.front.points if all(e.line != edit.line for e in p.genome))
            mates = [p for p in apart if p.genome and p.error < self._full_error]
            self._follow_ups.extend((edit, p.error) for p in mates[-2:])

    def _propose(self, wander: bool) -> tuple[str, Point, Genome]:
        rng, best = self._rng, self.front.best(self._tolerance)
        head = self._swept < _SWEEP_HEAD
        if self._follow_ups and (self._follow_ups[0][1] <= self._tolerance or rng.random() < 0.3):
            edit, error = self._follow_ups.popleft()
            parent = self.front.best(error)
            return "", parent, with_edit(parent.genome, edit)
        if self._sweep and (head or rng.random() < _SWEEP_SHARE):
            edit, self._swept = self._sweep.popleft(), self._swept + 1
            # Errors that are spent early would crowd out gains that cost none.
            parent = self.front.best(0.0) if head else best
            rewritten = any(e.line == edit.line for e in parent.genome)
            return (
                "",
                parent,
                parent.genome
                if rewritten or edit in self._judged
                else with_edit(parent.genome, edit),
            )
        parent = best
        if rng.random() < _TRADE_OFF_SHARE:
            parent = rng.choice([p for p in self.front.points if p.error < self._full_error])
        weights = [
            (self._wins[m] + 0.2 * _PRIORS.get(m, 1)) / (self._tries[m] + 10) for m in self._moves
        ]
        move = rng.choices(self._moves, weights)[0]
        child = self._move(move, parent.genome)
        return move, parent, self._move(rng.choice(self._moves), child) if wander else child

    def _move(self, move: str, genome: Genome) -> Genome:
        rng = self._rng
        if move == "remove":
            dropped = rng.choice(genome) if genome else None
            return tuple(edit for edit in genome if edit != dropped)
        if move == "vary":
            pool = [e for e in (*genome, *genome, *self._spare(genome)[:8]) if e.argument]
            return with_edit(genome, self._space.vary(rng.choice(pool), rng)) if pool else genome
        if move == "retry":
            spare = self._spare(genome)
            return (
                with_edit(genome, spare[int(len(spare) * rng.random() ** 3)]) if spare else genome
            )
        if move == "combine":
            # Gains too small to measure one by one may be measurable together.
            mate = [edit for edit in rng.choice(self.front.points).genome if edit not in genome]
            pool = mate if mate and rng.random() < 0.5 else self._spare(genome)[:24]
            for edit in rng.sample(pool, min(len(pool), rng.randint(2, 6))):
                genome = with_edit(genome, edit)
            return genome
        drawn = self._space.draw(move, rng)
        if drawn is None or rng.random() > 0.2 ** self._failures[drawn]:
            return genome
        return with_edit(genome, drawn)

    def _spare(self, genome: Genome) -> list[Edit]:
        """Edits that have passed and that a genome lacks, the most helpful first."""
        lines = {edit.line for edit in genome}
        spare = (
            e
            for e, c in self._helpful.items()
            if c < 1 and e.line not in lines and self._failures[e] < 3
        )
        return sorted(spare, key=self._helpful.__getitem__)
