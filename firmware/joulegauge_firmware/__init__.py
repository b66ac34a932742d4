"""The emonTx firmware, and the code that builds and flashes it."""
