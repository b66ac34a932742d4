"""The virtual bench: the real firmware image in simavr, on a pseudo-terminal."""
