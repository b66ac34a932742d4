"""Arguments that the search's subcommands share."""

from pathlib import Path

import click

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
project_argument = click.argument("folder", metavar="[DIR]", default=".", type=FOLDER)
