"""A simulated Pentium M under the policy that ships (Wu et al., section 4.2 and Figure 4)."""

import contextlib
import ctypes
import functools
import random
from collections import defaultdict
from ctypes import POINTER, c_bool, c_double, c_int, c_size_t
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from joulegauge_search.dvfs import calibration, layout, native
from joulegauge_search.dvfs.constants import Constants
from joulegauge_search.dvfs.layout import Edge

KHZ = (1_600_000, 1_400_000, 1_200_000, 1_000_000, 800_000, 600_000)
VOLTS = (1.48, 1.42, 1.27, 1.16, 1.04, 0.96)
SPEEDS = tuple(khz / KHZ[0] for khz in KHZ)
POWER = tuple(speed * (v / VOLTS[0]) ** 2 for speed, v in zip(SPEEDS, VOLTS, strict=True))
HZ = 1e3 * KHZ[0]
MISS_S = 100e-9
HOOK_S = 2e-6
MAX_REGIONS = 64


def transition_s(a: int, b: int) -> float:
    """The core stalls while its voltage moves at 1 mV/µs, and for no less than 100 µs."""
    return 0.0 if a == b else max(abs(VOLTS[a] - VOLTS[b]) * 1e-3, 100e-6)


@functools.cache
def policy_library() -> ctypes.CDLL:
    sources = [Path(__file__).with_name("simulated.c"), *native.POLICY]
    library = ctypes.CDLL(str(native.compiled(sources, ["-shared", "-fPIC"])))
    library.pass_hook.argtypes = [c_int, c_int, c_size_t, c_double]
    library.rule_beta.argtypes = [POINTER(layout.Settings), c_double, c_double]
    library.step_at_least.argtypes = [POINTER(layout.Settings), c_double]
    library.pass_hook.restype = library.policy_tick.restype = library.rule_beta.restype = c_double
    return library


@dataclass(frozen=True)
class Work:
    """Figure 4's three parts, as shares of the time at full speed."""

    memory: float = 0.0
    concurrent: float = 0.0
    misses: float = 1.0  # How many the counters show, for each that the core waits for.
    cliff: float = 0.0  # The share by which memory itself slows below 1.2 GHz.

    @functools.cached_property
    def stretches(self) -> tuple[float, ...]:
        return tuple(
            max(self.memory * (1 + self.cliff * (speed < 0.75)), self.concurrent / speed)
            + (1 - self.memory) / speed
            for speed in SPEEDS
        )

    def counts(self, seconds: float) -> tuple[float, float]:
        """Instructions and misses."""
        busy = max(1 - self.memory + self.concurrent, 0.02)
        return seconds * busy * HZ, seconds * self.memory * self.misses / MISS_S


@functools.cache
def calibrated(counters: bool) -> Constants:
    """What the shipped calibration makes of this processor."""
    rng, state = random.Random(1), {"step": 0, "now_s": 0.0, "counts": np.zeros(3)}

    def set_step(step):
        state["now_s"] += transition_s(state["step"], step)
        state["step"] = step

    def run(kernel, rounds):
        loads, concurrent, dependent = calibration.KERNELS[kernel]
        aside_s, after_s = 3 * concurrent / HZ, 3 * dependent / HZ
        overlap_s = max(loads * MISS_S, aside_s)
        memory = loads * MISS_S / (overlap_s + after_s) * (aside_s <= loads * MISS_S)
        work = Work(memory, aside_s / (overlap_s + after_s) * bool(memory))
        full_s = rounds * (overlap_s + after_s)
        seconds = full_s * work.stretches[state["step"]] * rng.gauss(1, 0.01)
        state["now_s"] += seconds
        state["counts"] += counters * np.array([*work.counts(full_s), seconds * HZ])

    def power_w(work):
        work()
        return 11 * POWER[state["step"]] * rng.gauss(1, 0.01)

    def counts():
        return tuple(state["counts"])

    rig = calibration.Rig(
        KHZ, SPEEDS, set_step, run, lambda: state["now_s"], counts, power_w, "sim"
    )
    return calibration.measure(rig)[0]


class Reading(ctypes.Structure):
    _fields_ = tuple((name, c_double) for name in ("time_s", "instructions", "misses", "cycles"))


class Jump(Exception):
    """Leaves regions without passing their hooks, as longjmp and exceptions do."""


class PentiumM:
    """Runs a workload, and keeps what the same work would have taken at every step.

    A workload calls `region` and `work`. `loops` maps each loop's name to its parent's, in order.
    """

    def __init__(self, *, counters, loops=None, bound=0.05, noise=0.02, seed=0, constants=None):
        self.rng, self.noise, self.bound, self.counters = (
            random.Random(seed),
            noise,
            bound,
            counters,
        )
        self.full_s = self.energy = 0.0
        self.step, self.stack, self.hooks_passed = 0, 1 << 30, 0
        self.loops, self.numbers, self.inside = loops or {}, {}, []
        self.at_steps = defaultdict(lambda: [0.0] * len(KHZ))
        self.entries = defaultdict(int)
        self.clock, self.totals = Reading(), layout.Totals()
        self.summaries = (layout.Summary * MAX_REGIONS)()
        self.armed = [False] * MAX_REGIONS
        parents = (ctypes.c_int32 * MAX_REGIONS)(*[layout.NONE] * MAX_REGIONS)
        for loop, parent in self.loops.items():
            outer = self._number(parent)
            parents[self._number(loop)] = outer
        self._callbacks = (
            ctypes.CFUNCTYPE(None, c_int, c_bool)(self.armed.__setitem__),
            ctypes.CFUNCTYPE(None, c_int)(self._set_step),
        )
        settings = (constants or calibrated(counters)).settings(SPEEDS, bound, 0.0)
        self.library = policy_library()
        self.library.simulate(
            ctypes.byref(settings), MAX_REGIONS, parents, self.summaries,
            ctypes.byref(self.totals), ctypes.byref(self.clock), *self._callbacks,
        )  # fmt: skip
        self.tick_s = self.library.policy_tick()

    def _number(self, name):
        return self.numbers.setdefault(name, layout.FIRST_REGION + len(self.numbers))

    def _set_step(self, step):
        stall_s = transition_s(self.step, step)
        self.clock.time_s += stall_s
        self.energy += stall_s * POWER[min(step, self.step)]
        self.step = step

    def hook(self, number, edge):
        if self.armed[number]:
            self.hooks_passed += 1
            self.energy += HOOK_S * POWER[self.step]
            self.tick_s = min(self.tick_s, self.library.pass_hook(number, edge, self.stack, HOOK_S))

    @contextlib.contextmanager
    def region(self, name):
        number, frame = self._number(name), 0 if name in self.loops else 64
        self.stack -= frame
        self.entries[name] += 1
        self.inside.append(name)
        try:
            self.hook(number, Edge.ENTER_FUNCTION if frame else Edge.ENTER)
            yield
            self.hook(number, Edge.LEAVE)
        finally:
            self.stack += frame
            self.inside.pop()

    def call(self, name, seconds, work):
        with self.region(name):
            self.work(seconds, work)

    def work(self, seconds, work):
        """Noise changes the time that work takes, and not its counts."""
        clock, (instructions, misses) = self.clock, work.counts(seconds)
        seconds *= self.rng.lognormvariate(0, self.noise)
        self.full_s += seconds
        totals = self.at_steps[self.inside[-1] if self.inside else None]
        totals[:] = [t + seconds * x for t, x in zip(totals, work.stretches, strict=True)]
        left = 1.0
        while left > 1e-12:
            if clock.time_s >= self.tick_s:
                self.tick_s = self.library.policy_tick()
            whole_s = seconds * work.stretches[self.step]
            part = min(left, (max(self.tick_s - clock.time_s, 0) + 1e-9) / whole_s)
            left -= part
            clock.time_s += part * whole_s
            self.energy += part * whole_s * POWER[self.step]
            if self.counters:
                clock.instructions += part * instructions
                clock.misses += part * misses
                clock.cycles += part * whole_s * HZ * SPEEDS[self.step]

    def summary(self, name) -> layout.Summary:
        return self.summaries[self.numbers[name]]

    def usual_step(self, name) -> int:
        return int(np.argmax(self.summary(name).time_s))

    @property
    def slowdown(self) -> float:
        return self.clock.time_s / self.full_s - 1

    @property
    def gain(self) -> float:
        """The share of the energy-delay product that is saved."""
        return 1 - self.energy * self.clock.time_s / self.full_s**2

    def static_gain(self, step: int) -> float:
        seconds = sum(totals[step] for totals in self.at_steps.values())
        return 1 - POWER[step] * (seconds / self.full_s) ** 2

    def best_gain(self) -> float:
        """Of every assignment of steps to regions that keeps the whole program within the bound.

        It knows the future and pays for transitions, but not for hooks, trials or controls.
        """
        times_s, energies = np.zeros(1), np.zeros(1)
        for name, totals in self.at_steps.items():
            steps = range(1 if name is None else len(KHZ))
            stalls_s = np.array([2 * self.entries[name] * transition_s(0, step) for step in steps])
            own_s = np.array(totals[: len(steps)])
            times_s = np.add.outer(times_s, own_s + stalls_s).ravel()
            energies = np.add.outer(energies, own_s * POWER[: len(steps)] + stalls_s).ravel()
            order = np.argsort(times_s)
            front = order[energies[order] <= np.minimum.accumulate(energies[order])]
            times_s, energies = times_s[front], energies[front]
        allowed = times_s <= self.full_s * (1 + self.bound)
        return float(1 - np.min((times_s * energies)[allowed]) / self.full_s**2)
