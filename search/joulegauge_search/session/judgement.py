"""From a search's leaders to a recommendation that has earned trust, in the time left."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from joulegauge.statistics import Ratio, compare_samples
from joulegauge_search.algorithms import minimise
from joulegauge_search.algorithms.front import Front, thinned
from joulegauge_search.algorithms.goa import single_line_edits
from joulegauge_search.config import Objective, Role
from joulegauge_search.evaluation.cases import Suite
from joulegauge_search.evaluation.inspection import Inspector, Samples, Verdict
from joulegauge_search.evaluation.trials import cost
from joulegauge_search.genome import Genome, Point

SEEN_ROLES: tuple[Role, ...] = ("train", "validate")
ALPHA = 0.01
SMALLEST_SAVING = 0.01  # Where code happens to lie in memory changes this much.
MOST_POINTS = 12
_ROUNDS, _HELD_OUT_ROUNDS, _OTHER_ROUNDS = range(6, 25), range(4, 12), range(4, 10)
_MOST_SAMPLES = 400
_MOST_CANDIDATES = 4
_WORTH_AN_ERROR = 0.8
_MINIMISING_SHARE, _FRONT_SHARE = 0.25, 0.2
_REBUILD_S = 0.1


@dataclass(slots=True)
class Finding:
    """What is known of one variant after the search. Each pair is the original's and its own."""

    genome: Genome
    search_ratio: float
    validation: Verdict
    examined: bool = True  # False if time ran out first.
    minimal: bool = False
    train: tuple[Samples, Samples] | None = None
    held_out: Verdict | None = None
    held_out_runs: tuple[Samples, Samples] | None = None


@dataclass(slots=True)
class Outcome:
    """The recommendation, or why there is none."""

    choice: Finding | None = None
    accepted: bool = False
    reason: str = "the search found no variant that was reliably better"
    others: list[Finding] = field(default_factory=list)
    fell_back: bool = False  # The leader failed validation, and a subset of its edits stood in.


class _OutOfTimeError(Exception):
    pass


class Judge:
    """Only `conclude` and `examine` run held-out workloads, and nothing is chosen after that."""

    def __init__(
        self,
        inspector: Inspector,
        suite: Suite,
        objective: Objective,
        algorithm: str,
        margin_s: float,
    ) -> None:
        self._inspector, self._suite, self._objective = inspector, suite, objective
        self._algorithm, self._margin_s = algorithm, margin_s
        self.tolerance = 0.0 if algorithm == "goa" else suite.error.tolerance
        self.say: Callable[[str], None] = lambda _: None

    def leader(self, front: Front) -> Point:
        """The cheapest acceptable point, unless one with no error comes close.

        A bound on error carries over to new inputs far less often than identical output does.
        """
        cheapest, exact = front.best(self.tolerance), front.best(0.0)
        close = exact.genome and cheapest.ratio > _WORTH_AN_ERROR * exact.ratio
        return exact if close and self._suite.with_role("held_out") else cheapest

    def reserve_s(self, front: Front, budget_s: float) -> float:
        """How much of the budget the judgement of this front needs."""
        best = self.leader(front)
        others = [point for point in front.points if point.genome and point != best]
        queries = len(best.genome) * (2 if self._algorithm in ("powergauge", "goa") else 0.6)
        minimising_s = queries * 2 * minimise.FEWEST_SAMPLES * self._round_s("train", best.ratio)
        front_s = sum(map(self._point_s, others[:MOST_POINTS]))
        final_s = self._final_s(best, _ROUNDS.start, _HELD_OUT_ROUNDS.start)
        ample_s = self._final_s(best, _ROUNDS.stop, _HELD_OUT_ROUNDS.stop)
        return (
            max(final_s, min(ample_s, 0.1 * budget_s))
            + min(minimising_s * (len(best.genome) > 1), _MINIMISING_SHARE * budget_s)
            + min(front_s, _FRONT_SHARE * budget_s)
        )

    def conclude(self, front: Front, end_s: float) -> Outcome:
        """Choose, minimise, compare afresh, and let the held-out workloads judge."""
        outcome, best = Outcome(), self.leader(front)
        others = thinned(
            [p for p in front.points if p.genome and p != best],
            MOST_POINTS - 1,
            self._suite.error.full_scale,
        )
        left_s = end_s - time.monotonic()
        front_s = min(sum(map(self._point_s, others)), 0.5 * left_s)
        acceptable = (p for p in front.confirmed.values() if p.genome and p.error <= self.tolerance)
        candidates = sorted(acceptable, key=lambda point: (point != best, point.ratio))
        for attempt in range(_MOST_CANDIDATES):
            if not candidates or (attempt and time.monotonic() + self._final_s(best, 6, 4) > end_s):
                break
            if self._try(candidates, outcome, end_s - front_s):
                break
        if outcome.choice is not None and outcome.accepted:
            self.say("judging on the held-out workloads")
            self._hold_out(outcome.choice, (end_s - front_s - time.monotonic()) * 0.8)
            self._accept(outcome, outcome.choice)
        for done, point in enumerate(others):
            self.say(f"examining point {done + 1} of {len(others)} on the front")
            share_s = (end_s - time.monotonic()) / (len(others) - done)
            finding = Finding(point.genome, point.ratio, Verdict("ok", point.error), examined=False)
            if end_s - time.monotonic() > 0.7 * self._point_s(point):
                finding = self.examine(point, time.monotonic() + share_s)
            outcome.others.append(finding)
        return outcome

    def examine(self, point: Point, end_s: float) -> Finding:
        """Validate, minimise and measure a point that is shown but not recommended."""
        finding = Finding(
            point.genome, point.ratio, self._inspector.check(point.genome, SEEN_ROLES, True)
        )
        if finding.validation.status == "ok":
            self._minimise(finding, finding.validation.error, end_s - 2 * self._point_s(point))
            seconds = 0.4 * (end_s - time.monotonic())
            finding.train = self._versus_original(finding.genome, "train", _OTHER_ROUNDS, seconds)
            self._hold_out(finding, seconds)
        return finding

    def _try(self, candidates: list[Point], outcome: Outcome, end_s: float) -> bool:
        """Take the next candidate as far as the fresh comparison. False if it proves flaky."""
        self.say("validating the leader")
        leader = candidates.pop(0)
        genome = leader.genome
        if not (verdict := self._inspector.check(genome, SEEN_ROLES, True)).within(self.tolerance):
            outcome.reason = f"the leader failed validation ({self._why(verdict)})"
            outcome.fell_back = True
            last_s = end_s - self._final_s(leader, _ROUNDS.start, _HELD_OUT_ROUNDS.start)
            genome = self._best_subset(genome, candidates, last_s)
            if not genome or not (
                verdict := self._inspector.check(genome, SEEN_ROLES, True)
            ).within(self.tolerance):
                return False
        finding = outcome.choice = Finding(genome, leader.ratio, verdict)
        ample_s = self._final_s(leader, _ROUNDS.stop, _HELD_OUT_ROUNDS.stop)
        least_s = self._final_s(leader, _ROUNDS.start, _HELD_OUT_ROUNDS.start)
        self._minimise(
            finding,
            self.tolerance,
            end_s - max(least_s, min(ample_s, 0.3 * (end_s - time.monotonic()))),
        )
        self.say("comparing with the original")
        seconds = 0.5 * (end_s - time.monotonic())
        finding.train = self._versus_original(finding.genome, "train", _ROUNDS, seconds)
        if not finding.train[1].verdict.within(self.tolerance):
            finding.validation = finding.train[1].verdict
            outcome.reason = f"the leader was flaky ({self._why(finding.validation)})"
            return False
        found = self._compare(finding.train)
        outcome.accepted = found.different and found.ratio < 1 - SMALLEST_SAVING
        if not outcome.accepted:
            outcome.reason = "in a fresh comparison, the leader was not reliably better"
        return True

    def _best_subset(self, genome: Genome, others: Sequence[Point], end_s: float) -> Genome:
        """Edits may pass alone and fail together, so grow subsets from both ends and race them."""

        def passes(subset: Genome) -> bool:
            ordered = tuple(edit for edit in genome if edit in subset)
            return time.monotonic() < end_s and self._inspector.check(
                ordered, SEEN_ROLES, False
            ).within(self.tolerance)

        self.say("looking for the edits that pass validation")
        found = {
            frozenset(minimise.passing_subset(order, passes)) for order in (genome, genome[::-1])
        }
        subsets = [tuple(edit for edit in genome if edit in subset) for subset in found if subset]
        for other in others[:_MOST_CANDIDATES]:
            if time.monotonic() < end_s and self._inspector.check(
                other.genome, SEEN_ROLES, False
            ).within(self.tolerance):
                subsets.append(other.genome)
                break
        if len(subsets) < 2:
            return subsets[0] if subsets else ()
        raced = self._inspector.sample(
            subsets, "train", False, range(2, 7), (end_s - time.monotonic()) / 4
        )
        costs = [min(self._costs(s)) if s.verdict.status == "ok" else math.inf for s in raced]
        return subsets[costs.index(min(costs))]

    def _minimise(self, finding: Finding, error_limit: float, end_s: float) -> None:
        """Drop edits that do nothing. If time runs out, those dropped so far stay dropped."""
        whole = single_line_edits(finding.genome) if self._algorithm == "goa" else finding.genome
        paper = self._algorithm in ("powergauge", "goa")
        error_limit = min(error_limit, finding.validation.error)
        smallest = [whole]

        def as_good(subset: Genome) -> bool:
            self.say(f"minimising: {len(smallest[-1])} of {len(whole)} edits left")
            if time.monotonic() > end_s:
                raise _OutOfTimeError
            good = (
                self._inspector.check(subset, ("train",), False).within(error_limit)
                and self._no_worse(whole, subset, end_s, hasty=not paper)
                and self._inspector.check(subset, SEEN_ROLES, False).within(error_limit)
            )
            smallest.extend([subset] * good)
            return good

        try:
            minimise.minimise(whole, as_good, singly=not paper)
            finding.minimal = True
        except _OutOfTimeError:
            finding.minimal = False
        if len(smallest) > 1:
            verdict = self._inspector.check(smallest[-1], SEEN_ROLES, True)
            if verdict.within(error_limit):
                finding.genome, finding.validation = smallest[-1], verdict
            else:
                finding.minimal = False

    def _no_worse(self, whole: Genome, subset: Genome, end_s: float, *, hasty: bool) -> bool:
        """The papers' test. `hasty` gives up on a clear loser before all the samples are in."""
        costs: tuple[list[float], list[float]] = ([], [])
        while not all(map(minimise.precise, costs)):
            if time.monotonic() + 10 * self._round_s("train", 1.0) > end_s:
                raise _OutOfTimeError
            batch = self._inspector.sample([whole, subset], "train", False, range(5, 5), 0)
            if len(costs[0]) >= _MOST_SAMPLES or any(s.verdict.status != "ok" for s in batch):
                return False
            for own, samples in zip(costs, batch, strict=True):
                own += self._costs(samples)
            if hasty and minimise.p_worse(*costs) < 0.005:
                return False
        return minimise.p_worse(*costs) >= minimise.ALPHA

    def _hold_out(self, finding: Finding, seconds: float) -> None:
        if self._suite.with_role("held_out"):
            finding.held_out = self._inspector.check(finding.genome, ("held_out",), True)
            if finding.held_out.status == "ok" and self._suite.measured("held_out"):
                pair = self._versus_original(finding.genome, "held_out", _HELD_OUT_ROUNDS, seconds)
                if pair[1].verdict.status == "ok":
                    finding.held_out_runs = pair
                if not pair[1].verdict.within(finding.held_out.error):
                    finding.held_out = pair[1].verdict

    def _accept(self, outcome: Outcome, finding: Finding) -> None:
        outcome.reason = ""
        if finding.held_out is not None and not finding.held_out.within(self.tolerance):
            outcome.reason = (
                f"the leader failed a held-out workload ({self._why(finding.held_out)})"
            )
        elif (
            finding.held_out_runs
            and self._compare(finding.held_out_runs, 0.05).low > 1 + SMALLEST_SAVING
        ):
            outcome.reason = "the leader was worse than the original on the held-out workloads"
        outcome.accepted = not outcome.reason

    def _versus_original(
        self, genome: Genome, role: Role, rounds: range, seconds: float
    ) -> tuple[Samples, Samples]:
        original, variant = self._inspector.sample([(), genome], role, True, rounds, seconds)
        return original, variant

    def _compare(self, pair: tuple[Samples, Samples], alpha: float = ALPHA) -> Ratio:
        return compare_samples(self._costs(pair[0]), self._costs(pair[1]), alpha)

    def _costs(self, samples: Samples) -> list[float]:
        return [cost(run, self._objective) for run in samples.runs]

    def _why(self, verdict: Verdict) -> str:
        too_large = f"{verdict.detail}: error {verdict.error:.3g}, over the tolerance".lstrip(": ")
        return too_large if verdict.status == "ok" else verdict.detail

    def _round_s(self, role: Role, ratio: float) -> float:
        cases = self._suite.measured(role)
        return sum(c.wall_s * ratio + c.check_s + 2 * self._margin_s + 0.002 for c in cases)

    def _final_s(self, point: Point, rounds: int, held_out_rounds: int) -> float:
        checks_s = sum(c.wall_s * point.ratio + c.check_s + 0.002 for c in self._suite.cases)
        turns: tuple[tuple[Role, int], ...] = (("train", rounds), ("held_out", held_out_rounds))
        rounds_s = sum(
            n * (self._round_s(role, 1.0) + self._round_s(role, point.ratio)) for role, n in turns
        )
        return 1.2 * (2 * checks_s + rounds_s) + 2 * _REBUILD_S

    def _point_s(self, point: Point) -> float:
        return self._final_s(point, _OTHER_ROUNDS.start, _HELD_OUT_ROUNDS.start)
