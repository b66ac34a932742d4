"""cpufreq trees in ordinary folders, laid out as two real drivers lay them out."""

import os
from pathlib import Path

TOP_KHZ = 1_600_000
ACPI = {
    "scaling_driver": "acpi-cpufreq",
    "scaling_available_frequencies": "1600000 1400000 1200000 1000000 800000 600000 ",
    "scaling_available_governors": "conservative ondemand userspace powersave performance ",
    "scaling_governor": "ondemand",
    "scaling_setspeed": "<unsupported>",
    "scaling_min_freq": "600000",
    "scaling_max_freq": "1600000",
    "cpuinfo_max_freq": "1600000",
    "cpuinfo_transition_latency": "10000",
}
PSTATE = {
    "scaling_driver": "intel_pstate",
    "scaling_available_governors": "performance powersave",
    "scaling_governor": "powersave",
    "scaling_setspeed": "<unsupported>",
    "scaling_min_freq": "400000",
    "scaling_max_freq": "1600000",
    "cpuinfo_max_freq": "4200000",
    "cpuinfo_transition_latency": "0",
}


def make_tree(root: Path, driver=ACPI, groups=None, **changed) -> list[Path]:
    """Gives each policy's folder. By default all cores share one."""
    folders = []
    for cpus in groups or [sorted(os.sched_getaffinity(0))]:
        folder = root / f"devices/system/cpu/cpufreq/policy{cpus[0]}"
        folder.mkdir(parents=True)
        for name, value in {**driver, "affected_cpus": " ".join(map(str, cpus)), **changed}.items():
            (folder / name).write_text(f"{value}\n")
        folders.append(folder)
    return folders


def settings(root: Path) -> dict[Path, str]:
    """Every file but scaling_setspeed, which a kernel hides again when the governor changes."""
    files = (path for path in root.rglob("*") if path.is_file())
    return {path: path.read_text() for path in files if path.name != "scaling_setspeed"}
