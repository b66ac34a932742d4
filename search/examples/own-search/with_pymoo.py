"""pymoo's GA on a C program's compiler flags: python with_pymoo.py DIR [EVALUATIONS]"""

import subprocess
import sys
import tempfile
from pathlib import Path

from pymoo.core.mixed import MixedVariableGA
from pymoo.core.problem import ElementwiseProblem
from pymoo.core.variable import Choice
from pymoo.optimize import minimize

from joulegauge_search import open_project

FLAGS = {
    "level": ["-O1", "-O2", "-O3", "-Os"],
    "maths": ["-fno-fast-math", "-ffast-math"],
    "loops": ["-fno-unroll-loops", "-funroll-loops"],
    "machine": ["-mtune=generic", "-march=native"],
}


class Flags(ElementwiseProblem):
    def __init__(self):
        choices = {name: Choice(options=options) for name, options in FLAGS.items()}
        super().__init__(vars=choices, n_obj=1, n_ieq_constr=1)

    def _evaluate(self, x, out, *args, **kwargs):
        binary = Path(scratch) / "candidate"
        sources = project.folder.glob("*.c")
        subprocess.run(["cc", *x.values(), *sources, "-o", binary, "-lm"], check=True)
        score = project.evaluate_binary(binary, runs=2)
        out["F"] = score.joules if score.ok else 1e9
        out["G"] = score.error - project.config.error.tolerance if score.ok else 1e9


with open_project(sys.argv[1]) as project, tempfile.TemporaryDirectory() as scratch:
    evaluations = int(sys.argv[2]) if len(sys.argv) > 2 else 24
    found = minimize(Flags(), MixedVariableGA(pop_size=6), ("n_eval", evaluations), seed=1)
    original = project.evaluate_binary(runs=2)
    print("flags:", *found.X.values())
    print(f"original: {original.joules:.4f} J, best: {found.F[0]:.4f} J ({original.kind})")
