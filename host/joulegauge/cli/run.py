"""`joulegauge run`."""

import shlex
import sys
from typing import Any

import click

from joulegauge.cli.repeating import make_commands, make_plan, measure_and_export, series_options
from joulegauge.errors import JoulegaugeError
from joulegauge.runs.launch import LaunchError

OWN_FAILURE = 125  # As env(1) and timeout(1) exit, so that it is not taken for the command's.


class _Wrapper(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            sys.exit(OWN_FAILURE)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except (JoulegaugeError, OSError, click.UsageError) as error:
            click.echo(f"joulegauge: {error}", err=True)
            sys.exit(error.status if isinstance(error, LaunchError) else OWN_FAILURE)


@click.command(cls=_Wrapper, context_settings={"allow_interspersed_args": False})
@series_options
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND [ARG]...")
def run(command: tuple[str, ...], **options: Any) -> None:
    """Measure the energy of a command.

    Its input, output, signals and exit status pass through, and the report goes to standard error.
    """
    commands = make_commands([(shlex.join(command), command)], options)
    plan = make_plan(options, comparing=False)
    sys.exit(measure_and_export(commands, plan, options, to_stderr=True).exit_code)
