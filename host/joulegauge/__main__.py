"""`python -m joulegauge`."""

from joulegauge.cli.main import main

main()
