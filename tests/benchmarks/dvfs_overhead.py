"""What DVFS hooks cost in real CPU time, dormant and supervised, and that output is identical.

python tests/benchmarks/dvfs_overhead.py ROUNDS DIR [ARG...]

DIR holds a joulegauge.toml. The sysfs tree is fake, so the frequency never changes.
"""

import hashlib
import math
import os
import random
import sys
import tempfile
from pathlib import Path

from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1]))

from joulegauge.meters import open_meter
from joulegauge.meters.model import ASSUMED_CORE_W
from joulegauge.runs.plan import Command, Plan
from joulegauge.runs.series import run_series
from joulegauge_search.assembly.capture import capture
from joulegauge_search.config import read_config
from joulegauge_search.dvfs import binary, supervisor
from search.dvfs.fake_sysfs import make_tree

METER = "model:unfitted"


def main(rounds, project, arguments, scratch):
    original, hooked = capture(project, read_config(project)).original, scratch / "hooked"
    binary.build(project, hooked)
    make_tree(scratch / "sys")
    options = supervisor.Options(sysfs=scratch / "sys", meter=METER)
    hooks_s, outputs, terminal = [], set(), os.dup(1)

    def plain(program):
        return run_series([Command("", (str(program), *arguments))], [open_meter(METER)], Plan())

    def supervised():
        done = supervisor.run([str(hooked), *arguments], options)
        hooks_s.append(done.findings.shared.totals.hooks_s)
        return done.outcome

    ways = {
        "original": lambda: plain(original),
        "dormant": lambda: plain(hooked),
        "supervised": supervised,
    }
    cpu_s = {name: [] for name in ways}
    for _ in range(rounds):
        for name in random.sample(list(ways), len(ways)):
            with tempfile.TemporaryFile() as out:
                os.dup2(out.fileno(), 1)
                outcome = ways[name]()
                os.dup2(terminal, 1)
                out.seek(0)
                outputs.add((outcome.exit_code, hashlib.file_digest(out, "sha256").digest()))
            cpu_s[name].append(outcome.results[0].mean.joules / ASSUMED_CORE_W)
    usual_s = stats.trim_mean(cpu_s["original"], 0.25)
    print(
        f"{project.name}: {usual_s:.2f} s, {rounds} rounds, identical output: {len(outputs) == 1}"
    )
    for name in ("dormant", "supervised"):
        logs = [math.log(a / b) for a, b in zip(cpu_s[name], cpu_s["original"], strict=True)]
        low, high = stats.mstats.trimmed_mean_ci(logs, (0.2, 0.2))
        middle, low, high = map(math.expm1, ((low + high) / 2, low, high))
        print(f"  {name:11}{middle:+.2%} (95%: {low:+.2%} to {high:+.2%})")
    print(f"  in hooks   {stats.trim_mean(hooks_s, 0.25) / usual_s:.3%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:], Path(folder))
