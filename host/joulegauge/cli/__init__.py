"""The `joulegauge` command. A subcommand imports its library only when it runs."""
