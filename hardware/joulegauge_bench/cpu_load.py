"""A load that follows this machine's CPU use, as if the machine were plugged into the bench."""

import os

IDLE_W = 40.0
CORE_W = 30.0
MAX_W = 400.0  # Within the range of a 5 A CT.


class CpuFollower:
    """Counts running threads, since the kernel's CPU times move only every few milliseconds."""

    def __init__(self) -> None:
        self._file = os.open("/proc/loadavg", os.O_RDONLY)
        self._cores = os.cpu_count() or 1

    def watts(self) -> float:
        running = int(os.pread(self._file, 128, 0).split()[3].partition(b"/")[0])
        busy = min(max(running - 1, 0), self._cores)  # The bench itself is one of them.
        return min(IDLE_W + CORE_W * busy, MAX_W)
