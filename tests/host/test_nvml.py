"""The `nvml` meter, and the estimator on a real H100's counter."""

import json
import statistics
import time
from pathlib import Path

import numpy as np
import pynvml
import pytest

import joulegauge
from joulegauge import MeterError, MeterInfo, Trace, measure_window
from joulegauge.meters.nvml import NvmlMeter

RECORDING = Path(__file__).with_name("h100")
COUNTER = np.loadtxt(RECORDING / "counter.csv", delimiter=",", skiprows=1)
BURSTS = np.loadtxt(RECORDING / "bursts.csv", delimiter=",", skiprows=1)
SHORTEST = BURSTS[BURSTS[:, 2] == 250, :2]


def assert_consistent(joules):
    assert len(joules) == 12
    assert 36 <= statistics.mean(joules) <= 45
    assert statistics.stdev(joules) < 0.06 * statistics.mean(joules)


def test_identical_bursts_on_a_real_gpu_come_out_alike():
    trace = Trace(COUNTER[:, 0], COUNTER[:, 2] / 1000, 0.1, time_error_s=NvmlMeter.time_error_s)
    info = MeterInfo("nvml:0", "measured", "gpu", 0.1)
    assert_consistent([measure_window(trace, *span, info, quiet=True).joules for span in SHORTEST])


@pytest.mark.parametrize("options", [[], ["--margin", "100ms"]])
def test_analyze_agrees(cli, tmp_path, options):
    table = {"delimiter": ",", "comments": "", "fmt": "%.6f"}
    np.savetxt(
        tmp_path / "t.csv", COUNTER[:, [0, 2]] / [1, 1000], header="time_s,energy_j", **table
    )
    np.savetxt(tmp_path / "w.csv", SHORTEST, header="start_s,end_s", **table)
    done = cli("analyze", "t.csv", "--windows", "w.csv", "--json", "-", *options, cwd=tmp_path)
    assert_consistent([result["joules"] for result in json.loads(done.stdout)["results"]])


@pytest.fixture
def gpu(monkeypatch):
    """A driver whose counter steps by 13 J ten times a second."""
    state = {"offset_mj": 0, "failing": False}

    def handle(index):
        if index:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)

    def energy_mj(_):
        if state["failing"]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return int(time.monotonic() * 10) * 13_000 + state["offset_mj"]

    for name in ("Init", "Shutdown", "DeviceGetUUID", "DeviceGetName"):
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_: "GPU")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", energy_mj)
    return state


def test_follows_the_counter_through_failed_reads_and_notices_a_reset(gpu):
    with joulegauge.open_meter("nvml") as meter:
        with joulegauge.measure(meter) as block:
            time.sleep(0.5)
            gpu["failing"] = True
            time.sleep(0.3)
            gpu["failing"] = False
            time.sleep(0.5)
        assert abs(block.joules - 130 * block.seconds) <= 26 + block.high - block.low
        with joulegauge.measure(meter) as block:
            gpu["offset_mj"] = -(10**6)
            time.sleep(0.3)
        with pytest.raises(MeterError, match="driver restarted"):
            _ = block.joules


def test_a_missing_gpu_is_named(gpu):
    with pytest.raises(MeterError, match="GPU 3 has no energy counter"):
        joulegauge.open_meter("nvml:3")
