"""The `model` meter: an estimate from what a process tree did."""

import time

from joulegauge import process_tree
from joulegauge.meters.base import Mark, Meter
from joulegauge.trace import MeterInfo, Trace

ASSUMED_CORE_W = 10.0
ASSUMED_RANGE_W = (2.0, 30.0)  # From a laptop's efficiency core to a desktop's at full boost.


class CpuTimeMeter(Meter):
    """Charges an assumed wattage for each second of CPU time."""

    def __init__(self) -> None:
        low_w, high_w = ASSUMED_RANGE_W
        self.info = MeterInfo(
            name="model",
            kind="estimated",
            covers="process",
            period_s=1e-6,
            assumed_range=(low_w / ASSUMED_CORE_W, high_w / ASSUMED_CORE_W),
            note=f"CPU time at an assumed {ASSUMED_CORE_W:g} W a core ({low_w:g}-{high_w:g} W). "
            "For a real meter, run: joulegauge doctor",
        )

    @property
    def margin_s(self) -> float:
        return 0.0

    def mark(self, own: bool = False) -> Mark:
        cpu_s = process_tree.descendants_cpu_s() + (time.process_time() if own else 0.0)
        return Mark(time.monotonic(), cpu_s)

    def trace(self, start: Mark, end: Mark, margin_s: float) -> Trace:
        joules = ASSUMED_CORE_W * max(end.cpu_s - start.cpu_s, 0.0)
        return Trace((start.host_s, end.host_s), (0.0, joules), self.info.period_s)


def connect(argument: str) -> Meter:
    return CpuTimeMeter()
