"""Running commands under meters: once, repeatedly, or against each other."""
