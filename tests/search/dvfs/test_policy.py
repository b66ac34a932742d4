"""The policy that ships, on the simulated Pentium M."""

import ctypes
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulegauge_search.dvfs import calibration, layout
from joulegauge_search.dvfs.cpufreq import UnusableError
from joulegauge_search.dvfs.layout import State
from search.dvfs import pentium_m, table2, workloads
from search.dvfs.pentium_m import KHZ, POWER, SPEEDS, PentiumM, Work
from search.dvfs.workloads import AWKWARD, CPU, MIXED, STREAM, random_mix, simulate

either_way = pytest.mark.parametrize("counters", [True, False], ids=["counters", "timing"])


@pytest.mark.skipif(not table2.PAPER.exists(), reason="the paper is absent")
def test_the_rule_gives_the_papers_settings():
    table = table2.rows()
    assert len(table) == 17
    assert sum(table2.fitted_steps(table) == [step for *_, step in table]) >= 12


@given(st.floats(-1, 2))
def test_a_frequency_is_rounded_up(beta):
    chosen = pentium_m.calibrated(True).settings(SPEEDS, 0.05, 0)
    step = pentium_m.policy_library().step_at_least(ctypes.byref(chosen), beta)
    assert SPEEDS[step] == min((speed for speed in SPEEDS if speed >= beta), default=1)


@pytest.mark.parametrize(
    ("entries", "seconds", "state"),
    [(3, 0.01, State.WATCHED), (4, 0.0014, State.SHORT), (4, 0.0016, State.SCALED)],
)
def test_a_region_must_be_hot_and_long_running(entries, seconds, state):
    cpu = PentiumM(counters=True, noise=0)
    for _ in range(entries):
        cpu.call("region", seconds, STREAM)
    assert cpu.summary("region").state == state


def test_the_first_slowed_entry_takes_the_rules_step():
    cpu = PentiumM(counters=True)
    cpu.work(1, CPU)
    for _ in range(5):
        cpu.call("region", 0.01, STREAM)
    assert cpu.usual_step("region") == cpu.summary("region").rule_step > 0


def test_hooks_go_once_a_region_is_dismissed():
    cpu = PentiumM(counters=True)
    for _ in range(50):
        cpu.call("short", 1e-5, STREAM)
        cpu.call("compute", 0.005, CPU)
    assert cpu.summary("compute").state == State.CPU_BOUND
    assert cpu.hooks_passed == 2 * 4 * 2


@either_way
def test_a_mixed_function_is_split_into_its_loops(counters):
    cpu = simulate(workloads.mixed_function, 30, counters=counters)
    verdicts = [cpu.summary(name).verdict for name in ("step", "gather", "solve")]
    assert verdicts == [State.SPLIT, State.SCALED, State.CPU_BOUND]
    assert cpu.usual_step("gather") >= 4


@either_way
def test_a_memory_bound_function_is_scaled_whole(counters):
    def workload(cpu, progress):
        with cpu.region("step"):
            cpu.call("gather", 0.01, Work(1))
            cpu.call("solve", 0.01, Work(1))

    cpu = simulate(workload, 10, counters=counters, noise=0.005)
    assert cpu.usual_step("step") >= 4
    assert cpu.summary("gather").verdict == cpu.summary("solve").verdict == State.HELD


@either_way
@pytest.mark.parametrize("workload", [workloads.recursive, workloads.throws])
def test_recursion_and_exceptions_still_save_energy(workload, counters):
    assert simulate(workload, 10, counters=counters).gain > 0.1


@either_way
def test_looks_again_when_behaviour_changes(counters):
    late = simulate(workloads.turns_memory_bound, 30, counters=counters)
    assert late.summary("changing").verdict == State.SCALED
    assert late.gain > 0.15
    early = simulate(workloads.turns_cpu_bound, 30, counters=counters)
    assert early.summary("changing").verdict == State.CPU_BOUND


@either_way
def test_cpu_bound_programs_lose_under_one_percent(counters):
    assert simulate(workloads.cpu_bound, 5, counters=counters).slowdown < 0.01


@either_way
@pytest.mark.parametrize("workload", [*MIXED, *AWKWARD])
def test_the_bound_holds(workload, counters):
    for seed, (seconds, bound, noise) in enumerate(
        [(1, 0.05, 0.02), (3, 0.01, 0.1), (8, 0.05, 0.02)]
    ):
        cpu = simulate(workload, seconds, counters=counters, bound=bound, noise=noise, seed=seed)
        assert cpu.slowdown <= bound


@settings(max_examples=100)
@given(
    st.integers(0, 10**6), st.floats(1, 10), st.floats(0.005, 0.3), st.floats(0, 0.2), st.booleans()
)
def test_the_bound_holds_on_any_mix(seed, seconds, bound, noise, counters):
    cpu = simulate(
        random_mix(seed), seconds, counters=counters, bound=bound, noise=noise, seed=seed
    )
    assert cpu.slowdown <= bound


def test_gains_on_mixed_workloads_of_five_minutes():
    runs = [simulate(workload, 300, counters=True) for workload in MIXED]
    assert all(run.gain >= 0.9 * run.best_gain() for run in runs)
    assert mean(run.gain for run in runs) >= 3 * mean(run.static_gain(1) for run in runs)


def test_calibration_recovers_the_processor():
    constants = pentium_m.calibrated(True)
    assert constants.power == pytest.approx(POWER, rel=0.05)
    assert constants.transition_s == pytest.approx(pentium_m.transition_s(0, 5), rel=0.1)
    instructions, misses = Work(0.5).counts(1)
    assert constants.k1 * misses / instructions == pytest.approx(0.5, abs=0.15)
    assert pentium_m.calibrated(False).k0 == 0


def test_calibration_refuses_settings_that_do_nothing():
    now_s = [0.0]

    def run(kernel, rounds):
        now_s[0] += rounds * 1e-7

    rig = calibration.Rig(
        KHZ, SPEEDS, lambda step: None, run, lambda: now_s[0], lambda: (0, 0, 0), None
    )
    with pytest.raises(UnusableError, match="do not control the frequency"):
        calibration.measure(rig)


def test_python_and_c_agree_on_the_settings():
    chosen = layout.Settings(0.05, 2, 3, 4)
    beta = pentium_m.policy_library().rule_beta(ctypes.byref(chosen), 1, 0.5)
    assert beta == pytest.approx(1 - 0.05 * 2 * 3 * 1 + 0.05 * 2 * 4 * 0.5)
