"""What calibration leaves of a badly built meter's errors, and how often its check is right."""

import statistics

from joulegauge_calibration.normality import check_readings
from support.calibrating import calibrate_badly_built_meter, synthetic_readings

residues = [calibrate_badly_built_meter(seed) for seed in range(20)]
for shape in residues[0].errors:
    print(f"Worst error, {shape}: {max(abs(r.errors[shape]) for r in residues):.3%}")
print(f"Worst phase error: {max(abs(r.phase_deg) for r in residues):.3f}°")
print(f"Longest meter time: {max(r.meter_seconds for r in residues):.0f} s")

for fault in (None, "drift", "two-level", "spikes"):
    verdicts = [check_readings(*synthetic_readings(seed, fault)) for seed in range(2000)]
    right = statistics.mean(list(v.problems) == [fault] * bool(fault) for v in verdicts)
    papers = statistics.mean((v.p > 0.1) == (fault is None) for v in verdicts)
    print(f"{fault or 'healthy'}: right {right:.2%}; plain Shapiro-Wilk at p > 0.1, {papers:.2%}")
