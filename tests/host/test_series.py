"""A series keeps the machine idle around each run, as it promises the estimator."""

import itertools

from joulegauge import Meter, MeterInfo, Trace, open_meter
from joulegauge.runs import series
from joulegauge.runs.plan import Command, Plan


class SteadyMeter(Meter):
    info = MeterInfo("steady", "simulated", "wall", 0.01)

    def trace(self, start, end, margin_s):
        times_s = (start.host_s - 1, end.host_s + 1)
        return Trace(times_s, [50 * time_s for time_s in times_s], self.info.period_s)


def test_no_hook_runs_in_a_runs_margin(monkeypatch):
    meter, launches, real_launch = SteadyMeter(), [], series.launch

    def launch(argv, meters, conditions):
        done = real_launch(argv, [meter], conditions)
        launches.append((bool(meters), done.windows[0]))
        return done

    monkeypatch.setattr(series, "launch", launch)
    for hook in ("prepare", "conclude"):
        command = Command("true", ("true",), setup="true", cleanup="true", **{hook: "true"})
        series.run_series([command], [meter], Plan(3, 3))
    assert len(launches) == 16
    for (measured, first), (next_measured, second) in itertools.pairwise(launches):
        if measured or next_measured:
            assert second.start.host_s - first.end.host_s >= meter.margin_s


def test_an_assumed_wattage_has_no_idle_to_subtract():
    meters = [SteadyMeter(), open_meter("model:unfitted")]
    outcome = series.run_series([Command("true", ("true",))], meters, Plan(idle_s=0.05))
    assert [result.above_idle_j is None for result in outcome.results] == [False, True]
