"""Scores a genome: builds it, checks it, measures it, and makes it earn any lead that it claims."""

import contextlib
import math
import statistics
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from joulegauge import Measurement, Meter, open_meter
from joulegauge_search.assembly.capture import Capture
from joulegauge_search.assembly.rebuild import BuildError
from joulegauge_search.config import SearchSettings
from joulegauge_search.evaluation.baseline import original_failed, store_of
from joulegauge_search.evaluation.cases import Case, Suite
from joulegauge_search.evaluation.duel import Referee
from joulegauge_search.evaluation.runner import PATIENT, Runner
from joulegauge_search.evaluation.trials import RejectedError, Trial, Trials, cost, measured_score
from joulegauge_search.evaluation.variants import Builder, Variant
from joulegauge_search.genome import ORIGINAL, Genome, Point, Score, Status

_ALLOWANCE = 2.0
_REMEMBERED = 200_000
_FRESH_FOR_RUNS, _FRESH_FOR_S = 30, 0.5  # How long a leader's timing stands before another.
_JUMP, _DOUBTED_AGE = 1.08, 0.25
_FLAKY_RUNS, _FLAKY_FOR_S = 30, 0.06
_BEHIND = 1 + 1e-9  # Keeps a variant that has not won just behind the leader.


@dataclass(frozen=True, slots=True)
class Job:
    """A genome to score, and what the search knows so far."""

    genome: Genome
    leaders: tuple[Point, ...] = ()  # With none, the variant is only checked and measured.
    screen: bool = False  # Use the model in place of the meter.
    screened: Score | None = None  # What the model said, now to be confirmed.
    validate: bool = False  # A winner must pass the validation workloads too.
    promoted: frozenset[str] = frozenset()  # Validation workloads that have joined the training.
    time_left_s: float = math.inf
    runs: int = 1


@dataclass(slots=True)
class _Timing:
    costs: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    taken_s: float = 0.0
    life_s: float = _FRESH_FOR_S

    @property
    def cost(self) -> float:
        return statistics.median_low(self.costs)

    def age(self) -> float:
        return (time.monotonic() - self.taken_s) / self.life_s

    def add(self, found: float, took_s: float) -> None:
        if self.costs and (self.age() > 2 or not 1 / _JUMP < found / self.cost < _JUMP):
            self.costs.clear()
        self.costs.append(found)
        self.taken_s, self.life_s = time.monotonic(), max(_FRESH_FOR_RUNS * took_s, _FRESH_FOR_S)


class _LeaderFailedError(Exception):
    def __init__(self, genome: Genome) -> None:
        self.genome = genome


class Evaluator:
    """One process's builder, sandboxes and meter. It runs one thing at a time."""

    def __init__(
        self, captured: Capture, suite: Suite, settings: SearchSettings, meter: Meter
    ) -> None:
        self.captured, self.suite, self.meter = captured, suite, meter
        # Opened before any sandbox, since counters follow only processes that start later.
        self.model = meter if meter.info.covers == "process" else open_meter("model")
        self.objective = settings.objective
        self.builder = Builder(captured)
        self.runner = Runner(captured, suite, store_of(captured), settings.cpus)
        self.trials = Trials(self.runner)
        self._train, self._measured = suite.with_role("train"), suite.measured("train")
        self._validation = [replace(case, measure=False) for case in suite.with_role("validate")]
        self._seen: OrderedDict[str, Score] = OrderedDict()
        self._timings: dict[tuple[Genome, bool], _Timing] = {}
        self._referees = {False: Referee(), True: Referee()}

    def close(self) -> None:
        self.runner.close()
        if self.model is not self.meter:
            self.model.close()

    def score(self, job: Job) -> Score:
        """A failed variant gets a status. A meter fault raises."""
        # The build is inside the lock, or it would land in another process's measurement.
        with contextlib.nullcontext() if job.screen else self.meter.exclusive():
            try:
                variant = self.builder.build(job.genome, False)
            except BuildError as error:
                return Score("build_failed", detail=str(error)[-300:])
            known = self._seen.get(variant.code)
            if known is not None and job.screened is None and job.runs == 1:
                return _repeated(known, job)
            score = self._score(job, variant)
        score = replace(score, code=variant.code, ran=True, patched=variant.patched)
        if score.unmasked is None:
            self._seen[variant.code] = score
            if len(self._seen) > _REMEMBERED:
                self._seen.popitem(last=False)
        return score

    def _score(self, job: Job, variant: Variant) -> Score:
        meter = self.model if job.screen else self.meter
        deadline_s = time.monotonic() + job.time_left_s
        if not self._timings:
            self._leader_cost((), job.screen)  # This also scales the time limits to the machine.
        try:
            first = self._first_trial(job, variant, meter)
        except RejectedError as rejected:
            status = "overfit" if rejected.case.role == "validate" else rejected.status
            return _failure("flaky" if job.screened else status, rejected)
        assert first.total is not None
        totals, error = [first.total], first.error
        leader = _leader_for(job.leaders, error)
        try:
            totals += (self._again(variant, meter, first) for _ in range(job.runs - 1))
            costs = [cost(total, self.objective) for total in totals]
            own = statistics.fmean(costs)
            change = own / self._leader_cost(leader.genome, job.screen, own)
            promising = job.screened or self._referees[job.screen].worth_a_duel(math.log(change))
            won = False
            if job.leaders and promising and variant.code != "original":
                won, change = self._duel(variant, first, leader, job.screen, totals, deadline_s)
            if won:
                self._shake(variant, first)
            if won and job.validate:
                try:
                    checked = self.trials.run(variant.binary, self._validation)
                except RejectedError as rejected:
                    return _failure("overfit", rejected)
                tolerance = self.suite.error.tolerance
                caught = checked.worst if error <= tolerance < checked.error else ""
                error = max(error, checked.error)
                if (rival := _leader_for(job.leaders, error)) != leader:
                    leader = rival
                    won, change = self._duel(variant, first, leader, job.screen, totals, deadline_s)
            else:
                caught = ""
            ratio = leader.ratio * change
            if won and leader.genome:
                # A chain of wins would compound their luck, so go back to the original.
                direct = statistics.median(cost(total, self.objective) for total in totals)
                ratio = min(direct / self._leader_cost((), job.screen), leader.ratio / _BEHIND)
            model_change = None
            if job.screened:  # Afresh, since the leader may have changed since the screening.
                modelled = cost(self._again(variant, self.model, first), self.objective)
                model_change = modelled / self._time_leader(leader.genome, True)
        except RejectedError as rejected:
            return _failure("flaky", rejected)
        except _LeaderFailedError as failed:
            return Score("flaky", unmasked=failed.genome)
        if job.leaders and not won:
            ratio = max(ratio, leader.ratio * _BEHIND)
        found = {"ratio": ratio, "change": change, "model_change": model_change}
        return replace(measured_score(totals, error), **found, confirmed=won, workload=caught)

    def _first_trial(self, job: Job, variant: Variant, meter: Meter) -> Trial:
        cases = [*self._train, *(c for c in self._validation if c.name in job.promoted)]
        if job.screened:
            trial = self.trials.run(variant.binary, self._measured, meter)
            return Trial(max(trial.error, job.screened.error or 0.0), "", trial.total)
        # Most variants fail, and waiting for a slow meter would cost more than running twice.
        if sum(case.wall_s for case in self._measured) < 2 * meter.margin_s * len(self._measured):
            trial = self.trials.run(variant.binary, cases, None, _ALLOWANCE)
            with contextlib.suppress(RejectedError):
                return Trial(
                    trial.error, "", self.trials.run(variant.binary, self._measured, meter).total
                )
        return self.trials.run(variant.binary, cases, meter, _ALLOWANCE)

    def _again(self, variant: Variant, meter: Meter, first: Trial) -> Measurement:
        total = self._repeat(variant, self._measured, meter, first).total
        assert total is not None
        return total

    def _repeat(
        self, variant: Variant, cases: Sequence[Case], meter: Meter | None, first: Trial
    ) -> Trial:
        trial = self.trials.run(variant.binary, cases, meter)
        if trial.error > first.error * _BEHIND:
            case = next(case for case in cases if case.name == trial.worst)
            raise RejectedError("flaky", case, "its error changes from run to run")
        return trial

    def _shake(self, variant: Variant, first: Trial) -> None:
        """Repeat the quickest workload, since a variant may depend on where memory is mapped."""
        quickest = min(self._train, key=lambda case: case.wall_s)
        for _ in range(min(_FLAKY_RUNS, int(_FLAKY_FOR_S / quickest.wall_s))):
            self._repeat(variant, [quickest], None, first)

    def _duel(
        self,
        variant: Variant,
        first: Trial,
        leader: Point,
        screen: bool,
        totals: list[Measurement],
        deadline_s: float,
    ) -> tuple[bool, float]:
        """Whether the variant wins, and its cost over the leader's. Its runs join `totals`."""
        meter = self.model if screen else self.meter
        pairs: list[float] = []
        won = None
        while won is None:
            theirs = self._time_leader(leader.genome, screen)
            totals.append(self._again(variant, meter, first))
            pairs.append(math.log(cost(totals[-1], self.objective) / theirs))
            won = self._referees[screen].verdict(pairs)
            if won is None and time.monotonic() > deadline_s:
                won = False
        return won, math.exp(statistics.median(pairs))

    def _leader_cost(self, genome: Genome, screen: bool, rival: float = 0.0) -> float:
        """A leader's recent cost here. Machines differ, and each drifts.

        A `rival` that seems much dearer may only show that the machine has slowed down.
        """
        timing = self._timings.get((genome, screen))
        doubted = timing is not None and rival > _JUMP * timing.cost
        if timing is None or timing.age() > (_DOUBTED_AGE if doubted else 1):
            self._time_leader(genome, screen)
        return self._timings[genome, screen].cost

    def _time_leader(self, genome: Genome, screen: bool) -> float:
        binary = self.builder.build(genome, False).binary
        start_s = time.monotonic()
        try:
            meter = self.model if screen else self.meter
            trial = self.trials.run(binary, self._measured, meter, PATIENT * (1 if genome else 10))
        except RejectedError as rejected:
            if genome:
                raise _LeaderFailedError(genome) from rejected
            raise original_failed(self.runner, rejected) from rejected
        timing = self._timings.setdefault((genome, screen), _Timing())
        timing.add(cost(trial.total, self.objective), time.monotonic() - start_s)
        if not genome:
            self.runner.slowness = max(trial.cpu_s / sum(c.cpu_s for c in self._measured), 0.5)
        return timing.costs[-1]


def _failure(status: Status, rejected: RejectedError) -> Score:
    return Score(status, detail=str(rejected), workload=rejected.case.name)


def _leader_for(leaders: Sequence[Point], error: float) -> Point:
    """The cheapest variant whose error is no larger."""
    return min((p for p in leaders if p.error <= error), key=lambda p: p.ratio, default=ORIGINAL)


def _repeated(known: Score, job: Job) -> Score:
    """A known score, for another genome with the same code. It cannot take the lead again."""
    ratio = known.ratio
    if ratio is not None and job.leaders:
        ratio = max(ratio, _leader_for(job.leaders, known.error or 0.0).ratio * _BEHIND)
    return replace(known, ratio=ratio, ran=False, confirmed=False, change=None, model_change=None)
