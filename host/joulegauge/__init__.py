"""Measure what software costs in joules."""

from joulegauge.api import measure
from joulegauge.errors import InputError, JoulegaugeError, MeterError, MissingError
from joulegauge.measurement import Measurement, measure_window
from joulegauge.meters import open_meter
from joulegauge.meters.base import Mark, Meter
from joulegauge.trace import Gap, MeterInfo, Trace

__all__ = [
    "Gap",
    "InputError",
    "JoulegaugeError",
    "Mark",
    "Measurement",
    "Meter",
    "MeterError",
    "MeterInfo",
    "MissingError",
    "Trace",
    "measure",
    "measure_window",
    "open_meter",
]
