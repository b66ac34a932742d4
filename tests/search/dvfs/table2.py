"""The shipped decision rule against Table 2 of Wu et al., whose text is not part of the project."""

import ctypes
import re
from pathlib import Path

import numpy as np

from joulegauge_search.dvfs import layout
from search.dvfs.pentium_m import KHZ, SPEEDS, policy_library

PAPER = Path(__file__).parents[4] / "shared" / "papers" / "dvfs.txt"


def rows():
    """Memory transactions a µop, µops an instruction, and the step that the paper chose."""
    found = re.findall(r"\t([\d.]+)K\t([\d.]+)M\t([\d.]+)G", PAPER.read_text())
    return [
        (float(memory) / 1000, 1 / float(instructions), KHZ.index(round(float(ghz) * 1e6)))
        for memory, instructions, ghz in found
    ]


def chosen_steps(k1, k2, table):
    """With k0 = 1, which only scales the other two."""
    library, settings = policy_library(), layout.Settings(0.05, 1.0, k1, k2)
    settings.steps, settings.speed[: len(SPEEDS)] = len(SPEEDS), SPEEDS
    given = ctypes.byref(settings)
    return [library.step_at_least(given, library.rule_beta(given, m, c)) for m, c, _ in table]


def fitted_steps(table):
    """What the rule chooses with the two constants that match the most rows."""
    wanted = np.array([step for *_, step in table])
    grid = ((k1, k2) for k1 in range(200, 700, 10) for k2 in range(0, 120, 2))
    choices = (np.array(chosen_steps(k1, k2, table)) for k1, k2 in grid)
    return max(choices, key=lambda steps: (sum(steps == wanted), -sum(abs(steps - wanted))))
