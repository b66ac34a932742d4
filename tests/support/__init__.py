"""Set-ups that tests and benchmarks share."""
