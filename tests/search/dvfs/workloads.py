"""Programs for the simulated Pentium M. Each function is one round, given the progress so far."""

import contextlib
import math
import random

from joulegauge_search.dvfs import layout
from search.dvfs.pentium_m import Jump, PentiumM, Work

CPU = Work()
STREAM = Work(memory=0.98, concurrent=0.3)
CHASE = Work(memory=0.95, concurrent=0.05)
LOOPS = {"gather": "step", "solve": "step"}


def simulate(workload, seconds, **options) -> PentiumM:
    cpu = PentiumM(loops=LOOPS, **options)
    while cpu.full_s < seconds:
        workload(cpu, cpu.full_s / seconds)
    return cpu


def half_and_half(cpu, progress):
    cpu.call("stream", 0.020, STREAM)
    cpu.call("compute", 0.020, CPU)


def five_phases(cpu, progress):
    """Long phases of differing intensity, like those of the paper's Figure 1."""
    cpu.call("a", 0.13, Work(0.97, 0.45))
    cpu.call("b", 0.18, Work(0.80, 0.55))
    cpu.call("c", 0.10, Work(0.96, 0.40))
    cpu.call("d", 0.16, Work(0.30, 0.10))
    cpu.call("e", 0.12, CPU)


def mixed_function(cpu, progress):
    with cpu.region("step"):
        cpu.call("gather", 0.030, STREAM)
        cpu.call("solve", 0.025, CPU)


def short_phases(cpu, progress):
    """So short that the transitions matter."""
    cpu.call("stream", 0.005, STREAM)
    cpu.call("tiny", 0.0005, CHASE)
    cpu.call("compute", 0.004, CPU)


def mostly_compute(cpu, progress):
    cpu.call("chase", 0.015, CHASE)
    cpu.call("compute", 0.045, Work(0.05))
    cpu.work(0.005, CPU)


def nested(cpu, progress):
    with cpu.region("outer"):
        with cpu.region("middle"):
            cpu.call("stream", 0.025, STREAM)
            cpu.call("some", 0.010, Work(0.6, 0.2))
        cpu.call("compute", 0.020, CPU)


MIXED = (half_and_half, five_phases, mixed_function, short_phases, mostly_compute, nested)


def random_mix(seed):
    """One CPU-bound region, one that is mostly memory-bound, and up to four of any kind."""
    rng = random.Random(seed)
    shares = [0, rng.uniform(0.85, 1), *(rng.random() for _ in range(rng.randint(0, 4)))]
    regions = [
        (f"region {n}", 0.003 * 40 ** rng.random(), Work(share, share * rng.uniform(0, 0.7)))
        for n, share in enumerate(shares)
    ]

    def workload(cpu, progress):
        for region in regions:
            cpu.call(*region)

    return workload


def cpu_bound(cpu, progress):
    cpu.call("compute", 0.010, CPU)
    cpu.call("more", 0.030, Work(0.03))


def turns_cpu_bound(cpu, progress):
    cpu.call("changing", 0.010, STREAM if progress < 0.5 else CPU)


def turns_memory_bound(cpu, progress):
    cpu.call("changing", 0.010, CPU if progress < 0.3 else STREAM)


def disguised_change(cpu, progress):
    """Turns CPU-bound and shrinks, so that it takes just as long as before at 600 MHz."""
    cpu.call("changing", *((0.010, STREAM) if progress < 0.7 else (0.0039, CPU)))


def one_endless_entry(cpu, progress):
    cpu.call("changing", *((0.010, STREAM) if progress < 0.5 else (cpu.full_s, CPU)))


def misleading_counters(cpu, progress):
    """It misses the cache all the time, but a prefetcher hides that."""
    cpu.call("prefetched", 0.010, Work(0.1, misses=60))


def memory_slows_too(cpu, progress):
    cpu.call("cliff", 0.010, Work(0.98, 0.1, cliff=0.6))


def alternating(cpu, progress):
    cpu.call("either", 0.012, STREAM)
    cpu.call("either", 0.0045, CPU)


def random_lengths(cpu, progress):
    cpu.call("stream", 0.010 * cpu.rng.lognormvariate(0, 0.7), Work(0.7, 0.2))
    cpu.call("compute", 0.010 * cpu.rng.lognormvariate(0, 0.7), CPU)


def shrinking(cpu, progress):
    cpu.call("compute", 0.050 * 0.04**progress, Work(0.3))


def drifting(cpu, progress):
    cpu.call("drift", 0.010, Work(round(0.5 + 0.48 * math.cos(9 * progress), 2)))


def flickering(cpu, progress):
    cpu.call("changing", 0.008, STREAM if cpu.full_s % 0.4 < 0.25 else CPU)


def interrupted(cpu, progress):
    with cpu.region("stream"):
        cpu.work(0.008, Work(0.85, 0.2))
        if cpu.rng.random() < 0.05:
            cpu.work(0.03, CPU)


def jumps_out_unseen(cpu, progress):
    """A library catches it, so no hook marks the landing."""
    try:
        with cpu.region("stream"):
            cpu.work(0.010, STREAM)
            if cpu.rng.random() < 0.1:
                raise Jump
    except Jump:
        cpu.work(0.1, CPU)


def throws(cpu, progress):
    with contextlib.suppress(Jump), cpu.region("stream"):
        cpu.work(0.020, STREAM)
        raise Jump
    cpu.hook(layout.UNWINDING, layout.Edge.LEAVE)
    cpu.work(0.020, CPU)


def recursive(cpu, progress):
    def walk(depth):
        with cpu.region("walk"):
            cpu.work(0.0001, CHASE)
            for _ in range(2 * bool(depth)):
                walk(depth - 1)

    with cpu.region("call to walk"):
        walk(6)
    cpu.call("compute", 0.010, CPU)


AWKWARD = (
    cpu_bound, turns_cpu_bound, turns_memory_bound, disguised_change, one_endless_entry,
    misleading_counters, memory_slows_too, alternating, random_lengths, shrinking, drifting,
    flickering, interrupted, jumps_out_unseen, throws, recursive,
)  # fmt: skip
