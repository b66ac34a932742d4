"""The subcommands of the search."""
