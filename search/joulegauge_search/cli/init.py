"""`joulegauge init`"""

from pathlib import Path

import click

from joulegauge_search.cli.arguments import project_argument


@click.command()
@project_argument
@click.option("--build", metavar="COMMAND", help="What builds the program. Guessed by default.")
@click.option("--binary", metavar="PATH", help="The executable that it makes. Guessed by default.")
@click.option(
    "--workload",
    "workloads",
    metavar="ARGUMENTS",
    multiple=True,
    help="One way to run it. Give at least two: the last is held out.",
)
def init(folder: Path, build: str | None, binary: str | None, workloads: tuple[str, ...]) -> None:
    """Write a joulegauge.toml for a C or C++ project."""
    from joulegauge_search.starter import write_config

    path = write_config(folder, build, binary, workloads)
    step = "Check it" if len(workloads) > 1 else "Give it at least two workloads"
    click.echo(f"Wrote {path}. {step}, then run: joulegauge optimize {folder}")
