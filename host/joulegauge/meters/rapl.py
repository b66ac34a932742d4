"""The `rapl` meter."""

from joulegauge.errors import MeterError
from joulegauge.meters.base import Meter


def connect(argument: str) -> Meter:
    raise MeterError("RAPL is not supported yet")
