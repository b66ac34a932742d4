"""How often `compare`'s default procedure is wrong, on synthetic runs with an SD of 1.5%."""

import statistics

from support.comparing import synthetic_comparison

for others in (1, 3):
    trials = [synthetic_comparison(seed, [1.0] * others)[0] for seed in range(2000)]
    wrong = statistics.mean(any(found.different for found in trial) for trial in trials)
    print(f"{others + 1} identical commands called different: {wrong:.1%}")
trials = [synthetic_comparison(seed, [1.02]) for seed in range(2000)]
found_soon = statistics.mean(found.different and runs <= 25 for (found,), runs in trials)
mean_runs = statistics.mean(runs for _, runs in trials)
print(f"A 2% difference found within 25 runs: {found_soon:.1%}, after {mean_runs:.0f} on average")
