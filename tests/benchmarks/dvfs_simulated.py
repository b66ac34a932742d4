"""The DVFS policy on a simulated Pentium M: its gains, and its slowdown bound. All simulated.

tests/benchmarks/run dvfs_simulated [gains [SECONDS...] | bound]
"""

import itertools
import sys
from statistics import mean

from search.dvfs import table2
from search.dvfs.workloads import AWKWARD, MIXED, random_mix, simulate

SEEDS = 3
BOUND_SEEDS = 20
RANDOM_MIXES = 20


def gains(seconds):
    print(f"\nSimulated energy-delay gain over {seconds:g} s, in percent (and share of the best)")
    print(f"{'':16}{'best':>6}{'1.4 GHz':>9}{'counters':>16}{'timing only':>16}  worst slowdown")
    groups = {workload.__name__: [workload] * SEEDS for workload in MIXED}
    groups["random mixes"] = [random_mix(seed) for seed in range(RANDOM_MIXES)]
    for name, workloads in groups.items():
        cells, worst = "", 0.0
        for counters in (True, False):
            runs = [
                simulate(w, seconds, counters=counters, seed=n) for n, w in enumerate(workloads)
            ]
            best = mean(run.best_gain() for run in runs)
            gain = mean(run.gain for run in runs)
            cells += f"{100 * gain:10.1f} ({gain / best:3.0%})"
            worst = max(worst, *(run.slowdown for run in runs))
        static = mean(run.static_gain(1) for run in runs)
        print(f"{name:16}{100 * best:6.1f}{100 * static:9.1f}{cells}{worst:10.2%}")


def bound():
    print("\nSimulated worst slowdown, as a share of the bound")
    total = over = 0
    for workload in (*MIXED, *AWKWARD):
        cases = itertools.product((1, 3, 20), (0.01, 0.05, 0.2), (0.005, 0.02, 0.1), (True, False))
        cases = list(cases) * BOUND_SEEDS
        found = [
            (
                simulate(workload, s, bound=b, noise=n, counters=c, seed=seed).slowdown / b,
                s,
                b,
                n,
                c,
            )
            for seed, (s, b, n, c) in enumerate(cases)
        ]
        total += len(found)
        over += sum(share > 1 for share, *_ in found)
        share, *case = max(found)
        print(f"{workload.__name__:22}{share:6.1%}  at seconds, bound, noise, counters = {case}")
    print(f"{over} of {total} runs broke the bound")


def rule():
    table = table2.rows()
    errors = abs(table2.fitted_steps(table) - [step for *_, step in table])
    print(f"Table 2: {sum(errors == 0)} of {len(table)} rows, {sum(errors <= 1)} within one step")


if __name__ == "__main__":
    if table2.PAPER.exists():
        rule()
    if sys.argv[1:2] != ["bound"]:
        for length in sys.argv[2:] or (10, 60, 300):
            gains(float(length))
    if sys.argv[1:2] != ["gains"]:
        bound()
