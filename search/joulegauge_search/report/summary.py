"""A result in a few lines of text, and a search's evaluations as CSV."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from joulegauge.spreadsheet import csv_text
from joulegauge.units import show
from joulegauge_search.report.result import Check, Comparison, Result, Saving
from joulegauge_search.session.record import Evaluation

_SCORE_COLUMNS = (
    "status", "joules", "low", "high", "seconds", "ratio", "error", "meter", "kind", "confirmed",
    "ran", "patched", "workload", "detail",
)  # fmt: skip


def saving_text(saving: Saving) -> str:
    return f"{saving.reduction:.1%} ({saving.low:.1%} to {saving.high:.1%})"


def check_text(check: Check | None) -> str:
    if check is None:
        return "not run"
    if check.status != "ok":
        return f"failed: {check.detail}"
    return "passed" if check.passed else f"error {check.error:.3g}, over the tolerance"


def energy_name(result: Result) -> str:
    """What the meter's joules stand for."""
    unfitted = tuple(result.meter["assumed_range"]) != (1, 1)
    return "CPU time" if unfitted else f"{result.meter['kind']} energy"


def headline(result: Result) -> str:
    if result.recommended is None:
        return f"The original is kept: {result.reason}."
    count = len(result.recommended.genome)
    return f"{result.reduction:.1%} less {result.quantity}, with {count} edit{'s' * (count != 1)}."


def summary(result: Result, out: Path) -> str:
    """What `optimize` and `report` print."""
    rows = []
    if (best := result.recommended) is not None:
        comparisons: dict[str, Comparison | None] = {
            "Training": best.train,
            "Held out": best.held_out,
        }
        for name, found in comparisons.items():
            if found is not None:
                energy = f"{energy_name(result)} {saving_text(found.energy)}"
                rows.append((name, f"saves {energy}, wall time {saving_text(found.time)}"))
        error = max(best.error, best.held_out_check.error if best.held_out_check else 0.0)
        scope = (
            "every workload, held-out ones included"
            if best.held_out_check
            else "the given inputs only"
        )
        checked = any(workload.get("check") for workload in result.config["workload"])
        exact = "passes the checks" if checked else "identical"
        rows.append(("Output", f"{f'error at most {error:.3g}' if error else exact} on {scope}"))
        untested = sum(bool(edit.untested) for edit in best.edits)
        rows.append(
            ("Caution", f"passing tests is not a proof. Edits with untested effects: {untested}")
        )
    elif passing := [v for v in result.front if v.held_out_check and v.held_out_check.passed]:
        points = ", ".join(f"{variant.id} ({variant.reduction:.1%})" for variant in passing)
        rows.append(
            ("Instead", f"these points on the front passed the held-out workloads: {points}")
        )
    rows += [
        ("Compiler", result.toolchain),
        (
            "Meter",
            f"{result.meter['name']} ({result.meter['kind']}). {result.meter['note']}".strip(),
        ),
        (
            "Search",
            f"{result.evaluations:,} variants in {show(result.search_seconds, 's')}",
        ),
    ]
    if result.runs_to_repay is not None:
        rows.append(("Repaid in", f"{result.runs_to_repay:,} runs of the training workloads"))
    if others := [variant for variant in result.front if not variant.recommended]:
        rows.append(("Front", f"{len(others)} more: joulegauge report {out} --export ID"))
    rows.append(("Files", ", ".join(str(out / n) for n in ("best", "best.patch", "report.html"))))
    return "\n".join([headline(result), *(f"  {name:<10} {text}" for name, text in rows)])


def evaluations_csv(evaluations: Iterable[Evaluation]) -> str:
    rows = (
        (
            *evaluation[:3],
            *(getattr(evaluation.score, column) for column in _SCORE_COLUMNS),
            msgspec.json.encode(evaluation.genome).decode(),
        )
        for evaluation in evaluations
    )
    return csv_text(("id", "at_s", "worker", *_SCORE_COLUMNS, "genome"), rows)
