"""What a joulegauge command costs to run, for the benchmarks."""

import statistics
import subprocess
import time


def cost(*arguments, repeats=5):
    """The median seconds, and the peak megabytes."""
    times_s = []
    for _ in range(repeats):
        start_s = time.monotonic()
        command = ["/usr/bin/time", "-f", "%M", "joulegauge", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        times_s.append(time.monotonic() - start_s)
        if done.returncode:
            raise RuntimeError(done.stderr)
    return statistics.median(times_s), int(done.stderr.split()[-1]) / 1000
