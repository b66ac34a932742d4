"""The subcommands that set up meters and machines."""
