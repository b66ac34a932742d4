"""Run-time DVFS: slows the CPU where a program waits for memory (Wu et al., MICRO 2005)."""
