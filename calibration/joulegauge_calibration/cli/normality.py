"""`joulegauge normality`."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from joulegauge.cli.options import emit_json, json_option

if TYPE_CHECKING:
    from joulegauge_calibration.normality import Verdict


@click.command()
@click.argument("readings", type=click.Path(path_type=Path))
@json_option
def normality(readings: Path, json_path: str | None) -> None:
    """Check readings of a steady load with Shapiro-Wilk.

    READINGS has one figure in watts on each line, or columns called watts and volts. Exits 1 if
    they drift, spike, have two levels or are otherwise not plain noise.
    """
    from joulegauge_calibration.normality import check_readings, read_readings

    verdict = check_readings(*read_readings(readings))
    outcome = [f"Failed: {problem}" for problem in verdict.problems.values()] or ["Passed"]
    click.echo("\n".join([describe(verdict), *outcome]), err=json_path == "-")
    emit_json(json_path, {**dataclasses.asdict(verdict), "passed": verdict.passed})
    sys.exit(0 if verdict.passed else 1)


def describe(verdict: "Verdict") -> str:
    return (
        f"{verdict.n} readings, mean {verdict.mean_w:.2f} W, SD {verdict.relative_sd:.3%}\n"
        f"Shapiro-Wilk: W = {verdict.w:.4f}, p = {verdict.p:.2g} as read; "
        f"W = {verdict.corrected_w:.4f}, p = {verdict.corrected_p:.2g} corrected"
    )
